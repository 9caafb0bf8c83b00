"""`Model`: a graph, cut into workloads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from metasched.errors import ArgumentError, ModelError
from metasched.model.builder.operations import copy
from metasched.model.graph.assumptions import Assumptions
from metasched.model.graph.buffers import Buffer, Kind, TensorView
from metasched.model.graph.fusion import fuse
from metasched.model.graph.layers import Fused, sizes_of_dims, workload_of
from metasched.model.graph.precision import keep_float32
from metasched.model.graph.siblings import join_siblings
from metasched.model.source import Source
from metasched.model.stored_states import Feedback, stored_ends, with_starts
from metasched.runtime.engine.layer import Condition, Layer, State, TensorType, state_names
from metasched.runtime.engine.signature import Signature
from metasched.runtime.engine.weights import moved_to_disk
from metasched.schedule.winograd.pattern import gains_from_winograd
from metasched.workload import Workload


class Parts(NamedTuple):
    """What a model is made of. `searched` has the layers' workloads, each with its consent."""

    inputs: Mapping[str, TensorType]
    outputs: Sequence[tuple[str, TensorType]]
    layers: Sequence[Layer]
    searched: Sequence[Workload]
    conditions: Sequence[Condition]
    states: Sequence[State]
    flags: Sequence[str]


