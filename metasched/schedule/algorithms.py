"""The primitives that compute a reduction in another way, as users call them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from metasched.schedule.analysis.summary import summarize
from metasched.schedule.analysis.validity import (
    check_change,
)
from metasched.schedule.core import Refusing
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.primitives import (
    factoring,
    scanning,
    scattering,
    skipping,
    streaming,
)
from metasched.schedule.primitives.arguments import (
    as_int,
)
from metasched.schedule.ranking import RankingSchedule
from metasched.schedule.state import Site, State
from metasched.schedule.winograd.stages import winograd


class AlgorithmSchedule(RankingSchedule):
    """The part of `Schedule` that replaces a stage's formula."""

    def rfactor(self, loop: Loop, factor_axis: int = -1) -> Stage:
        """Give a new stage with one partial total for each iteration of a reduction's loop.

        The loop becomes its axis `factor_axis`. The old stage combines them, in fresh loops.
        """
        with Refusing("rfactor", loop):
            stage, position = self._owner(loop), as_int(factor_axis, "factor_axis")
            state = factoring.rfactor(self._state, stage, loop.number, position)
            check_change(self._state, state)
        gone: list[Site | int] = [Site(stage.id, number) for number in stage.leaves]
        self._commit(state, gone, "rfactor", loop, position)
        return self._stage_handle(state.next_id - 1)

    def winograd(self, stage: Stage | str, tile: int) -> Stage:
        """Compute a small convolution in tiles, by transforms around a batch of products.

        Floats need the workload's consent. Gives the products, and the old stage fresh loops.
        """
        stage = self._named(stage)
        with Refusing("apply winograd to", stage):
            own, size = self._stage(stage), as_int(tile, "tile")
            state, products = winograd(self._state, own, size, self.workload)
            check_change(self._state, state)
        self._commit(state, [Site(own.id, n) for n in own.leaves], "winograd", stage, size)
        return self._stage_handle(products)

    def stream(self, stage: Stage | str, block: int) -> list[Stage]:
        """Compute a sum of `exp(x - max(x))`, with that maximum, in one pass over blocks of terms.

        Gives the stages that reduce one block. The old stage merges the blocks, in fresh loops.
        """
        stage, before = self._named(stage), self._state
        with Refusing("stream", stage):
            own, size = self._stage(stage), as_int(block, "block")
            state = streaming.stream(before, own, size)
            summarize(state)
        gone: list[Site | int] = [Site(own.id, number) for number in own.leaves]
        gone += before.stages.keys() - state.stages.keys()
        self._commit(state, gone, "stream", stage, size)
        return [self._stage_handle(id) for id in range(before.next_id, state.next_id)]

    def scan(self, stage: Stage | str) -> None:
        """Compute a reduction over a range like `(0, i + 1)` as a scan along `i`, in fresh loops.

        If it has other axes too, a new stage reduces those.
        """
        self._replace_loops("scan", scanning.scan, stage)

    def split_scan(self, stage: Stage | str, block: int) -> list[Stage]:
        """Cut a scan into blocks that threads can share. The old stage joins them, in fresh loops.

        Gives the blocks' totals, the scan of those, and the scans within the blocks.
        """
        with Refusing("split_scan", self._named(stage)):
            size = as_int(block, "block")
        return self._replace_loops("split_scan", scanning.split_scan, stage, size)

    def scatter(self, stage: Stage | str) -> None:
        """Send each term of a reduction with `where=(X[k] == b)` straight to its `b`.

        The stage becomes a scatter, with fresh loops. A term that matches no `b` is left out.
        """
        self._replace_loops("scatter", scattering.scatter, stage)

    def skip_masked(self, stage: Stage | str, axis: int | None = None) -> None:
        """Leave out the terms that a comparison of indices makes the reduction's identity.

        With an `axis`, counted as in `get_loops` before any split, only comparisons on it count.
        """
        with Refusing("skip_masked", stage):
            number = None if axis is None else as_int(axis, "the axis")
        self._restructure("skip_masked", skipping.skip_masked, stage, number)

    def _replace_loops(
        self, primitive: str, change: Callable[..., State], stage: Stage | str, *args: Any
    ) -> list[Stage]:
        """Apply a primitive that gives the stage fresh loops. Gives the stages that it adds."""
        stage, before = self._named(stage), self._state
        with Refusing(primitive, stage):
            own = self._stage(stage)
            state = change(before, own, *args)
            check_change(before, state)
        self._commit(state, [Site(own.id, n) for n in own.leaves], primitive, stage, *args)
        return [self._stage_handle(id) for id in range(before.next_id, state.next_id)]
