"""A processor's limits, measured with multiply-adds in registers and with copying memory."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from metasched.runtime.jit import LoadedCode
from metasched.target.target import Target

_ROUNDS = 10
_TOTALS = 12
_STEPS = 1 << 23
_COPIED_BYTES = 256 << 20


class Roofline(NamedTuple):
    """The most float32 operations a second, and the most bytes a second outside the caches."""

    peak: float
    bandwidth: float


def measure_roofline(target: Target) -> Roofline:
    return Roofline(_best_rate(*multiply_adds(target)), _best_rate(*copying(target)))


def multiply_adds(target: Target) -> tuple[Callable[[], object], float]:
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

    return _on_each_core(spin, target), 2 * lanes * _TOTALS * _STEPS * target.threads


def copying(target: Target) -> tuple[Callable[[], object], float]:
    """A call that copies far more than the caches hold, and the bytes that it reads and writes."""
    source, destination = np.ones((2, target.threads, _COPIED_BYTES // target.threads), "uint8")
    return _on_each_core(lambda n: np.copyto(destination[n], source[n]), target), 2 * source.size


def _on_each_core(work: Callable[[int], object], target: Target) -> Callable[[], object]:
    pool = ThreadPoolExecutor(target.threads)
    return lambda: list(pool.map(work, range(target.threads)))


def _best_rate(work: Callable[[], object], amount: float) -> float:
    rates = []
    for _ in range(_ROUNDS):
        started = time.perf_counter()
        work()
        rates.append(amount / (time.perf_counter() - started))
    return max(rates)
