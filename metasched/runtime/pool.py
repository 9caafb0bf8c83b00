"""The process's one thread pool. Its code is in `pool.ll`."""

import ctypes
import os
from functools import cache
from importlib import resources

from metasched.forks import LLVM_LOCK
from metasched.runtime.jit import LoadedCode
from metasched.target.affinity import allowed_cores, openmp_may_pin
from metasched.target.target import MAX_THREADS, Target

_ATTRIBUTE_WORDS = 16  # More than a `pthread_attr_t` takes on any processor.


def pool_source(target: Target) -> str:
    on_x86 = target.triple.startswith("x86_64")
    pause = "llvm.x86.sse2.pause()" if on_x86 else "llvm.aarch64.hint(i32 1)"
    text = resources.files(__package__).joinpath("pool.ll").read_text()
    return text.replace("MAX_THREADS", str(MAX_THREADS)).replace("PAUSE", f"call void @{pause}")


def pool_address() -> int:
    with LLVM_LOCK:
        return _start()[0]


def expect_reads_address() -> int:
    """Of `void expect_reads(i64 address, i64 bytes)`, which lets idle workers prefetch."""
    with LLVM_LOCK:
        return _start()[1]


@cache
def _start() -> tuple[int, int]:
    host = Target("cpu")
    code = LoadedCode.of(pool_source(host), host)
    # Workers never end, so their code must outlive the interpreter.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))
    reset = ctypes.CFUNCTYPE(ctypes.c_void_p)(code.address("reset"))
    os.register_at_fork(after_in_child=reset)
    if openmp_may_pin():
        set_attributes = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address("set_attributes"))
        set_attributes(_attributes_for_all_cores())
    return int(reset()), code.address("expect_reads")


@cache
def _attributes_for_all_cores() -> ctypes.Array[ctypes.c_uint64]:
    """A `pthread_attr_t`, which the cache keeps alive."""
    cores = allowed_cores()
    mask = (ctypes.c_uint64 * (max(cores) // 64 + 1))()
    for core in cores:
        mask[core // 64] |= 1 << (core % 64)
    libc, attributes = ctypes.CDLL(None), (ctypes.c_uint64 * _ATTRIBUTE_WORDS)()
    libc.pthread_attr_init(attributes)
    libc.pthread_attr_setaffinity_np(attributes, ctypes.c_size_t(ctypes.sizeof(mask)), mask)
    return attributes
