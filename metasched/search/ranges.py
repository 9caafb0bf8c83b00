"""Which schedule runs at which sizes. Each was chosen for one point of the dims, its home.

The borders between the homes lie where the estimates of two schedules cross.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial

from metasched.backends.table import backend_for
from metasched.schedule.analysis.summary import Group, summarize
from metasched.schedule.analysis.typical import typical_loops
from metasched.schedule.analysis.work import step_count
from metasched.schedule.core import state_of
from metasched.schedule.schedule import Schedule, Trace
from metasched.schedule.state import LoopKind, initial_state
from metasched.schedule.variants import Ranges, Variants, fits, last_fitting
from metasched.search.measured_sizes import Point
from metasched.target.target import Target
from metasched.workload import Workload, original_of, resized

# From one size at which two estimates are compared to the next.
_STRIDE = 1.5
# The estimate takes a cut tile for one that was made for its size. That one would be wider.
_CUT_TILE = 1.25


@dataclass(slots=True, eq=False)
class _Resident:
    trace: Trace
    groups: list[Group]
    home: Point
    ranges: Ranges = field(default_factory=dict)


class Territories:
    """The main schedule starts with all sizes, and each later one takes some around its home."""

    def __init__(self, main: Schedule, home: Point, target: Target) -> None:
        self._workload, self._target = original_of(main.workload), target
        self._resized = cache(partial(_resized_to, self._workload))
        self._estimates: dict[tuple[Trace, Workload], float] = {}
        self._residents = [self._resident(main, home)]

    @property
    def variants(self) -> Variants:
        return Variants([x.trace for x in self._residents], [x.ranges for x in self._residents])

    @property
    def homes(self) -> list[Point]:
        return [each.home for each in self._residents]

    def workload_at(self, point: Point) -> Workload:
        return self._resized(tuple(point.values()))

    def trace_at(self, point: Point) -> Trace:
        return self._running_at(point).trace

    def estimate_at(self, point: Point, schedule: Schedule | None = None) -> float:
        """In seconds, by default of the schedule that runs there so far."""
        resident = self._resident(schedule, point) if schedule else self._running_at(point)
        return self._estimate(resident, point)

    def is_cut_at(self, point: Point) -> bool:
        """Whether the schedule that runs there so far has a tile that is too large for it."""
        return _has_cut_tile(self._running_at(point).groups, self.workload_at(point))

    def add(self, schedule: Schedule, home: Point) -> None:
        """Give points `in_order`. No earlier schedule loses its own home."""
        new, rival = self._resident(schedule, home), self._running_at(home)
        # It was compared with its rival alone, so it stays within that one's ranges.
        ranges = dict(rival.ranges)

        def end_towards(other: Point, name: str, border: int) -> None:
            least, most = ranges.get(name, (0, None))
            ranges[name] = (least, border) if home[name] < other[name] else (border, most)

        for name in _differing_dims(home, rival.home):
            if (border := self._border(new, name, rival.home[name])) is not None:
                end_towards(rival.home, name, border)
        for other in self.homes:
            if fits(ranges, other):
                name = _differing_dims(home, other)[0]
                end_towards(other, name, _halfway(home[name], other[name]))
        new.ranges = ranges
        self._residents.append(new)

    def _border(self, new: _Resident, name: str, end: int) -> int | None:
        """The last size on the way to `end` at which the new one wins, if there is such."""
        if not self._wins(new, new.home):  # Measurements chose it, and the estimate disagrees.
            return None
        last = new.home[name]
        for size in _sizes_between(last, end):
            if not self._wins(new, {**new.home, name: size}):
                return _halfway(last, size)
            last = size
        return None

    def _wins(self, new: _Resident, point: Point) -> bool:
        return self._estimate(new, point) < self.estimate_at(point)

    def _running_at(self, point: Point) -> _Resident:
        return self._residents[last_fitting([each.ranges for each in self._residents], point)]

    def _resident(self, schedule: Schedule, home: Point) -> _Resident:
        trace = Trace(self._workload, schedule.trace.steps)
        return _Resident(trace, summarize(state_of(schedule)), home)

    def _estimate(self, resident: _Resident, point: Point) -> float:
        workload, target = self.workload_at(point), self._target
        if has_empty_stage(workload):  # The rules need sizes to judge by, so nothing gains here.
            return 0
        if (key := (resident.trace, workload)) not in self._estimates:
            features = backend_for(target).features(resident.groups, workload, target)
            is_cut = _has_cut_tile(resident.groups, workload)
            self._estimates[key] = features.estimate * (_CUT_TILE if is_cut else 1)
        return self._estimates[key]


def in_order(points: Iterable[Point], main: Point) -> list[Point]:
    """Those other than the main one. Later ones take sizes from earlier ones, so the far come late.

    The small come after the large: one row calls for its own schedule, however long the rest is.
    """

    def place(point: Point) -> tuple[bool, float]:
        most_changed = _differing_dims(point, main)[0]
        distance = sum(_log_ratio(point[name], main[name]) for name in main)
        return point[most_changed] < main[most_changed], distance

    distinct = {tuple(point.values()): point for point in points if point != main}
    return sorted(distinct.values(), key=place)


def has_empty_stage(workload: Workload) -> bool:
    """At its typical dims."""
    return not all(step_count(x.body, workload) for x in initial_state(workload).stages.values())


def _has_cut_tile(groups: list[Group], workload: Workload) -> bool:
    """Whether a dim is too small for even one whole register tile."""
    return any(
        typical_loops(nest, workload)[loop.variable] < loop.extent.lo
        for group in groups
        for nest in group.nests.values()
        for loop in nest.loops
        if loop.kind is LoopKind.UNROLLED and not loop.reduces
    )


def _resized_to(workload: Workload, sizes: tuple[int, ...]) -> Workload:
    return resized(workload, dict(zip(workload.dims, sizes, strict=True)))


def _differing_dims(a: Point, b: Point) -> list[str]:
    """The most different first."""
    names = [name for name in a if a[name] != b[name]]
    return sorted(names, key=lambda name: -_log_ratio(a[name], b[name]))


def _log_ratio(a: int, b: int) -> float:
    return abs(math.log(max(a, 0.5) / max(b, 0.5)))


def _halfway(own: int, other: int) -> int:
    """By ratio, and still on the side of `own`."""
    below = max(math.isqrt(own * other), min(own, other))
    return below if own < other else below + 1


def _sizes_between(start: int, end: int) -> Iterator[int]:
    """After `start`, up to and with `end`."""
    size = start
    while size < end:
        yield (size := min(max(int(size * _STRIDE), size + 1), end))
    while size > end:
        yield (size := max(int(size / _STRIDE), end))
