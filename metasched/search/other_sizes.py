"""A kernel's schedules for other sizes than the main one's.

Measurements choose them where there are any, and elsewhere the estimate does.
"""

from contextlib import suppress

from metasched.backends.space import design_space
from metasched.cost_model.forest import Forest
from metasched.errors import ScheduleError
from metasched.schedule.core import choices_of
from metasched.schedule.schedule import Schedule
from metasched.search.measured_sizes import Leaders, Measured, Point, probes
from metasched.search.ranges import Territories, in_order
from metasched.search.sharing import SharingSpace
from metasched.search.untuned import likeliest_schedule, untuned_schedule
from metasched.target.target import Target
from metasched.workload import Workload, typical_dims

# A trace of more steps takes long to choose and to compile, so only the two ends are tried.
_LONG_TRACE = 64
_MOST_UNTUNED, _MOST_MEASURED = 4, 8
# Against the main schedule's. It is enough to fit a product's tile, and keeps a compile short.
_EFFORT = 0.12
# Each variant takes time to compile, so it must save this share of a call, and these seconds.
_CLEAR_SHARE, _CLEAR_SECONDS = 0.15, 0.5e-6
_CLEAR_MEASURED_SHARE = 0.03


def arranged(
    workload: Workload,
    target: Target,
    measured: Measured | None = None,
    prior: Forest | None = None,
) -> Territories:
    """With nothing `measured`, the `prior` chooses the main schedule.

    Raises `ScheduleError` if the measured main trace does not replay.
    """
    typical = typical_dims(workload)
    if measured:
        main = measured.main.replay()
    else:
        main = untuned_schedule(design_space(workload, target), prior)
    home = measured.home if measured else typical
    territories = Territories(main, home, target)
    leaders = measured.elsewhere[:_MOST_MEASURED] if measured else []
    # Whoever wrote a schedule by hand may know better than the estimate.
    is_from_rules = bool(choices_of(main))
    only_ends = len(main.trace) > _LONG_TRACE
    probed = [typical, *probes(typical, only_ends=only_ends)] if is_from_rules else []
    for point in in_order([*probed, *(each.point for each in leaders)], home):
        timed = next((each for each in leaders if each.point == point), None)
        if not (timed and _follow_measurements(territories, main, timed, target)) and is_from_rules:
            _follow_estimate(territories, main, point, target)
    return territories


def space_at(
    territories: Territories, main: Schedule, point: Point, target: Target
) -> SharingSpace:
    return SharingSpace(design_space(territories.workload_at(point), target), main)


def _follow_measurements(
    territories: Territories, main: Schedule, leaders: Leaders, target: Target
) -> bool:
    """Tells whether any of the leaders can read the weights as the main schedule packs them."""
    space = space_at(territories, main, leaders.point, target)
    so_far = dict(leaders.timed).get(territories.trace_at(leaders.point))
    for trace, latency in leaders.timed:
        if so_far and latency > so_far * (1 - _CLEAR_MEASURED_SHARE):
            return True
        with suppress(ScheduleError):
            territories.add(space.replay(trace), leaders.point)
            return True
    return False


def _follow_estimate(
    territories: Territories, main: Schedule, point: Point, target: Target
) -> None:
    so_far = territories.estimate_at(point)
    to_beat = min(so_far * (1 - _CLEAR_SHARE), so_far - _CLEAR_SECONDS)
    if to_beat <= 0 or len(territories.homes) > _MOST_UNTUNED:
        return
    space = space_at(territories, main, point, target)
    # Improving on the likeliest takes most of the time, so that must be promising itself. A cut
    # tile is a promise too.
    bar = so_far * (1 + _CLEAR_SHARE if territories.is_cut_at(point) else 1 - _CLEAR_SHARE / 2)
    if territories.estimate_at(point, likeliest_schedule(space)) < bar:
        improved = untuned_schedule(space, effort=_EFFORT)
        if territories.estimate_at(point, improved) < to_beat:
            territories.add(improved, point)
