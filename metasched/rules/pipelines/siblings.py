"""Which stages of a pipeline are better computed in one loop."""

from metasched.rules.pipelines.grouping import Member
from metasched.rules.pipelines.stencils import image_of, period_of
from metasched.schedule.body import Body
from metasched.schedule.primitives.joining import dependents
from metasched.schedule.state import StageState, State
from metasched.workload import Workload

# More would run out of registers for their addresses.
_MOST_OUTPUTS = 4
_LARGEST_BODY = 400


def siblings_of(
    state: State, host: int, members: dict[int, Member], workload: Workload
) -> list[int]:
    """Members that are computed alike for a consumer of the host, and independently of it."""
    own, joined = members[host], [state.stages[host]]
    for id, member in members.items():
        has_same_consumer = not own.stencils.keys().isdisjoint(member.stencils)
        if id == host or member.rate != own.rate or not has_same_consumer:
            continue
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
