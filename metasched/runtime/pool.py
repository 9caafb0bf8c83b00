"""The process's one thread pool. Its code is in `pool.ll`."""

import ctypes
import os
from functools import cache
from importlib import resources

from metasched.codegen.llvm.machine import LLVM_LOCK
from metasched.runtime.jit import LoadedCode
from metasched.target.target import MAX_THREADS, Target


def pool_source(target: Target) -> str:
    on_x86 = target.triple.startswith("x86_64")
    pause = "llvm.x86.sse2.pause()" if on_x86 else "llvm.aarch64.hint(i32 1)"
    text = resources.files(__package__).joinpath("pool.ll").read_text()
    return text.replace("MAX_THREADS", str(MAX_THREADS)).replace("PAUSE", f"call void @{pause}")


def pool_address() -> int:
    with LLVM_LOCK:
        return _start()


@cache
def _start() -> int:
    host = Target("cpu")
    code = LoadedCode.of(pool_source(host), host)
    # Workers never end, so their code must outlive the interpreter.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))
    reset = ctypes.CFUNCTYPE(ctypes.c_void_p)(code.address("reset"))
    os.register_at_fork(after_in_child=reset)
    return int(reset())
