"""`Model`: the layers into which a graph has been cut. Importing this loads no builder."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from metasched.errors import ArgumentError
from metasched.model.source import Source
from metasched.runtime.engine.layer import Condition, Layer, State, TensorType, state_names
from metasched.runtime.engine.signature import Signature
from metasched.runtime.engine.weights import moved_to_disk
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
    """What the loaders give. `workloads` says how many layers each distinct workload serves."""

    _source: Source | None = None
    _conditions: Sequence[Condition] = ()
    _states: Sequence[State] = ()
    _flags: Sequence[str] = ()

    def __init__(self, name: str, parts: Parts, source: Source | None = None) -> None:
        """Layers with one key get one workload."""
        self.name, self._source = name, source
        self.inputs, self.outputs = dict(parts.inputs), list(parts.outputs)
        self._conditions, self._states, self._flags = parts.conditions, parts.states, parts.flags
        by_key: dict[str, Workload] = {}
        for each in parts.searched:
            by_key.setdefault(each.without_winograd.key, each)
        self._searched = {each.without_winograd: each for each in by_key.values()}
        self._layers = _with_weights_on_disk(
            [replace(x, workload=by_key[x.workload.key].without_winograd) for x in parts.layers]
        )
        self.workloads: Mapping[Workload, int] = Counter(x.workload for x in self._layers)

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
        raise ArgumentError(
            f"{function} takes what load_onnx or load_torch gives, not {type(model).__name__}"
        )
    return model


def _with_weights_on_disk(layers: Sequence[Layer]) -> list[Layer]:
    moved = moved_to_disk([each for layer in layers for each in layer.weights])
    return [
        replace(layer, inputs=[moved.get(id(each), each) for each in layer.inputs])
        for layer in layers
    ]
