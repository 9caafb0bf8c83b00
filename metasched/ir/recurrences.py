"""Which stages of a workload run inside each recurrence's loop, and whether they can."""

from collections.abc import Collection, Sequence

from metasched.errors import WorkloadError
from metasched.ir.nodes import loads_in
from metasched.ir.tensor import Definition, Previous, Recurrence, Tensor, normalize

Steps = dict[Definition, tuple[Definition, ...]]
"""For each recurrence, the stages between the state before a step and the state after it.

They come producers first, beginning with the `Previous`. Each has the step as its first axis.
"""


def steps_of(definitions: Sequence[Definition], outputs: Collection[Tensor]) -> Steps:
    # For each stage inside a loop, the `Previous` from which it follows.
    origins: dict[Definition | None, Definition] = {}
    steps: Steps = {}
    for stage in definitions:
        _check_step_axis(stage)
        read = {origins[x.definition] for x in stage.reads if x.definition in origins}
        match stage.value:
            case Previous():
                origins[stage] = stage
            case Recurrence(previous, initial):
                starts = {x.definition for root in initial for x in root.reads}
                if read - {previous} or not starts.isdisjoint(origins):
                    raise WorkloadError("a recurrence cannot be part of a step")
                _check_inside(stage, previous, origins)
                steps[stage] = tuple(x for x, of in origins.items() if x and of is previous)
            case _ if len(read) > 1:
                raise WorkloadError(f"stage {_label(stage)} reads the states of two recurrences")
            case _ if read:
                origins[stage] = read.pop()
                _check_inside(stage, origins[stage], origins)
            case _:
                pass
    inside = [stage for each in steps.values() for stage in each]
    leaves_loop = any(output.definition in origins for output in outputs)
    if leaves_loop or len(inside) != len(origins) or set(inside) != set(origins):
        raise WorkloadError("only its own recurrence can use the state before a step")
    return steps


def _label(stage: Definition) -> str:
    return repr(stage.name or "compute")


def _check_step_axis(stage: Definition) -> None:
    if stage.is_of_one_step:
        raise WorkloadError(
            f"stage {_label(stage)} belongs to one step of a recurrence; give it among the "
            "step's results, and use what ms.recurrence stacks"
        )


def _check_inside(
    stage: Definition, previous: Definition, origins: Collection[Definition | None]
) -> None:
    counts = [normalize(each.axes[0].stop) for each in (stage, previous) if each.axes]
    loads = [load for load in loads_in(stage.roots) if load.source.definition in origins]
    if counts != [counts[0]] * 2 or any(load.args[0] is not stage.axes[0] for load in loads):
        raise WorkloadError(
            f"stage {_label(stage)} is part of a step, so its first axis must count the steps, "
            "and it must read the step's other stages at that axis"
        )
