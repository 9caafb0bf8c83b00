"""Finding the stages that can be computed row by row, inside the loops of one result."""

from fractions import Fraction
from typing import NamedTuple

from metasched.rules.pipelines.stencils import Stencil, image_of, stencil_of
from metasched.rules.view import is_unscheduled
from metasched.schedule.analysis.work import step_cost
from metasched.schedule.state import StageState, State
from metasched.workload import Workload

# Each change to a group analyses all of it again.
_MOST_MEMBERS = 64


class Member(NamedTuple):
    """It has `rate` rows for each of the result's, and `stencils` say how each consumer reads it.

    To start a strip, it computes as much more as `overlap` of the result's rows need. It runs
    `lead` of those rows ahead of the result.
    """

    rate: Fraction
    overlap: Fraction
    lead: Fraction
    stencils: dict[int, Stencil]


def pipeline_of(state: State, result: StageState, workload: Workload) -> dict[int, Member]:
    """By their ids, consumers first. The result itself is the first, if it is an image at all."""
    if result.site or not _is_free(state, result) or not image_of(result.body, workload):
        return {}
    members = {result.id: Member(Fraction(1), Fraction(0), Fraction(0), {})}
    reached = set(state.producers(result))
    for id in reversed(state.order):
        if not reached or len(members) == _MOST_MEMBERS:
            break
        if id in reached:
            reached.remove(id)
            if member := _joined(state, state.stages[id], members, workload):
                members[id] = member
                reached.update(state.producers(state.stages[id]))
    return members


def has_stencil(state: State, members: dict[int, Member]) -> bool:
    """Whether a stage is read at several places, so that inlining all would repeat its work."""
    computing: set[int] = set()
    for id, member in reversed(members.items()):
        stage = state.stages[id]
        if _has_arithmetic(stage) or computing.intersection(state.producers(stage)):
            computing.add(id)
            if not all(stencil.is_pointwise for stencil in member.stencils.values()):
                return True
    return False


def _has_arithmetic(stage: StageState) -> bool:
    """Padding has none, but for the one `where`."""
    return stage.body.combiner is not None or step_cost(stage.body) > 1 or len(stage.body.loads) > 1


def _is_free(state: State, stage: StageState) -> bool:
    is_constant = stage.body.outputs[0].constant
    return is_unscheduled(stage) and stage.id not in state.attached and not is_constant


def _joined(
    state: State, stage: StageState, members: dict[int, Member], workload: Workload
) -> Member | None:
    if stage.is_output or stage.site or stage.scope != "global" or not _is_free(state, stage):
        return None
    stencils = {}
    for id in state.consumers(stage):
        stencil = stencil_of(state.stages[id].body, stage.body, workload) if id in members else None
        if stencil is None:
            return None
        stencils[id] = stencil
    rates = {members[id].rate * stencil.rate for id, stencil in stencils.items()}
    if len(rates) != 1:
        return None
    (rate,) = rates
    overlap = max(members[id].overlap + (each.taps - 1) / rate for id, each in stencils.items())
    lead = max(members[id].lead + each.lead / rate for id, each in stencils.items())
    return Member(rate, overlap, lead, stencils)
