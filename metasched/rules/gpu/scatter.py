"""How a GPU's threads share a scatter's updates, so that no two spoil each other's.

apart       no two updates go to one element, so each has a thread
global      each update is an atomic one
shared      the same in a block's own totals, which it then adds to the output
owners      a thread takes all updates of its columns, in its partition of the output
copies      each part of the updates has a private output, and a reduction combines those
"""

import math
from collections.abc import Sequence

from metasched.integers import ceil_div
from metasched.ir.nodes import Const
from metasched.rules.gpu.traits import length_of, near, powers_of_two
from metasched.rules.rule import TargetRule
from metasched.rules.view import View, choose, is_untouched
from metasched.schedule.core import state_of
from metasched.schedule.forms.scatter import ScatterForm, scatter_of, updates_may_meet
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.primitives.atomics import why_not_atomic
from metasched.schedule.primitives.scattering import as_scatter
from metasched.schedule.schedule import Schedule

_THREADS = 256
_BLOCKS_OF_A_MULTIPROCESSOR = 4
_MOST_TILE_BYTES = 32 << 10
# A private output pays for being started and combined only if it takes this many times its size.
_UPDATES_OF_A_TOTAL = 4
# So few take less time one after another than a further kernel does.
_FEW_UPDATES = 32
_MOST_PARTS = 1 << 15
_MOST_UPDATES_OF_A_THREAD = 256


