"""Cutting a graph into layers, each a workload."""

from collections.abc import Mapping, Sequence

from metasched.errors import ModelError
from metasched.model.builder.operations import copy
from metasched.model.graph.assumptions import Assumptions
from metasched.model.graph.buffers import Buffer, Kind, TensorView
from metasched.model.graph.fusion import fuse
from metasched.model.graph.layers import Fused, sizes_of_dims, workload_of
from metasched.model.graph.precision import keep_float32
from metasched.model.graph.siblings import join_siblings
from metasched.model.model import Model, Parts
from metasched.model.source import Source
from metasched.model.stored_states import Feedback, stored_ends, with_starts
from metasched.runtime.engine.layer import Layer, TensorType
from metasched.schedule.winograd.pattern import gains_from_winograd
from metasched.workload import Workload


def model_of_graph(
    name: str,
    inputs: Mapping[str, TensorView],
    outputs: Sequence[tuple[str, TensorView]],
    assumptions: Assumptions | None = None,
    feedback: Mapping[str, Feedback] | None = None,
    *,
    winograd: bool = True,
    source: Source | None = None,
    rounds_each_step: bool = False,
    as_released: bool = False,
) -> Model:
    assumptions = assumptions or Assumptions()
    conditions = assumptions.conditions
    input_types = {name: TensorType(x.shape, x.dtype) for name, x in inputs.items()}
    output_types, written, extended, states = stored_ends(inputs, outputs, feedback or {})
    states = with_starts(states, input_types, output_types)
    results = _results(written, rounds_each_step=rounds_each_step)
    ends = [*(value.buffer for value in inputs.values()), *results]
    numbers = {buffer: number for number, buffer in enumerate(ends)}
    numbers |= {whole: numbers[start] for whole, start in extended.items()}
    searched: dict[str, Workload] = {}
    layers: list[Layer] = []
    for fused in _fused([each for each in results if each.size], as_released):
        with assumptions.collecting():
            workload, read = _checked_workload(fused)
        given = [numbers[each] if each.array is None else each.array for each in read]
        stored = [numbers.setdefault(each, len(numbers) - len(extended)) for each in fused.stored]
        if workload.key not in searched:
            searched[workload.key] = with_consent(workload) if winograd else workload
        plain, dims = searched[workload.key].without_winograd, sizes_of_dims(workload)
        layers.append(Layer(_name_of(fused), plain, given, stored, dims, fused.nodes))
    parts = Parts(input_types, output_types, layers, [*searched.values()], conditions, states, ())
    return Model(name, parts, source)


def workloads_behind(outputs: Sequence[TensorView], *, rounds_each_step: bool) -> list[Workload]:
    """Those of the layers that a released model with these outputs would have."""
    results = [each for each in _results(outputs, rounds_each_step=rounds_each_step) if each.size]
    return [_checked_workload(fused)[0] for fused in fuse(results, as_released=True)]


def with_consent(workload: Workload) -> Workload:
    """A layer that has no use for it stays as it is."""
    if not gains_from_winograd(workload):
        return workload
    return Workload(workload.inputs, workload.outputs, workload.name, winograd=True)


def _fused(results: Sequence[Buffer], as_released: bool) -> list[Fused]:
    layers = fuse(results, as_released=as_released)
    return fuse(results, as_released=as_released) if join_siblings(layers, results) else layers


def _checked_workload(fused: Fused) -> tuple[Workload, list[Buffer]]:
    try:
        return workload_of(fused)
    except (IndexError, ValueError) as error:  # Its operands' shapes do not fit.
        raise ModelError(f"layer {_name_of(fused)!r} cannot be taken: {error}") from None


def _results(outputs: Sequence[TensorView], *, rounds_each_step: bool) -> list[Buffer]:
    """The outputs' buffers, with the graph behind them made ready for fusion."""
    if not rounds_each_step:
        keep_float32({value.buffer for value in outputs})
    return _own_buffers(outputs)


def _own_buffers(outputs: Sequence[TensorView]) -> list[Buffer]:
    """Each output is row-major, and shares its memory with nothing."""
    buffers: list[Buffer] = []
    for value in outputs:
        serves = value.buffer.operation and value.is_dense() and value.buffer not in buffers
        buffers.append(
            value.buffer if serves and not value.buffer.is_formula else copy(value).buffer
        )
        buffers[-1].is_formula = False
    return buffers


def _name_of(fused: Fused) -> str:
    """That of the node which does most of the work."""
    operations = [each.operation for each in fused.members if each.operation]
    return min(operations, key=lambda x: (not x.name, x.kind is Kind.POINTWISE)).name or "copy"
