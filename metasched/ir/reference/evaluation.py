"""A whole workload, stage by stage."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from metasched.errors import ArgumentError
from metasched.ir.reference.exact import Exact
from metasched.ir.reference.kinds import evaluate_stage
from metasched.ir.reference.operations import Array
from metasched.ir.reference.points import Scope
from metasched.ir.reference.recurrence import run_steps
from metasched.ir.reference.semantics import Interval, Semantics
from metasched.ir.reference.stage import Box
from metasched.ir.sizes import solve_dims, tensor_shape
from metasched.ir.stage_graph import StageGraph
from metasched.ir.tensor import Definition, Tensor


def evaluate_workload(
    workload: StageGraph, arrays: Sequence[object], dims: Mapping[str, int] | None = None
) -> tuple[Array, ...]:
    """The workload's outputs for these inputs."""
    inputs, sizes = checked_arguments(workload, arrays, dims)
    results = run_stages(workload, inputs, sizes, Exact(), workload.outputs).tensors
    return tuple(results[tensor][0] for tensor in workload.outputs)


def checked_arguments(
    workload: StageGraph,
    arrays: Sequence[object],
    dims: Mapping[str, int] | None,
    defaults: Mapping[str, int] | None = None,
) -> tuple[list[Array], dict[str, int]]:
    """The inputs as NumPy arrays of their declared types, and the value of every dim."""
    names = [workload.names[tensor] for tensor in workload.inputs]
    if len(arrays) != len(names):
        raise ArgumentError(
            f"{workload.name!r} takes {len(names)} inputs ({', '.join(names)}), not {len(arrays)}"
        )
    inputs = list(map(_as_array, arrays, workload.inputs, names))
    return inputs, solve_dims(workload, [array.shape for array in inputs], dims, defaults)


def tensors_read(workload: StageGraph, definition: Definition) -> set[Tensor]:
    """A recurrence counts as one stage with all those of its step."""
    inside = workload.steps.get(definition, ())
    read = {x for stage in (*inside, definition) for root in stage.roots for x in root.reads}
    return read.difference(*(stage.outputs for stage in inside))


def with_sources(workload: StageGraph, tensors: Collection[Tensor]) -> set[Tensor]:
    """The tensors, and all from which they are computed."""
    found = set(tensors)
    for definition in reversed(workload.definitions):
        if any(found.intersection(x.outputs) for x in workload.steps.get(definition, ())):
            found.update(definition.outputs)
        if not found.isdisjoint(definition.outputs):
            found |= tensors_read(workload, definition)
    return found


def run_stages(
    workload: StageGraph,
    inputs: Sequence[Array | Interval | None],
    dims: Mapping[str, int],
    semantics: Semantics,
    wanted: Collection[Tensor],
    boxes: Mapping[Definition, Box] | None = None,
) -> Scope:
    """The wanted tensors, whole or in the `boxes` of a `Slice`.

    Each of the others is dropped after its last reader. An input on which none of the wanted
    depends may be None.
    """
    given = zip(workload.inputs, inputs, strict=True)
    tensors: dict[Tensor, Interval] = {
        tensor: x if isinstance(x, tuple) else (x,) for tensor, x in given if x is not None
    }
    needed = with_sources(workload, wanted)
    stages = [each for each in workload.definitions if not needed.isdisjoint(each.outputs)]
    in_steps = {stage for inside in workload.steps.values() for stage in inside}
    stages = [each for each in stages if each not in in_steps]
    readers = Counter(t for stage in stages for t in tensors_read(workload, stage))
    readers.update(wanted)
    origins: dict[Tensor, tuple[int, ...]] = {}
    boxes = boxes or {
        each: tuple(map(range, tensor_shape(workload, each.outputs[0], dims)))
        for stage in stages
        for each in (*workload.steps.get(stage, ()), stage)
    }
    for definition in stages:
        box = boxes[definition]
        origins |= dict.fromkeys(definition.outputs, tuple(side.start for side in box))
        scope = Scope(semantics, dims, tensors, origins)
        with np.errstate(all="ignore"):
            if definition in workload.steps:
                kept = run_steps(workload, definition, scope, wanted, boxes)
                tensors |= kept.tensors
                origins |= kept.origins
            else:
                results = evaluate_stage(workload, scope, definition, box)
                tensors.update(zip(definition.outputs, results, strict=True))
        readers.subtract(read := tensors_read(workload, definition))
        for tensor in (*read, *definition.outputs):
            if not readers[tensor]:
                tensors.pop(tensor, None)
    return Scope(semantics, dims, {tensor: tensors[tensor] for tensor in wanted}, origins)


def _as_array(given: object, tensor: Tensor, name: str) -> Array:
    dtype = tensor.dtype
    try:
        if isinstance(given, int | float) and not isinstance(given, np.generic):
            holds = dtype.is_float or (isinstance(given, int) and dtype.convert(given) == given)
            array = np.asarray(dtype.convert(given), dtype.numpy) if holds else np.asarray(given)
        elif hasattr(given, "__dlpack__") and not isinstance(given, np.ndarray):
            array = np.from_dlpack(given)
        else:
            array = np.asarray(given)
    except (ValueError, TypeError, BufferError, RuntimeError, OverflowError) as error:
        raise ArgumentError(f"argument {name!r} cannot be read as an array: {error}") from None
    if array.dtype.name != dtype:
        raise ArgumentError(
            f"argument {name!r} has dtype {array.dtype.name}, but must have dtype {dtype}; "
            "convert it with .astype"
        )
    return np.asarray(array, dtype.numpy, order="C")
