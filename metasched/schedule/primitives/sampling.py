"""The sampling primitives. Each gives plain values, and records what it decided."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

from metasched.errors import ScheduleError
from metasched.integers import ceil_div
from metasched.schedule.analysis.summary import MAX_NESTING
from metasched.schedule.core import Refusing, ScheduleCore
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.primitives.arguments import (
    Scalar,
    as_factors,
    as_int,
    as_items,
    as_scalar,
    as_text,
    as_weights,
)
from metasched.schedule.primitives.placement import legal_sites
from metasched.schedule.state import Site
from metasched.schedule.traces.choices import Choice, Options, Space, Tiling

_Candidate = TypeVar("_Candidate", bound=Scalar)


class SamplingSchedule(ScheduleCore):
    """`name` lets the search recognize a decision when other decisions change."""

    def sample_categorical(
        self,
        candidates: Sequence[_Candidate],
        probs: Sequence[float] | None = None,
        decision: int | None = None,
        name: str = "choice",
    ) -> _Candidate:
        """One of the candidates, which are numbers, text or None. `decision` is its position."""
        with Refusing("sample a candidate", None):
            values = tuple(as_scalar(c, "a candidate") for c in as_items(candidates, "candidates"))
            space = Options(values, as_weights(probs, len(values)))
            value: _Candidate = self._choose(name, space, _option_at(space, decision))
        weights = None if probs is None else space.weights
        self._record("sample_categorical", values, weights, values.index(value), name)
        return value

    def sample_perfect_tile(
        self,
        loop: Loop,
        n: int,
        max_innermost_factor: int = 16,
        decision: Sequence[int | None] | None = None,
        name: str = "tile",
    ) -> list[int | None]:
        """`n` factors for `split` whose product is the extent.

        The first is None if the extent is not fixed; the others then divide the typical one.
        """
        return self._tile(
            "sample_perfect_tile", loop, n, max_innermost_factor, decision, name, None
        )

    def sample_tile(
        self,
        loop: Loop,
        n: int,
        max_innermost_factor: int = 16,
        decision: Sequence[int | None] | None = None,
        name: str = "tile",
        likely: Sequence[int] | None = None,
    ) -> list[int | None]:
        """Like `sample_perfect_tile`, but the factors need only cover the extent.

        Samples cluster around `likely`, which holds all factors but the first.
        """
        return self._tile("sample_tile", loop, n, max_innermost_factor, decision, name, likely)

    def sample_compute_location(
        self,
        stage: Stage | str,
        decision: int | None = None,
        name: str = "location",
        candidates: Sequence[Loop | None] | None = None,
        probs: Sequence[float] | None = None,
    ) -> Loop | None:
        """A loop for `compute_at`, or None for the root. `decision` is its position.

        The candidates default to the root, then every legal loop, outermost first.
        """
        stage = self._named(stage)
        with Refusing("sample a location for", stage):
            own = self._stage(stage)
            if candidates is None:
                sites = legal_sites(self._state, own, reverse=False)
                candidates = [None, *map(self._loop_handle, sites)]
            loops = as_items(candidates, "candidates")
            places = tuple(loop and Site(self._owner(loop).id, loop.number) for loop in loops)
            space = Options(places, as_weights(probs, len(places)), ordered=True)
            position = places.index(self._choose(name, space, _option_at(space, decision)))
        weights = None if probs is None else space.weights
        self._record("sample_compute_location", stage, position, name, loops, weights)
        chosen: Loop | None = loops[position]
        return chosen

    def _tile(
        self,
        primitive: str,
        loop: Loop,
        n: int,
        limit: int,
        decision: Sequence[int | None] | None,
        name: str,
        likely: Sequence[int] | None,
    ) -> list[int | None]:
        with Refusing("sample tiles for", loop):
            n, limit = as_int(n, "n"), as_int(limit, "max_innermost_factor")
            if not 1 <= n <= MAX_NESTING or limit < 1:
                raise ScheduleError(f"n must lie in 1..{MAX_NESTING}, and the limit be positive")
            extent, exact = self.get_extent(loop), primitive == "sample_perfect_tile"
            near = tuple(as_int(size, "a size") for size in as_items(likely or (), "likely"))
            space = Tiling(max(self.typical_extent(loop), 1), n - 1, limit, exact, near or None)
            given = None
            if decision is not None:
                inner = as_factors(decision, "decision")[1:]
                if len(inner) != n - 1 or any(size is None or size < 1 for size in inner):
                    raise ScheduleError(f"decision must hold {n} positive factors")
                if exact and extent and extent % math.prod(size or 1 for size in inner):
                    raise ScheduleError(f"the factors of decision do not divide {extent}")
                given = Choice(space, inner)
            sizes = self._choose(name, space, given)
        outermost = ceil_div(extent, math.prod(sizes)) if extent else None
        factors = (outermost, *sizes)
        self._record(primitive, loop, n, limit, factors, name)
        return list(factors)

    def _choose(self, name: str, space: Space, given: Choice | None) -> Any:
        key = (as_text(name, "name"), 0)
        while key in self._choices:
            key = (name, key[1] + 1)
        self._choices[key] = given or Choice(space, self._decide(key, space))
        return self._choices[key].value


def _option_at(space: Options, decision: int | None) -> Choice | None:
    if decision is None:
        return None
    if not 0 <= as_int(decision, "decision") < len(space.values):
        raise ScheduleError(f"decision must be a position among {len(space.values)} candidates")
    return Choice(space, space.values[decision])
