"""A recurrence, one step after another."""

from collections.abc import Collection

import numpy as np

from metasched.ir.reference.kinds import evaluate_stage
from metasched.ir.reference.points import Scope
from metasched.ir.reference.semantics import Interval
from metasched.ir.reference.stage import Box
from metasched.ir.sizes import tensor_shape
from metasched.ir.stage_graph import StageGraph
from metasched.ir.tensor import Definition, Recurrence, Tensor


def run_steps(
    workload: StageGraph, loop: Definition, scope: Scope, wanted: Collection[Tensor]
) -> dict[Tensor, Interval]:
    """The loop's results for all steps, and those of its step's stages that are `wanted`."""
    assert isinstance(loop.value, Recurrence)
    previous, *inside = workload.steps[loop]
    tensors, origins = dict(scope.tensors), dict(scope.origins)
    own = Scope(scope.semantics, scope.dims, tensors, origins)

    def shape_of(tensor: Tensor) -> tuple[int, ...]:
        return tensor_shape(workload, tensor, scope.dims)

    def at_step(stage: Definition, step: int, like: Definition | None = None) -> list[Interval]:
        box: Box = (range(step, step + 1), *map(range, shape_of(stage.outputs[0])[1:]))
        return evaluate_stage(workload, own, like or stage, box)

    def keep(stage: Definition, step: int, results: list[Interval]) -> None:
        for tensor, result in zip(stage.outputs, results, strict=False):
            tensors[tensor], origins[tensor] = result, (step, *[0] * (tensor.ndim - 1))
            for end, plane in zip((result[0], result[-1]), stacked.get(tensor, ()), strict=False):
                plane[step] = end[0]

    kept = [x for stage in (previous, *inside) for x in stage.outputs if x in wanted]
    stacked = {
        tensor: [np.empty(shape_of(tensor), tensor.dtype.numpy) for _ in range(2)]
        for tensor in (*loop.outputs, *kept)
    }
    state: list[Interval] = []
    for step in range(shape_of(loop.outputs[0])[0]):
        keep(previous, step, state or at_step(previous, step, _starting(loop, loop.value)))
        for stage in inside:
            keep(stage, step, at_step(stage, step))
        state = at_step(loop, step)
        keep(loop, step, state)
    return {
        tensor: (low,) if low.tobytes() == high.tobytes() else (low, high)
        for tensor, (low, high) in stacked.items()
    }


def _starting(loop: Definition, recurrence: Recurrence) -> Definition:
    """A stage whose values are the state before the first step."""
    value = Recurrence(recurrence.previous, (), recurrence.initial)
    return Definition(loop.name, loop.axes, value, recurrence.previous.outputs)
