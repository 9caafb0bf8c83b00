"""Machine code in this process's memory."""

import weakref
from typing import Any

from llvmlite import binding

from metasched.codegen.llvm.machine import LLVM_LOCK


class LoadedCode:
    """An object file, linked against the process. Its code is unmapped when this is collected."""

    def __init__(self, code: bytes) -> None:
        with LLVM_LOCK:
            machine = binding.Target.from_default_triple().create_target_machine()
            self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
            self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
        # At exit a daemon thread may still be inside the code.
        weakref.finalize(self, _close, self._engine).atexit = False

    def address(self, function: str) -> int:
        with LLVM_LOCK:
            return int(self._engine.get_function_address(function))


def _close(engine: Any) -> None:
    with LLVM_LOCK:
        engine.close()
