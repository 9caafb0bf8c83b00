"""The primitives of a top-k or a sort, as users call them."""

from __future__ import annotations

from collections.abc import Callable

from metasched.schedule.analysis.validity import check_change
from metasched.schedule.core import Refusing
from metasched.schedule.handles import Stage
from metasched.schedule.memory import MemorySchedule
from metasched.schedule.primitives import merging, ranking
from metasched.schedule.primitives.arguments import as_int, as_text
from metasched.schedule.state import Site, State


class RankingSchedule(MemorySchedule):
    """The part of `Schedule` that applies to the stages of `top_k`."""

    def rank_by(self, stage: Stage | str, method: str) -> None:
        """Choose how each row is ranked: by `"insertion"`, `"counting"` or `"radix"`."""
        with Refusing("rank_by", stage):
            name = str(as_text(method, "the method"))
        self._restructure("rank_by", ranking.rank_by, stage, name)

    def rank_parts(self, stage: Stage | str, size: int) -> Stage:
        """Give a new stage that ranks each row in parts of `size` terms, which threads can share.

        The old stage ranks what those keep, in fresh loops. Cut again, a part is `size` old parts.
        """
        with Refusing("rank_parts", stage):
            count = as_int(size, "size")
        return self._with_producer("rank_parts", ranking.rank_parts, stage, count)

    def merge_parts(self, stage: Stage | str) -> Stage:
        """Merge ranked parts by binary searches, in two plain reductions over the parts.

        Gives the one that finds each term's rank. The old stage picks the terms, in fresh loops.
        """
        return self._with_producer("merge_parts", merging.merge_parts, stage)

    def _with_producer(
        self, primitive: str, change: Callable[..., State], stage: Stage | str, *args: int
    ) -> Stage:
        stage = self._named(stage)
        with Refusing(primitive, stage):
            own = self._stage(stage)
            state = change(self._state, own, *args)
            check_change(self._state, state)
        self._commit(state, [Site(own.id, n) for n in own.leaves], primitive, stage, *args)
        return self._stage_handle(state.next_id - 1)
