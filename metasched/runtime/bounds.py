"""Adding the index and its position to the error of a failed bounds check.

Generated code reports only which check failed, so that a good call pays for nothing more. The
reference then finds the place, which is the same under every schedule and on every target.
"""

from collections.abc import Callable, Mapping

from metasched.errors import BoundsError
from metasched.ir.bounds.safety import Obligation, obligations
from metasched.ir.reference.evaluation import run_stages, with_sources
from metasched.ir.reference.exact import Exact
from metasched.ir.reference.faults import describe_fault, tensors_behind
from metasched.ir.sizes import tensor_shape
from metasched.runtime.arrays import Array, aligned_empty, as_dense
from metasched.workload import Workload

ReadInput = Callable[[int], Array | None]
"""From an input's slot to its array on the host, or to None if that is out of reach."""


def located(
    error: BoundsError, workload: Workload, dims: Mapping[str, int], read: ReadInput
) -> BoundsError:
    """The error with the place of its fault, or as it is if that cannot be found."""
    # Checks are known by their words, since an export's numbers are those of its own release.
    failed = (
        obligation
        for definition in workload.definitions
        for obligation in obligations(definition, workload.dims)
        if str(error).endswith(obligation.describe(workload.names))
    )
    for obligation in failed:
        try:
            if fault := find_fault(obligation, workload, dims, read):
                return BoundsError(f"{error}: {fault}")
        except MemoryError:
            break
        except BoundsError as met:
            # In a recurrence's steps the reference meets this very fault on its way. Or it may
            # round otherwise than the kernel, and so meet another.
            is_same_read = str(met).partition(" outside ")[0] in str(error)
            return met if is_same_read else error
    return error


def copying_inputs(
    workload: Workload, dims: Mapping[str, int], fill: Callable[[Array, int], object]
) -> ReadInput:
    """For inputs that are known by address. `fill` gets an empty array, and the input's slot."""

    def read(slot: int) -> Array:
        tensor = workload.inputs[slot]
        array = aligned_empty(tensor_shape(workload, tensor, dims), tensor.dtype.numpy)
        fill(array, slot)
        return array

    return read


def find_fault(
    obligation: Obligation, workload: Workload, dims: Mapping[str, int], read: ReadInput
) -> str | None:
    wanted = tensors_behind(obligation)
    needed = with_sources(workload, wanted)
    inputs: list[Array | None] = [None] * len(workload.inputs)
    for slot, tensor in enumerate(workload.inputs):
        if tensor in needed:
            if (array := read(slot)) is None:
                return None
            inputs[slot] = as_dense(array)
    scope = run_stages(workload, inputs, dims, Exact(), wanted)
    return describe_fault(obligation, scope, workload.names)