class Model:
    """What `load_onnx` gives. `workloads` says how many layers each distinct workload serves."""

    workloads: Mapping[Workload, int]
    _source: Source | None = None
    _conditions: Sequence[Condition] = ()
    _states: Sequence[State] = ()
    _flags: Sequence[str] = ()

    def __init__(
        self,
        name: str,
        inputs: Mapping[str, TensorView],
        outputs: Sequence[tuple[str, TensorView]],
        assumptions: Assumptions | None = None,
        feedback: Mapping[str, Feedback] | None = None,
        *,
        winograd: bool = True,
        source: Source | None = None,
        rounds_each_step: bool = False,
    ) -> None:
        self.name, self._source = name, source
        assumptions = assumptions or Assumptions()
        self._conditions = assumptions.conditions
        self.inputs = {name: TensorType(x.shape, x.dtype) for name, x in inputs.items()}
        self.outputs, written, extended, states = stored_ends(inputs, outputs, feedback or {})
        self._states = with_starts(states, self.inputs, self.outputs)
        results = _results(written, rounds_each_step=rounds_each_step)
        ends = [*(value.buffer for value in inputs.values()), *results]
        numbers = {buffer: number for number, buffer in enumerate(ends)}
        numbers |= {whole: numbers[start] for whole, start in extended.items()}
        searched: dict[str, Workload] = {}
        self._layers: list[Layer] = []
        for fused in _fused([each for each in results if each.size]):
            with assumptions.collecting():
                workload, read = _checked_workload(fused)
            given = [numbers[each] if each.array is None else each.array for each in read]
            stored = [
                numbers.setdefault(each, len(numbers) - len(extended)) for each in fused.stored
            ]
            if workload.key not in searched:
                searched[workload.key] = with_consent(workload) if winograd else workload
            plain = searched[workload.key].without_winograd
            dims = sizes_of_dims(workload)
            self._layers.append(Layer(_name_of(fused), plain, given, stored, dims, fused.nodes))
        self._take_layers(self._layers, searched.values())

    @classmethod
    def _of(cls, name: str, parts: Parts) -> Model:
        model = object.__new__(cls)
        model.name, model.inputs, model.outputs = name, dict(parts.inputs), list(parts.outputs)
        model._conditions, model._states, model._flags = parts.conditions, parts.states, parts.flags
        model._take_layers(parts.layers, parts.searched)
        return model

    def _take_layers(self, layers: Sequence[Layer], searched: Iterable[Workload]) -> None:
        """Layers with one key get one workload."""
        by_key: dict[str, Workload] = {}
        for each in searched:
            by_key.setdefault(each.without_winograd.key, each)
        self._searched = {each.without_winograd: each for each in by_key.values()}
        self._layers = _with_weights_on_disk(
            [replace(x, workload=by_key[x.workload.key].without_winograd) for x in layers]
        )
        self.workloads = Counter(x.workload for x in self._layers)

    @property
    def state(self) -> dict[str, str]:
        """For each input that is state, the output that feeds it."""
        return state_names(self._states, self.inputs, self.outputs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle brings all the weights into memory."""
        self.__dict__.update(state)
        self._layers = _with_weights_on_disk(self._layers)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {x.dtype}{list(x.shape)}" for name, x in self.inputs.items())
        counts = f"{len(self._layers)} layers, {len(self.workloads)} workloads"
        return f"<Model {self.name}({inputs}), {counts}>"


def layers_of(model: Model) -> Sequence[Layer]:
    return model._layers


def parts_of(model: Model) -> Parts:
    searched, needs = list(model._searched.values()), model._conditions
    ends = model.inputs, model.outputs
    return Parts(*ends, model._layers, searched, needs, model._states, model._flags)


def model_of(name: str, parts: Parts) -> Model:
    return Model._of(name, parts)


def conditions_of(model: Model) -> Sequence[Condition]:
    return model._conditions


def signature_for(model: Model) -> Signature:
    inner = [size for layer in model._layers for size in (*layer.dims, layer.when)]
    ends = model.inputs, model.outputs
    return Signature(model.name, *ends, model._conditions, inner, model._states, model._flags)


def source_of(model: Model) -> Source | None:
    """Only a model that once had other layers keeps it."""
    return model._source


def without_source(model: Model) -> Model:
    bare = object.__new__(Model)
    bare.__dict__.update(model.__dict__, _source=None)
    return bare


def workloads_behind(outputs: Sequence[TensorView], *, rounds_each_step: bool) -> list[Workload]:
    """Those of the layers that a model with these outputs would have."""
    results = [each for each in _results(outputs, rounds_each_step=rounds_each_step) if each.size]
    return [_checked_workload(fused)[0] for fused in fuse(results)]


def searched_as(model: Model) -> Mapping[Workload, Workload]:
    """For each of the model's workloads, the one that is tuned and compiled in its place.

    That one has the model's consent to Winograd, and so may have another key. The model's own
    workloads keep the keys that they have in every release.
    """
    return model._searched


def searched_workloads(model: Model) -> Mapping[Workload, int]:
    """Like `model.workloads`."""
    return {searched_as(model)[each]: layers for each, layers in model.workloads.items()}


def searched_nodes(model: Model) -> Mapping[Workload, list[Sequence[str]]]:
    """For each of `searched_workloads`, the graph's nodes behind each of its layers."""
    nodes: dict[Workload, list[Sequence[str]]] = {}
    for layer in layers_of(model):
        nodes.setdefault(searched_as(model)[layer.workload], []).append(layer.nodes)
    return nodes


def checked_model(model: object, function: str) -> Model:
    if not isinstance(model, Model):
        raise ArgumentError(f"{function} takes what load_onnx gives, not {type(model).__name__}")
    return model


def with_consent(workload: Workload) -> Workload:
    """A layer that has no use for it stays as it is."""
    if not gains_from_winograd(workload):
        return workload
    return Workload(workload.inputs, workload.outputs, workload.name, winograd=True)


def _fused(results: Sequence[Buffer]) -> list[Fused]:
    layers = fuse(results)
    return fuse(results) if join_siblings(layers, results) else layers


def _checked_workload(fused: Fused) -> tuple[Workload, list[Buffer]]:
    try:
        return workload_of(fused)
    except (IndexError, ValueError) as error:  # Its operands' shapes do not fit.
        raise ModelError(f"layer {_name_of(fused)!r} cannot be taken: {error}") from None


def _with_weights_on_disk(layers: Sequence[Layer]) -> list[Layer]:
    moved = moved_to_disk([each for layer in layers for each in layer.weights])
    return [
        replace(layer, inputs=[moved.get(id(each), each) for each in layer.inputs])
        for layer in layers
    ]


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
