"""Random schedules that a GPU accepts: the rules' own, or random primitives with bindings."""

from contextlib import suppress
from unittest import mock

import metasched as ms
from fuzz.schedules import MOVES, first_schedule
from metasched.backends.space import design_space
from metasched.codegen.cuda.pipeline import generate
from metasched.rules.gpu import pipeline_fusion, scans, streaming
from metasched.schedule.analysis.scans import carrying_leaves
from metasched.schedule.analysis.summary import summarize
from metasched.schedule.core import choices_of, state_of
from metasched.schedule.forms.scan import Scan
from metasched.schedule.gpu.launch import checked_launch
from support.guarded import GPU

_TEAMS = [2, 3, 4, 5, 7, 8, 12, 16, 24, 32, 33, 48, 64]


def random_gpu_schedule(workload, rng, attempts=20, start=None):
    stages = state_of(start).stages.values() if start else ()
    moves = GPU_MOVES + [_share_scan] * 20 * any(isinstance(x.body.form, Scan) for x in stages)
    while True:
        schedule = start or first_schedule(workload, rng)
        count = rng.randint(attempts // 2, attempts)
        if rng.random() < (0.6 if start or workload.winograd else 0.35):
            schedule, count = any_sample(workload, rng), rng.choice([0, 0, 3])
        schedule = make_gpu_moves(schedule, rng, count, moves)
        try:
            generate(schedule, GPU)
        except ms.ScheduleError as error:
            # The one refusal that only lowering can make, and that no rule may provoke.
            assert "differs between a block's threads" in str(error) and count, error
        except Exception:
            return schedule  # The trial meets it again, and reports it with a script.
        else:
            return schedule


def make_gpu_moves(schedule, rng, count, moves):
    """A move that puts a kernel past the GPU's limits is taken back."""
    for _ in range(count):
        trial = schedule.copy()
        with suppress(ms.ScheduleError):
            rng.choice(moves)(trial, rng.choice(trial.get_stages()), rng)
            for group in summarize(state_of(trial)):
                checked_launch(group, GPU)
            schedule = trial
    return schedule


@mock.patch.multiple(streaming, _SHORTEST_REDUCTION=2, _HEIGHTS=(2, 8, 16), _LENGTHS=(2, 4, 16))
@mock.patch.multiple(pipeline_fusion, _MOST_REPEATS=64, _SHORTEST_SIDE=1)
@mock.patch.multiple(scans, _SHORTEST_TO_SPREAD=33, _TILE_POINTS={4: 1, 16: 1, 128: 1})
def any_sample(workload, rng):
    """With every option equally likely, teams of any size, and tiles for the smallest workloads."""
    rules = [
        ms.rules.CrossThreadReduction(GPU, _TEAMS)
        if isinstance(rule, ms.rules.CrossThreadReduction)
        else rule
        for rule in ms.rules.default_rules(GPU)
    ]
    space = design_space(workload, GPU, rules)
    schedule = space.sample(rng.randrange(1 << 30))
    for _ in range(3):
        choices = {k: c for k, c in choices_of(schedule).items() if hasattr(c.space, "values")}
        decisions = {k: rng.choice([c.value, *c.space.values]) for k, c in choices.items()}
        with suppress(ms.ScheduleError):
            schedule = space.derive(decisions, rng)
    return schedule


def _bind_threads(schedule, stage, rng):
    loop = rng.choice(schedule.get_loops(stage) or [None])
    if rng.random() < 0.75:
        loop = schedule.split(loop, [None, rng.choice(_TEAMS)])[1]
    schedule.bind(loop, f"threadIdx.{rng.choice('xxxxyyz')}")


def _share_scan(schedule, stage, rng):
    """Any thread axis, any size of team, and a run of a few points for each member."""
    own = state_of(schedule).stages[stage.id]
    if isinstance(own.body.form, Scan):
        along = rng.choice(
            [x for x in schedule.get_loops(stage) if x.number in carrying_leaves(own)]
        )
        _, threads, run = schedule.split(along, [None, rng.choice(_TEAMS), rng.randint(1, 4)])
        schedule.bind(threads, f"threadIdx.{rng.choice('xxyz')}")
        if mark := rng.choice([schedule.unroll, schedule.vectorize, None]):
            mark(run)


def _bind_blocks(schedule, stage, rng):
    loop = rng.choice(schedule.get_loops(stage)[:2] or [None])
    schedule.bind(loop, f"blockIdx.{rng.choice('xxyz')}")


def _bind_virtual_threads(schedule, stage, rng):
    _, virtual, _ = schedule.split(rng.choice(schedule.get_loops(stage) or [None]), [None, 2, 2])
    schedule.bind(virtual, f"vthread.{rng.choice('xy')}")


def _share(schedule, stage, rng):
    schedule.set_scope(stage, 0, "shared")


def _fetch_together(schedule, stage, rng):
    cache = schedule.cache_read(stage, rng.choice([0, 0, 1]), "shared")
    schedule.compute_at(cache, rng.choice(schedule.get_loops(stage) or [None]))
    if (loops := schedule.get_loops(cache)) and rng.random() < 0.85:
        factors = [None, rng.choice(_TEAMS), rng.choice([1, 2, 4])]
        _, threads, lanes = schedule.split(schedule.fuse(*loops), factors)
        schedule.bind(threads, f"threadIdx.{rng.choice('xxxy')}")
        schedule.vectorize(lanes)
    if rng.random() < 0.5:
        schedule.double_buffer(cache)


def _skip_masked(schedule, stage, rng):
    schedule.skip_masked(stage)


GPU_MOVES = [
    *MOVES,
    *[_skip_masked] * 2,
    *[_bind_threads] * 12,
    *[_bind_blocks, _fetch_together] * 4,
    *[_share] * 2,
    _bind_virtual_threads,
]
