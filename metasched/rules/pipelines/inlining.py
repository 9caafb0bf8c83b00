"""Which stages of a pipeline are better recomputed at each use than kept in a few rows.

The stage whose inlining saves most goes first, until none is left that saves anything.
"""

from contextlib import suppress
from functools import lru_cache

from metasched.errors import ScheduleError
from metasched.rules.pipelines.costs import stage_cost
from metasched.rules.pipelines.stencils import image_of
from metasched.schedule.body import Body
from metasched.schedule.primitives.inlining import inlined
from metasched.workload import Workload

_LARGEST_BODY = 800


@lru_cache(maxsize=256)
def inlining_plan(bodies: tuple[Body, ...], workload: Workload, wait: float) -> dict[Body, float]:
    """For each stage that can be inlined, the cost of doing so over that of storing it.

    The last body is the pipeline's result. The stages to inline come first, in the order for it.
    The result's loop costs at least its `wait` for memory, so work that fits into that is free.
    """
    current = {body: body for body in bodies}
    plan: dict[Body, float] = {}
    while True:
        trials = {
            original: _trial(original, current, workload, wait) for original in list(current)[:-1]
        }
        costs = {original: trial for original, trial in trials.items() if trial}
        best = min(
            costs, key=lambda original: costs[original][0] - costs[original][1], default=None
        )
        if best is None or costs[best][0] > costs[best][1]:
            return plan | {original: new / old for original, (new, old) in costs.items()}
        plan[best] = costs[best][0] / costs[best][1]
        producer = current.pop(best)
        for original in _readers(producer, current):
            current[original] = inlined(producer, current[original])


def _readers(producer: Body, current: dict[Body, Body]) -> list[Body]:
    return [
        original for original, body in current.items() if set(producer.outputs) & set(body.reads)
    ]


def _trial(
    original: Body, current: dict[Body, Body], workload: Workload, wait: float
) -> tuple[float, float] | None:
    """What the stage and its consumers cost if it is inlined, and if it is not."""
    producer = current[original]
    consumers = [current[each] for each in _readers(producer, current)]
    result = next(reversed(current)).outputs

    def cost(*bodies: Body) -> float:
        return sum(max(stage_cost(x, workload), wait * (x.outputs == result)) for x in bodies)

    if producer.combiner is None and consumers:
        with suppress(ScheduleError):
            merged = [inlined(producer, consumer) for consumer in consumers]
            if all(body.size <= _LARGEST_BODY and image_of(body, workload) for body in merged):
                return cost(*merged), cost(producer, *consumers)
    return None