class GpuScatter(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        state = state_of(schedule)
        own = state.stages[stage.id]
        if not is_untouched(state, own):
            return [schedule]
        # Blocks can share only updates whose number is known before the kernel starts.
        may_become_one = not own.body.is_ragged and as_scatter(own.body)
        if may_become_one and choose(schedule, f"{stage.id}.scatter", {True: 1, False: 0.1}):
            schedule.scatter(stage)
        view = View.of(schedule, stage, self.target, ScatterForm)
        if view and not view.body.is_ragged:
            _Sharing(view).apply()
        return [schedule]


class _Sharing:
    """`columns` are the axes that are not scattered, and `rows` those before any that is."""

    def __init__(self, view: View) -> None:
        self._view, self._schedule = view, view.schedule
        form = scatter_of(view.body)
        assert form
        self._form = form
        self._scattered = [axis for axis in view.spatial if view.variable(axis) in form.axes]
        self._columns = [axis for axis in view.spatial if axis not in self._scattered]
        self._rows = list(range(min(self._scattered, default=0)))
        self._updates, self._width = length_of(view), self._size(self._columns)
        self._bins = self._size(self._scattered)
        self._blocks = _BLOCKS_OF_A_MULTIPROCESSOR * view.target.gpu.multiprocessors

    def apply(self) -> None:
        way = self._view.choose("sharing", self._ways())
        if way == "copies":
            self._in_copies()
        elif way == "owners":
            self._among_owners()
        else:
            self._in_parallel(None if way == "apart" else way)

    def _ways(self) -> dict[str, float]:
        view, workload = self._view, self._schedule.workload
        if not updates_may_meet(view.body):
            return {"apart": 1}
        is_few, is_crowded = self._updates <= _FEW_UPDATES, self._likely_copies() >= 2
        ways = {"owners": 4.0 if is_few else 0.5}
        if not why_not_atomic(view.body, "global", workload):
            ways["global"] = 2
        if not why_not_atomic(view.body, "shared", workload) and self._tile_fits():
            ways["shared"] = 3 if is_crowded else 0.2
        if not self._form.replaces and not is_few and view.stage.id < len(workload.definitions):
            ways["copies"] = 1 if is_crowded else 0.1
        return ways

    def _tile_fits(self) -> bool:
        body = self._view.body
        sides = [axis.extent for axis in body.spatial[len(self._rows) :]]
        size = math.prod(side.hi for side in sides) * sum(x.dtype.itemsize for x in body.terms)
        return all(isinstance(side, Const) for side in sides) and size <= _MOST_TILE_BYTES

    def _likely_copies(self) -> float:
        filling = self._blocks * _THREADS / self._width
        return min(self._updates / max(_UPDATES_OF_A_TOTAL * self._bins, _FEW_UPDATES), filling)

    def _in_copies(self) -> None:
        view, schedule = self._view, self._schedule
        counts = powers_of_two(2, min(self._updates // 2, _MOST_PARTS))
        count = view.choose("copies", near(self._likely_copies(), counts))
        updates = schedule.fuse(*self._loops(view.reduce))
        if view.body.is_ordered:
            copies, _ = schedule.split(updates, [count, None])
        else:  # Neighbouring threads then read neighbouring updates.
            _, copies = schedule.split(updates, [None, count])
        schedule.rfactor(copies, 0 if self._ends_in_a_column else -1)

    def _among_owners(self) -> None:
        view, schedule = self._view, self._schedule
        threads = _threads_for(self._width, _THREADS)
        solved, partitions = self._loops(self._scattered), []
        if solved:
            bins = view.sizes[self._scattered[0]]
            likely = min(
                self._blocks / ceil_div(self._width, threads), self._updates / _FEW_UPDATES
            )
            counts = near(likely, powers_of_two(1, min(bins, _MOST_PARTS)))
            if (count := view.choose("partitions", counts)) > 1:
                *partitions, solved[0] = schedule.split(solved[0], [count, None])
        columns = self._loops(self._columns)
        schedule.reorder(*partitions, *self._loops(view.reduce), *columns, *solved)
        self._bind_blocks([*partitions, *self._give_threads(columns, threads, "x")])

    def _in_parallel(self, atomic: str | None) -> None:
        """Along the output's last axis if it is a column, neighbouring threads take neighbours."""
        view, schedule = self._view, self._schedule
        if atomic:
            schedule.atomic(view.stage, atomic)
        row_axes = self._rows if atomic == "shared" else []
        column_axes = self._columns[len(row_axes) :]
        rows, columns = self._loops(row_axes), self._loops(column_axes)
        updates, width = self._loops(view.reduce), self._size(column_axes)
        schedule.reorder(*rows, *updates, *columns, *self._loops(self._scattered))
        if self._ends_in_a_column:
            across, axes = _threads_for(width, _THREADS), "xy"
            along = _threads_for(self._updates, _THREADS // across)
        else:
            along, axes = _threads_for(self._updates, _THREADS), "yx"
            across = _threads_for(width, _THREADS // along)
        likely = self._updates * self._width / (self._blocks * along * across)
        if atomic == "shared":
            likely = max(likely, _UPDATES_OF_A_TOTAL * self._bins / along)
        counts = powers_of_two(1, min(ceil_div(self._updates, along), _MOST_UPDATES_OF_A_THREAD))
        each = view.choose("updates", near(likely, counts))
        blocks, _, threads = schedule.split(schedule.fuse(*updates), [None, each, along])
        schedule.bind(threads, f"threadIdx.{axes[1]}")
        column_blocks = self._give_threads(columns, across, axes[0])
        if atomic == "shared":  # A block's tile holds all of its columns.
            self._bind_blocks([blocks, *([schedule.fuse(*rows)] if rows else [])])
        else:
            self._bind_blocks([blocks, *column_blocks])

    def _give_threads(self, loops: list[Loop], count: int, axis: str) -> list[Loop]:
        """Gives the loop that is left over them, if there are any."""
        if not loops:
            return []
        outer, threads = self._view.split(self._schedule.fuse(*loops), count)
        self._schedule.bind(threads, f"threadIdx.{axis}")
        return [outer]

    def _bind_blocks(self, loops: list[Loop]) -> None:
        """Only along x can a grid be of any length."""
        longest_first = sorted(loops, key=self._schedule.typical_extent, reverse=True)
        for loop, axis in zip(longest_first, "xy", strict=False):
            self._schedule.bind(loop, f"blockIdx.{axis}")

    @property
    def _ends_in_a_column(self) -> bool:
        running = [axis for axis in self._view.spatial if self._view.sizes[axis] > 1]
        return bool(running) and running[-1] in self._columns

    def _loops(self, axes: Sequence[int]) -> list[Loop]:
        return [self._view.loops[axis] for axis in axes]

    def _size(self, axes: Sequence[int]) -> int:
        return math.prod(self._view.sizes[axis] for axis in axes)


def _threads_for(size: int, most: int) -> int:
    return min(1 << (size - 1).bit_length(), most)
