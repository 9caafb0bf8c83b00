"""Random primitives, legal or not."""

from contextlib import suppress

import metasched as ms
from metasched.schedule.analysis.panels import panel_of
from metasched.schedule.analysis.summary import nest_of
from metasched.schedule.core import state_of


def random_schedule(workload, rng, attempts=22, start=None):
    schedule = start or first_schedule(workload, rng)
    if rng.random() < (0.4 if workload.winograd else 0.15):
        schedule = ms.design_space(workload).sample(rng.randrange(1 << 30))
    make_moves(schedule, rng, rng.randint(attempts // 3, attempts))
    return schedule


def make_moves(schedule, rng, attempts):
    """A refused primitive must leave the schedule as it was."""
    for _ in range(attempts):
        before = state_of(schedule), schedule.trace
        try:
            rng.choice(MOVES)(schedule, rng.choice(schedule.get_stages()), rng)
        except ms.ScheduleError:
            assert (state_of(schedule), schedule.trace) == before
    if len(schedule.trace) % 4 == 0:
        _prefetch_next_panels(schedule)


def first_schedule(workload, rng):
    """Where Winograd is allowed, it mostly comes early, so that the other moves meet its stages."""
    schedule = ms.Schedule(workload, seed=0)
    if workload.winograd and rng.random() < 0.9:
        for move in rng.choices(MOVES, k=rng.choice([0, 0, 3])):
            with suppress(ms.ScheduleError):
                move(schedule, rng.choice(schedule.get_stages()), rng)
        for tile in (rng.randint(2, 5), rng.randint(2, 4), 2):
            with suppress(ms.ScheduleError):
                schedule.winograd("Y", tile)
    return schedule


def _loop(schedule, stage, rng):
    return rng.choice(schedule.get_loops(stage) or [None])


def _split(schedule, stage, rng):
    factors = rng.choices([1, 2, 2, 3, 4, 4, 5, 8, 16, 32], k=rng.choice([1, 1, 1, 2]))
    position = rng.choice([0, 0, 0, 1, len(factors)])
    factors.insert(position, None if rng.random() < 0.9 else 7)
    schedule.split(_loop(schedule, stage, rng), factors)


def _fuse(schedule, stage, rng):
    loops = schedule.get_loops(stage)
    first = rng.randrange(max(len(loops) - 1, 1))
    schedule.fuse(*loops[first : first + rng.choice([2, 2, 3])])


def _reorder(schedule, stage, rng):
    loops = schedule.get_loops(stage)
    schedule.reorder(*rng.sample(loops, min(len(loops), rng.randint(2, 5))))


def _parallel(schedule, stage, rng):
    schedule.parallel(_loop(schedule, stage, rng))


def _vectorize(schedule, stage, rng):
    schedule.vectorize(rng.choice(schedule.get_loops(stage)[-rng.choice([1, 1, 3]) :] or [None]))


def _unroll(schedule, stage, rng):
    """Within a budget: long code only makes the run slow."""
    loop, trial = _loop(schedule, stage, rng), schedule.copy()
    trial.unroll(loop)
    if schedule.get_extent(loop) <= 8 and str(trial).count(" unrolled(") <= 3:
        schedule.unroll(loop)


def _compute_at(schedule, stage, rng):
    if rng.random() < 0.6:
        trial = schedule.copy()
        place = trial.sample_compute_location(stage)
        with suppress(IndexError):
            place = rng.choice(schedule.get_loops(place.stage)) if place else None
        schedule.compute_at(stage, place)
    else:
        host = rng.choice(schedule.get_consumers(stage) or schedule.get_stages())
        schedule.compute_at(stage, _loop(schedule, host, rng))


def _slide(schedule, stage, rng):
    """Placing the stage first makes it likely to be accepted."""
    trial = schedule.copy()
    place = trial.sample_compute_location(stage)
    trial.compute_at(stage, place)
    trial.slide(stage)
    schedule.compute_at(stage, place)
    schedule.slide(stage)


def _reverse_compute_at(schedule, stage, rng):
    host = rng.choice(schedule.get_producers(stage) or schedule.get_stages())
    if rng.random() < 0.3:
        host = rng.choice(schedule.get_producers(host) or [host])
    schedule.reverse_compute_at(stage, _loop(schedule, host, rng))


def _inline(schedule, stage, rng):
    rng.choice([schedule.compute_inline, schedule.reverse_compute_inline])(stage)


def _compute_with(schedule, stage, rng):
    """Few pairs are accepted, so all are tried."""
    hosts = schedule.get_stages()
    for host in rng.sample(hosts, len(hosts)):
        with suppress(ms.ScheduleError):
            return schedule.compute_with(stage, host)


def _cache(schedule, stage, rng):
    rng.choice([schedule.cache_read, schedule.cache_write])(
        stage, rng.choice([0, 0, 1, 2]), "local"
    )


def precompute(schedule, stage, rng):
    schedule.precompute(stage, rng.choice([0, 0, 1, 1, 2]))


def pack_bits(schedule, stage, rng):
    position, axis = rng.choice([0, 1, 1]), rng.choice([-1, -1, -2, 0, 1])
    schedule.pack_bits(stage, position, axis, rng.choice([8, 16, 32]), rng.choice([1, 1, 3, 4]))


def _recompute(schedule, stage, rng):
    schedule.recompute(stage, rng.choice([0, 0, 1, 2]))


def _rfactor(schedule, stage, rng):
    loops = [loop for loop in schedule.get_loops(stage) if loop.reduces or rng.random() < 0.1]
    schedule.rfactor(rng.choice(loops or [None]), rng.choice([-1, 0, 1]))


def _set_layout(schedule, stage, rng):
    rank = len(state_of(schedule).stages[stage.id].body.spatial)
    digits = [(axis, 1) for axis in rng.sample(range(rank), rank)]
    schedule.set_layout(
        stage, [(rng.randint(0, rank), rng.choice([2, 3, 8])), *digits][rng.randrange(2) :]
    )


def _storage_align(schedule, stage, rng):
    factor = rng.choice([2, 4, 8, 32])
    schedule.storage_align(stage, 0, rng.choice([-2, -2, 0, -1]), factor, rng.randrange(factor))


def _prefetch(schedule, stage, rng):
    schedule.prefetch(stage, rng.choice([0, 0, 1]), rng.randint(-2, 1), rng.choice([1, 3, 500]))


def _prefetch_inputs(schedule, stage, rng):
    schedule.prefetch_inputs(stage, rng.randint(-2, 1), rng.choice([1, 3, 500]))


def _bypass_cache(schedule, stage, rng):
    schedule.bypass_cache(stage)


def _prefetch_next_panels(schedule):
    """No random distance would be just that of a panel. It draws nothing."""
    for stage in schedule.get_stages():
        state = state_of(schedule)
        own = state.stages[stage.id]
        for load in own.body.operands:
            if panel := panel_of(nest_of(state, own), load):
                with suppress(ms.ScheduleError):
                    schedule.prefetch(stage, own.body.reads.index(load.source), -1, panel.terms)


def _transposing_tile(schedule, stage, rng):
    """Lanes along one loop, unrolled along another: what lowering transposes in registers."""
    trial, loops = schedule.copy(), schedule.get_loops(stage)
    across, along = rng.sample(loops, 2) if len(loops) > 1 else (None, None)
    sizes = rng.choice([2, 4, 4, 8]), rng.choice([2, 4, 8, 16])
    for each in (trial, schedule):
        rows, lanes = (
            each.split(x, [None, n])[1] for x, n in zip((across, along), sizes, strict=True)
        )
        each.reorder(*(x for x in each.get_loops(stage) if x not in (rows, lanes)), rows, lanes)
        each.unroll(rows)
        each.vectorize(lanes)


MOVES = [
    *[_split] * 5,
    *[_compute_at, _slide] * 4,
    *[_reverse_compute_at, _reorder, _vectorize] * 3,
    *[_fuse, _unroll, _inline] * 2,
    *[_parallel, _cache, _rfactor, _set_layout, _storage_align, _prefetch],
    *[_transposing_tile, _prefetch_inputs, _bypass_cache],
    *[precompute, pack_bits, _recompute, _compute_with, _compute_with],
]
