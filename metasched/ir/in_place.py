"""Which outputs may update an input in place."""

from collections.abc import Mapping, Sequence

from metasched.errors import WorkloadError
from metasched.ir.tensor import Definition, Reduction, Tensor, normalize


def checked_updates(
    given: object,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    stages: Sequence[Definition],
    names: Mapping[object, str],
) -> dict[Tensor, Tensor]:
    """From each such output to its input, in the order of the outputs."""
    if not isinstance(given, Mapping):
        raise WorkloadError(f"in_place must be a dict {{output: input}}, not {given!r:.80}")
    for output, updated in given.items():
        for tensor, listed, role in ((output, outputs, "outputs"), (updated, inputs, "inputs")):
            if not isinstance(tensor, Tensor) or tensor not in listed:
                raise WorkloadError(
                    f"in_place maps outputs to inputs, and {tensor!r:.80} is not among the "
                    f"workload's {role}"
                )
    updates = {output: given[output] for output in outputs if output in given}
    for output, updated in updates.items():
        first = next(other for other in updates if updates[other] is updated)
        taken = None if first is output else f"{names[first]!r} updates it already"
        cause = taken or _mismatch(output, updated) or _forced_copy(output, updated, stages, names)
        if cause:
            raise WorkloadError(
                f"output {names[output]!r} cannot update {names[updated]!r} in place: {cause}"
            )
    return updates


def _mismatch(output: Tensor, updated: Tensor) -> str | None:
    if updated.constant:
        return "that input is constant"
    if output.dtype is not updated.dtype:
        return f"it is {output.dtype}, and the input is {updated.dtype}; convert it with .astype"
    if list(map(normalize, output.extents)) != list(map(normalize, updated.extents)):
        return f"its shape is {output.shape}, and the input's is {updated.shape}"
    return None


def _forced_copy(
    output: Tensor, updated: Tensor, stages: Sequence[Definition], names: Mapping[object, str]
) -> str | None:
    """Why a scatter would cost the whole array. Any other stage does, and so may take a copy."""
    writer = output.definition
    if not (writer and isinstance(writer.value, Reduction) and (scatter := writer.value.scatter)):
        return None
    if not scatter.initial or updated not in scatter.initial[writer.outputs.index(output)].reads:
        return "it is a scatter, and its target must be that input itself"
    of_updates = (*writer.value.values, *writer.value.conditions, *scatter.indices)
    if any(updated in root.reads for root in of_updates):
        return (
            "its updates read that input, which earlier updates may have overwritten; "
            "gather what they need in a stage of its own, with ms.compute"
        )
    later = set(writer.outputs)
    for stage in stages:
        reads = {tensor for root in stage.roots for tensor in root.reads}
        if not later.isdisjoint(reads):
            later.update(stage.outputs)
            if updated in reads:
                return (
                    f"stage {names[stage]!r} needs both the old contents and the new; "
                    "gather the old ones that it needs in a stage of its own, with ms.compute"
                )
    return None
