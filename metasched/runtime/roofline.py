"""A processor's limits, measured with multiply-adds in registers and with copying memory."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from metasched.runtime.arrays import address_of, aligned_empty
from metasched.runtime.jit import LoadedCode
from metasched.target.host import usable_cores
from metasched.target.target import Target

_ROUNDS = 10
_TOTALS = 12
_STEPS = 1 << 23
_COPIED_BYTES = 256 << 20
_MOST_STREAMED_BYTES = 512 << 20
_MODEST_BYTES = 128 << 20
# Each thread goes over its part until it has moved this much, which hides the time to wake it.
_BYTES_IN_A_ROUND = 64 << 20
# A processor fetches ahead along each stream of addresses, so several are faster than one.
_STREAMS = 4
_WRITTEN_STREAMS = {"read": 0, "copy": 2}
_STREAM = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


class Roofline(NamedTuple):
    """The most float32 operations a second, and the most bytes a second.

    `calm` is the share of the processors' time that the measurement got.
    """

    peak: float
    bandwidth: float
    calm: float = 1


def measure_roofline(target: Target) -> Roofline:
    """With the bandwidth outside the caches, as far as little memory can tell."""
    spin, operations = multiply_adds(target)
    started = time.perf_counter()
    seconds = [spin() for _ in range(_ROUNDS)]
    calm = min(sum(seconds) / (time.perf_counter() - started), 1)
    bandwidth = _best_rate(*streaming(target, _MODEST_BYTES, "copy"))
    return Roofline(operations / min(seconds), bandwidth, calm)


def roofline_at(target: Target, moved_bytes: int) -> Roofline:
    """With the bandwidth of whichever cache, or of the memory, holds that many bytes."""
    size = min(moved_bytes, _MOST_STREAMED_BYTES)
    # Sizes that agree in their first four bits share one measurement.
    dropped_bits = max(size.bit_length() - 4, 0)
    return Roofline(_peak(target), _bandwidth(target, size >> dropped_bits << dropped_bits))


def multiply_adds(target: Target) -> tuple[Callable[[], float], float]:
    """A call that keeps every core's pipelines full, and its operations."""
    lanes = target.vector_bytes // 4
    vector, totals = f"<{lanes} x float>", range(_TOTALS)
    lines = [
        'define void @spin(ptr %out) "min-legal-vector-width"="512" {',
        f"entry: %x = load volatile {vector}, ptr %out, align 4",
        *(f"%start{n} = load volatile {vector}, ptr %out, align 4" for n in totals),
        "br label %loop",
        "loop: %step = phi i64 [0, %entry], [%next, %loop]",
        *(f"%old{n} = phi {vector} [%start{n}, %entry], [%new{n}, %loop]" for n in totals),
        *(
            f"%new{n} = call {vector} @llvm.fmuladd.v{lanes}f32"
            f"({vector} %x, {vector} %x, {vector} %old{n})"
            for n in totals
        ),
        f"%next = add i64 %step, 1 %more = icmp ult i64 %next, {_STEPS}",
        "br i1 %more, label %loop, label %done done:",
        *(f"store volatile {vector} %new{n}, ptr %out, align 4" for n in totals),
        "ret void }",
    ]
    code = LoadedCode.of("\n".join(lines), target)

    def spin(_: int) -> None:
        start = np.random.default_rng(0).random(lanes, "float32")
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address("spin"))(start.ctypes.data)

    return on_each_core(spin, target), 2 * lanes * _TOTALS * _STEPS * target.threads


def copying(target: Target) -> tuple[Callable[[], float], float]:
    """A call that copies far more than the caches hold, and the bytes that it reads and writes."""
    source, destination = np.ones((2, target.threads, _COPIED_BYTES // target.threads), "uint8")
    return on_each_core(lambda n: np.copyto(destination[n], source[n]), target), 2 * source.size


def streaming(
    target: Target, size: int, name: str, least_bytes: int = _BYTES_IN_A_ROUND
) -> tuple[Callable[[], float], float]:
    """A call that repeats a "read" or a "copy" of `size` bytes, and all the bytes that it moves."""
    step_bytes = _STREAMS * target.vector_bytes
    steps = max(size // (target.threads * step_bytes), 1)
    parts = [aligned_empty((steps * step_bytes,), np.dtype("uint8")) for _ in range(target.threads)]
    for part in parts:
        part.fill(1)  # Pages that were never written are all one page.
    passes = max(least_bytes // parts[0].size, 1)
    code = LoadedCode.of(_streaming(name, _WRITTEN_STREAMS[name], target), target)

    def stream(thread: int) -> None:
        _STREAM(code.address(name))(address_of(parts[thread]), steps, passes)

    return on_each_core(stream, target), passes * sum(part.size for part in parts)


@lru_cache(maxsize=16)
def _peak(target: Target) -> float:
    return _best_rate(*multiply_adds(target))


@lru_cache(maxsize=256)
def _bandwidth(target: Target, size: int) -> float:
    """The faster of only reading the bytes, and copying one half of them to the other."""
    return max(_best_rate(*streaming(target, size, name)) for name in _WRITTEN_STREAMS)


def _streaming(name: str, written: int, target: Target) -> str:
    """A function that walks `_STREAMS` rows of `%steps` vectors, and writes the last few rows."""
    vector, read = f"<{target.vector_bytes // 4} x float>", _STREAMS - written
    lines = [
        f"define void @{name}(ptr %data, i64 %steps, i64 %passes)",
        '"min-legal-vector-width"="512" { entry:',
        *(f"%skip{n} = mul i64 %steps, {n}" for n in range(_STREAMS)),
        *(f"%row{n} = getelementptr {vector}, ptr %data, i64 %skip{n}" for n in range(_STREAMS)),
        "br label %outer",
        "outer: %pass = phi i64 [0, %entry], [%next_pass, %passed]",
        "br label %inner",
        "inner: %step = phi i64 [0, %outer], [%next, %inner]",
        *(f"%at{n} = getelementptr {vector}, ptr %row{n}, i64 %step" for n in range(_STREAMS)),
        *(f"%x{n} = load volatile {vector}, ptr %at{n}" for n in range(read)),
        *(f"store volatile {vector} %x{n}, ptr %at{read + n}" for n in range(written)),
        "%next = add i64 %step, 1 %more = icmp ult i64 %next, %steps",
        "br i1 %more, label %inner, label %passed",
        "passed: %next_pass = add i64 %pass, 1 %again = icmp ult i64 %next_pass, %passes",
        "br i1 %again, label %outer, label %done",
        "done: ret void }\n",
    ]
    return "\n".join(lines)


def on_each_core(work: Callable[[int], object], target: Target) -> Callable[[], float]:
    """A call that gives its seconds in processor time, to which other programs add nothing."""
    pool, cores = ThreadPoolExecutor(target.threads), usable_cores()

    def seconds_of(thread: int) -> float:
        used, started = time.thread_time(), time.perf_counter()
        work(thread)
        # Some sandboxes count processor time in steps that are longer than the work.
        return time.thread_time() - used or time.perf_counter() - started

    def run() -> float:
        seconds = list(pool.map(seconds_of, range(target.threads)))
        return max(*seconds, sum(seconds) / cores)  # There may be more threads than cores.

    return run


def _best_rate(work: Callable[[], float], amount: float) -> float:
    return amount / min(work() for _ in range(_ROUNDS))
