"""A processor's timers: generated code that reads the clock around each root stage."""

import ctypes

import numpy as np

from metasched.codegen.llvm.clock import TIMESTAMPS
from metasched.codegen.pipeline import generate
from metasched.codegen.timers import BOUNDS_CHECKS, timer_slots
from metasched.runtime.arrays import address_of
from metasched.runtime.executable import Executable
from metasched.runtime.jit import loadable_object
from metasched.runtime.roofline import Roofline, roofline_at
from metasched.schedule.analysis.summary import summarize
from metasched.schedule.core import state_of
from metasched.schedule.variants import Variants
from metasched.target.target import Target


class TimedExecutable(Executable):
    def __init__(self, variants: Variants, target: Target) -> None:
        target.require_runs_here()
        program = generate(variants, target, timed=True)
        super().__init__(program, loadable_object(program.source, target))
        self._target = target
        roots = [group.root for x in variants.schedules for group in summarize(state_of(x))]
        self._slots = {id: timer_slots(id) for id in (BOUNDS_CHECKS, *roots)}
        _, last_slot = max(self._slots.values())
        # Each row is a `timespec`: seconds and nanoseconds.
        self._timestamps = np.zeros((last_slot + 1, 2), np.int64)
        # A kernel with nothing to compute has no timers, and so no such pointer.
        if pointer := self._code.address(TIMESTAMPS):
            ctypes.c_void_p.from_address(pointer).value = address_of(self._timestamps)

    def take(self) -> dict[int, float]:
        nanoseconds = (self._timestamps @ [10**9, 1]).tolist()
        self._timestamps.fill(0)
        spans = sorted(
            (nanoseconds[start], nanoseconds[end], id) for id, (start, end) in self._slots.items()
        )
        return {id: (end - start) / 1e9 for start, end, id in spans if start}

    def wait(self) -> None:
        """A call returns only when its work is done."""

    def roofline(self, moved_bytes: int, itemsize: int) -> Roofline:
        peak, bandwidth, _ = roofline_at(self._target, moved_bytes)
        # A vector holds half as many 64-bit numbers. Narrower floats are computed as float32.
        return Roofline(peak / 2 if itemsize == 8 else peak, bandwidth)
