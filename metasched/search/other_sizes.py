"""Schedules for other sizes than the main one's, chosen without measuring."""

import itertools
from collections.abc import Iterator, Sequence

from metasched.backends.space import design_space
from metasched.schedule.schedule import Schedule
from metasched.schedule.variants import Variants
from metasched.search.ranges import Point, Territories, in_order
from metasched.search.sharing import SharingSpace
from metasched.search.untuned import likeliest_schedule, untuned_schedule
from metasched.target.target import Target
from metasched.workload import Workload, typical_dims

# Beyond the last, tiles are full and every thread has work, so a schedule changes little.
_SIZES = (1, 4, 16, 128)
_FAR = 4
# A trace of more steps takes long to choose and to compile, so only the two ends are tried.
_LONG_TRACE = 64
_MOST_DIMS_PROBED = 4
_MOST_UNTUNED = 4
# Against the main schedule's. It is enough to fit a product's tile, and keeps a compile short.
_EFFORT = 0.12
# Each variant takes time to compile, so it must save this share of a call, and these seconds.
_CLEAR_SHARE, _CLEAR_SECONDS = 0.15, 0.5e-6


def probes(typical: Point, sizes: Sequence[int] = _SIZES) -> Iterator[Point]:
    """Each dim on its own at 1, and at the sizes that are far from its typical. Then pairs at 1."""
    names = sorted(typical, key=lambda name: -typical[name])[:_MOST_DIMS_PROBED]
    for name in names:
        for size in sizes:
            smaller, larger = sorted((size, typical[name]))
            if size == 1 or _FAR * smaller <= larger:
                yield {**typical, name: size}
    for pair in itertools.combinations(names, 2):
        yield {**typical, **dict.fromkeys(pair, 1)}


def choose_untuned(workload: Workload, target: Target) -> Variants:
    main = untuned_schedule(design_space(workload, target))
    if not workload.dims:
        return Variants.of(main)
    typical = typical_dims(workload)
    territories = Territories(main, typical, target)
    sizes = _SIZES if len(main.trace) <= _LONG_TRACE else (_SIZES[0], _SIZES[-1])
    for point in in_order(probes(typical, sizes), typical):
        add_if_it_gains(territories, main, point, target)
    return territories.variants


def add_if_it_gains(territories: Territories, main: Schedule, point: Point, target: Target) -> None:
    so_far = territories.estimate_at(point)
    to_beat = min(so_far * (1 - _CLEAR_SHARE), so_far - _CLEAR_SECONDS)
    if to_beat <= 0 or len(territories.homes) > _MOST_UNTUNED:
        return
    space = SharingSpace(design_space(territories.workload_at(point), target), main)
    # Improving on the likeliest takes most of the time, so that must be promising itself.
    if territories.estimate_at(point, likeliest_schedule(space)) < so_far * (1 - _CLEAR_SHARE / 2):
        improved = untuned_schedule(space, effort=_EFFORT)
        if territories.estimate_at(point, improved) < to_beat:
            territories.add(improved, point)
