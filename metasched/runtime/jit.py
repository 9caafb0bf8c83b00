"""Machine code in this process's memory."""

import weakref
from functools import partial
from typing import Any, Self

import llvmlite

from metasched.cache import remembered
from metasched.forks import LLVM_LOCK
from metasched.runtime.elf import LoadedObject, UnknownObjectError
from metasched.target.target import Target

# llvmlite's memory manager keeps code and data near enough for 32-bit offsets, as LLVM's own does
# not. It forgets the table of outside functions, though, which fits in the rest of this one's page.
_ROOM = "\n@room = global i8 0\n"


def loadable_object(source: str, target: Target) -> bytes:
    from metasched.codegen.llvm.machine import compile_object

    return compile_object(source + _ROOM, target)


def remembered_object(source: str, target: Target) -> bytes:
    """Through the cache on disk, which a search's candidates would only flood."""
    key = ["object", source, target.full_description, target.triple, llvmlite.__version__]
    return remembered(key, partial(loadable_object, source, target))


class LoadedCode:
    """A loadable object, linked against the process. It is unmapped when this is collected."""

    def __init__(self, code: bytes) -> None:
        try:
            self._engine = LoadedObject(code)
        except UnknownObjectError:
            self._engine = _loaded_by_llvm(code)
        # At exit a daemon thread may still be inside the code.
        weakref.finalize(self, _close, self._engine).atexit = False

    @classmethod
    def of(cls, source: str, target: Target) -> Self:
        return cls(remembered_object(source, target))

    def address(self, function: str) -> int:
        with LLVM_LOCK:
            return int(self._engine.get_function_address(function))


def _loaded_by_llvm(code: bytes) -> Any:
    from llvmlite import binding

    with LLVM_LOCK:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_default_triple().create_target_machine()
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine, use_lmm=True)
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
    return engine


def _close(engine: Any) -> None:
    with LLVM_LOCK:
        engine.close()
