"""`scatter`, which sends each term of a reduction straight to the one point where it counts."""

from dataclasses import replace
from functools import lru_cache

from metasched.errors import ScheduleError
from metasched.ir.algebra.equalities import given_values, solutions, solved, unmasked
from metasched.ir.algebra.simplify import rewrite, substitute_all
from metasched.schedule.body import Body, refuse_form
from metasched.schedule.forms.scatter import ScatterForm
from metasched.schedule.state import StageState, State


def scatter(state: State, stage: StageState) -> State:
    refuse_form(stage.body)
    if (body := as_scatter(stage.body)) is None:
        raise ScheduleError(
            "it is not a reduction whose terms count only where an index equals one of its axes, "
            "as with where=(X[k] == b)"
        )
    for id in state.attached.get(stage.id, ()):
        raise ScheduleError(f"stage {state.stages[id].name!r} is computed inside the stage's loops")
    return state.changed(stage.with_fresh_loops(body))


@lru_cache(maxsize=1024)
def as_scatter(body: Body) -> Body | None:
    if body.combiner is None or body.form:
        return None
    masks, terms = unmasked(body.terms, [each.value for each in body.combiner.identity])
    conditions = [*body.conditions, *masks]
    # The length of the reduction is needed before any index is known.
    lengths = {variable for axis in body.reduce for variable in axis.extent.variables}
    extents = {axis.variable: axis.extent for axis in body.spatial if axis.variable not in lengths}
    found = solutions(conditions, extents, [axis.variable for axis in body.reduce])
    if not found:
        return None
    indices, conditions = solved(conditions, found)
    form = ScatterForm(tuple(indices), tuple(indices.values()))
    return replace(
        body,
        terms=tuple(substitute_all(rewrite(terms, lambda node: node), indices)),
        conditions=tuple(given_values(conditions, indices, extents)),
        form=form,
    )
