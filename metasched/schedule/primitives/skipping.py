"""`skip_masked`, which leaves out the terms of a reduction that a mask makes its identity."""

from dataclasses import replace

from metasched.errors import ScheduleError
from metasched.ir.algebra import index
from metasched.ir.nodes import loads_in
from metasched.schedule.analysis.masks import idle_constraints
from metasched.schedule.body import refuse_form
from metasched.schedule.primitives.caching import checked_axis
from metasched.schedule.state import StageState, State


def skip_masked(state: State, stage: StageState, axis: int | None) -> State:
    """The masks become conditions of the reduction, from which lowering takes loop bounds."""
    body = stage.body
    refuse_form(body)
    if body.combiner is None:
        raise ScheduleError("it is not a reduction")
    constraints = idle_constraints(state, stage)
    if axis is not None:
        along = checked_axis(stage, axis).variable
        constraints = tuple(each for each in constraints if along in each.variables)
    if not constraints:
        raise ScheduleError("no comparison of indices makes any more of its terms the identity")
    lengths = [load.source for load in loads_in(constraints)]
    skipping = replace(
        body,
        conditions=(*body.conditions, *map(index.nonnegative, constraints)),
        read_order=tuple(dict.fromkeys((*body.read_order, *lengths))),
    )
    return state.changed(stage._replace(body=skipping))
