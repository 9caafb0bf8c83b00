"""Which stages of a pipeline are better computed in one loop."""

from fractions import Fraction

from metasched.rules.pipelines.stencils import image_of, period_of
from metasched.schedule.body import Body
from metasched.schedule.primitives.joining import dependents
from metasched.schedule.state import StageState, State
from metasched.workload import Workload

# More would run out of registers for their addresses.
_MOST_OUTPUTS = 4
_LARGEST_BODY = 400


def siblings_of(
    state: State, host: int, rates: dict[int, Fraction], workload: Workload
) -> list[int]:
    """Stages that are computed alike for a consumer of the host, and independently of it.

    `rates` has the pipeline's members, each with its rows for one of the result's.
    """
    joined = [state.stages[host]]
    consumers = [state.stages[id] for id in state.consumers(joined[0])]
    others = {id for consumer in consumers for id in state.producers(consumer)} - {host}
    for id in [id for id in rates if id in others and rates[id] == rates[host]]:
        stage = state.stages[id]
        bodies = [each.body for each in (*joined, stage)]
        outputs, size = sum(len(x.outputs) for x in bodies), sum(x.size for x in bodies)
        fits = outputs <= _MOST_OUTPUTS and size <= _LARGEST_BODY
        is_alike = fits and _are_alike(bodies[0], stage.body, workload)
        if is_alike and all(_are_independent(state, stage, each) for each in joined):
            joined.append(stage)
    return [stage.id for stage in joined[1:]]


def _are_alike(a: Body, b: Body, workload: Workload) -> bool:
    """Whether the same loops and vectors suit both."""
    if a.combiner or b.combiner or a.outputs[0].extents != b.outputs[0].extents:
        return False
    image = image_of(a, workload)
    assert image
    same_periods = all(period_of(a, n) == period_of(b, n) for n in (image.rows, image.columns))
    return same_periods and a.itemsize == b.itemsize


def _are_independent(state: State, a: StageState, b: StageState) -> bool:
    return a.id not in dependents(state, b) and b.id not in dependents(state, a)
