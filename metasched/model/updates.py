"""Letting a model's outputs overwrite its inputs, where the caller will give both one memory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from metasched.errors import WorkloadError
from metasched.ir.bounds.safety import obligations
from metasched.model.model import Model, parts_of
from metasched.runtime.engine.layer import Layer
from metasched.workload import Workload


def with_updates(model: Model, wanted: Mapping[int, int]) -> tuple[Model, dict[int, int]]:
    """`wanted` gives an input for some outputs, by position. Gives those for which it is safe.

    A run that fails a bounds check must leave its inputs whole, so such a model updates nothing.
    """
    if not wanted or any(
        obligations(x, each.dims) for each in model.workloads for x in each.definitions
    ):
        return model, {}
    parts, updates = parts_of(model), {}
    layers, types = list(parts.layers), list(parts.inputs.values())
    for output, old in wanted.items():
        new = len(types) + output
        step = next((n for n, layer in enumerate(layers) if new in layer.outputs), None)
        if step is None or parts.outputs[output][1] != types[old]:
            continue
        if not any(_reads(layer, old) for layer in layers[step + 1 :]) and (
            layer := _updating(layers[step], old, new)
        ):
            layers[step], updates[output] = layer, old
    searched = [*parts.searched, *(layer.workload for layer in layers)]
    used = {layer.workload.key for layer in layers}
    searched = [each for each in searched if each.without_winograd.key in used]
    return Model(model.name, parts._replace(layers=layers, searched=searched)), updates


def _reads(layer: Layer, buffer: int) -> Sequence[int]:
    """The places among its inputs."""
    return [n for n, each in enumerate(layer.inputs) if isinstance(each, int) and each == buffer]


def _updating(layer: Layer, old: int, new: int) -> Layer | None:
    """Its workload must declare the update, so that every schedule reads before it writes."""
    places, workload = _reads(layer, old), layer.workload
    if len(places) != 1:
        return None if places else layer
    update = {workload.outputs[list(layer.outputs).index(new)]: workload.inputs[places[0]]}
    try:
        in_place = {**workload.in_place, **update}
        declared = Workload(workload.inputs, workload.outputs, workload.name, in_place=in_place)
    except WorkloadError:
        return None
    return replace(layer, workload=declared)
