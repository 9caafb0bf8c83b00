"""Computing two stages of one shape in the same loops, where they share what both read.

for x in range(n):
  sum[x] = a[x] + a[x + 1]             for x in range(n):
for x in range(n):               ->      sum[x], step[x] = a[x] + a[x + 1], a[x] - a[x + 1]
  step[x] = a[x] - a[x + 1]
"""

from dataclasses import replace
from functools import lru_cache

from metasched.errors import ScheduleError
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import Node, Var
from metasched.schedule.body import Body
from metasched.schedule.primitives.inlining import MAX_BODY_NODES
from metasched.schedule.state import StageState, State


def compute_with(state: State, stage: StageState, host: StageState) -> State:
    if stage.id == host.id:
        raise ScheduleError("it needs another stage than itself")
    for each in (stage, host):
        if each.site or each.id in state.attached:
            raise ScheduleError(f"{each.name!r} shares loops with another; join stages first")
    if stage.is_output != host.is_output:
        raise ScheduleError(f"either both it and {host.name!r} must be outputs, or neither")
    body = joined(stage.body, host.body)
    early, late = sorted((stage, host), key=lambda each: state.order.index(each.id))
    waiting = dependents(state, early)
    if late.id in waiting:
        raise ScheduleError(f"{late.name!r} needs the results of {early.name!r}")
    # The two meet at the later one's place, and what needs the earlier one moves behind that.
    before = state.order[: state.order.index(late.id)]
    order = [id for id in before if id != early.id and id not in waiting]
    order += [host.id, *(id for id in before if id in waiting), *state.order[len(before) + 1 :]]
    return replace(state.changed(host._replace(body=body), without=stage), order=tuple(order))


def dependents(state: State, stage: StageState) -> set[int]:
    """The stages that need its results, directly or through others."""
    found, pending = set[int](), [stage.id]
    while pending:
        fresh = set(state.consumers(state.stages[pending.pop()])) - found
        found |= fresh
        pending += fresh
    return found


@lru_cache(maxsize=1024)
def joined(guest: Body, host: Body) -> Body:
    """The host's body, which then has the guest's outputs too."""
    if not (guest.is_elementwise and host.is_elementwise):
        raise ScheduleError("both stages must be elementwise")
    if guest.outputs[0].extents != host.outputs[0].extents:
        raise ScheduleError("both stages must have the same shape")
    if guest.outputs[0].constant != host.outputs[0].constant:
        raise ScheduleError("one reads only constants, and so is computed before any call")
    if guest.size + host.size > MAX_BODY_NODES:
        raise ScheduleError(f"a stage may grow to at most {MAX_BODY_NODES} operations")
    renamed: dict[Var, Node] = {
        theirs.variable: own.variable
        for theirs, own in zip(guest.spatial, host.spatial, strict=True)
    }
    return replace(
        host,
        outputs=host.outputs + guest.outputs,
        results=(*host.results, *substitute_all(guest.results, renamed)),
        read_order=tuple(dict.fromkeys(host.read_order + guest.read_order)),
    )
