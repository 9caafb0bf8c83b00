"""Leaving out the terms that a mask makes idle, where those are a good share of a reduction."""

import random
from functools import lru_cache

from metasched.ir.algebra.simplify import evaluate
from metasched.ir.nodes import Node, Var
from metasched.rules.view import choose
from metasched.schedule.analysis.masks import idle_constraints
from metasched.schedule.analysis.typical import typical_value
from metasched.schedule.analysis.work import axis_sizes
from metasched.schedule.body import Body
from metasched.schedule.core import state_of
from metasched.schedule.handles import Stage
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import StageState
from metasched.workload import Workload

# Below these, the tests at the mask's edge cost more than the terms that they save.
_LEAST_IDLE_SHARE = 0.2
_SHORTEST_MASKED_AXIS = 32
_SAMPLES = 128


class SkipMasked:
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        worthwhile = is_worth_skipping(schedule, state_of(schedule).stages[stage.id])
        if worthwhile and choose(schedule, f"{stage.id}.skips", {True: 1, False: 0.02}):
            schedule.skip_masked(stage)
        return [schedule]


def is_worth_skipping(schedule: Schedule, stage: StageState) -> bool:
    state = state_of(schedule)
    constraints = idle_constraints(state, stage) if stage.body.combiner else ()
    # A term that is a whole block of other stages' work is worth a test of its own.
    shortest = 2 if stage.id in state.attached else _SHORTEST_MASKED_AXIS
    return any(_pays(each, stage.body, schedule.workload, shortest) for each in constraints)


@lru_cache(maxsize=1024)
def _pays(constraint: Node, body: Body, workload: Workload, shortest: int) -> bool:
    sizes = axis_sizes(body, workload)
    masked = [size for variable, size in sizes.items() if variable in constraint.variables]
    if max(masked, default=0) < shortest or 0 in sizes.values():
        return False
    if constraint.reads:  # Only the data knows how much it masks.
        return True
    dims = {each: typical_value(each, workload) for each in constraint.variables - sizes.keys()}
    rng = random.Random(0)

    def some_point() -> dict[Var, int]:
        return dims | {variable: rng.randrange(size) for variable, size in sizes.items()}

    idle = sum(evaluate(constraint, some_point()) < 0 for _ in range(_SAMPLES))
    return idle >= _LEAST_IDLE_SHARE * _SAMPLES
