"""`atomic`, which lets a GPU's threads update one element of a scatter at the same time."""

from dataclasses import replace

from metasched.errors import ScheduleError, unknown_choice
from metasched.schedule.body import Body
from metasched.schedule.forms.scatter import scatter_of
from metasched.schedule.gpu.scatters import atomic_operations
from metasched.schedule.state import StageState, State
from metasched.workload import Workload

SCOPES = ("global", "shared")


def atomic(state: State, stage: StageState, scope: str, workload: Workload) -> State:
    if scope not in SCOPES:
        raise ScheduleError(unknown_choice("scope", scope, SCOPES))
    if cause := why_not_atomic(stage.body, scope, workload):
        raise ScheduleError(cause)
    form = scatter_of(stage.body)
    assert form
    body = replace(stage.body, form=replace(form, atomic=scope))
    return state.changed(stage._replace(body=body))


def why_not_atomic(body: Body, scope: str, workload: Workload) -> str | None:
    if not (form := scatter_of(body)):
        return "it is no scatter"
    assert body.combiner
    if form.replaces:
        return None if scope == "global" else "without a reducer, the scope must be 'global'"
    if not atomic_operations(body.combiner):
        return (
            "a GPU has atomics only for sums of float32 and float64, and for sum, min, max, "
            "&, | and ^ of integers of 32 and 64 bits"
        )
    if any(total.dtype.is_float for total in body.combiner.left) and not workload.float_atomics:
        return (
            "floats would be added in another order in each call; "
            "ms.Workload(..., float_atomics=True) allows that"
        )
    return None
