"""The sizes at which a workload with dims is judged, and what was measured at each."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from metasched.record import Conditions, Record
from metasched.schedule.schedule import Trace
from metasched.workload import Workload

Point = Mapping[str, int]
"""A size for each of a workload's dims, in their order."""

_SIZES = (1, 4, 16, 128)
# A dim that is long already also gets a longer size, at which blocks outgrow the caches.
_LONG, _LONGER = 32, 512
_FAR = 4
_MOST_DIMS_PROBED = 4


def probes(typical: Point, *, only_ends: bool = False) -> Iterator[Point]:
    """Each dim on its own at 1, and at the sizes that are far from its typical. Then pairs at 1."""
    names = sorted(typical, key=lambda name: -typical[name])[:_MOST_DIMS_PROBED]
    for name in names:
        sizes = [*_SIZES, _LONGER] if typical[name] >= _LONG else _SIZES
        for size in (sizes[0], sizes[-1]) if only_ends else sizes:
            smaller, larger = sorted((size, typical[name]))
            if size == 1 or _FAR * smaller <= larger:
                yield {**typical, name: size}
    for pair in itertools.combinations(names, 2):
        yield {**typical, **dict.fromkeys(pair, 1)}


class Leaders(NamedTuple):
    """The fastest traces at one point, best first, with their latencies."""

    point: Point
    timed: list[tuple[Trace, float]]


class Measured(NamedTuple):
    """`home` is where the `main` trace was timed."""

    main: Trace
    home: Point
    elsewhere: list[Leaders]

    @classmethod
    def of(cls, best: Record, others: Sequence[Record]) -> Self:
        """Among `others` of equal dims, the better ones come first."""
        workload = best.trace.workload
        timed: defaultdict[Conditions, dict[Trace, float]] = defaultdict(dict)
        for each in others:
            if each.latency and not each.in_model and each.dims != best.dims:
                timed[each.conditions].setdefault(each.trace, each.latency)
        elsewhere = [Leaders(x.named_dims(workload), list(timed[x].items())) for x in timed]
        return cls(best.trace, best.conditions.named_dims(workload), elsewhere)

    def to_json(self) -> str:
        """Dims go by position, so that it serves any workload with the same key."""
        elsewhere = [
            (list(point.values()), [(trace.to_json(), latency) for trace, latency in timed])
            for point, timed in self.elsewhere
        ]
        return json.dumps([self.main.to_json(), list(self.home.values()), elsewhere])

    @classmethod
    def from_json(cls, text: str, workload: Workload) -> Self:
        def named(sizes: list[int]) -> Point:
            return dict(zip(workload.dims, sizes, strict=True))

        main, home, listed = json.loads(text)
        elsewhere = [
            Leaders(named(sizes), [(Trace.from_json(x, workload), seconds) for x, seconds in timed])
            for sizes, timed in listed
        ]
        return cls(Trace.from_json(main, workload), named(home), elsewhere)
