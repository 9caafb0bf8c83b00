"""A model without its weights, which is all that a service gets, and a stand-in made from that."""

import json
import math
from collections.abc import Iterator, Sequence

import numpy as np

from metasched.ir.nodes import Const
from metasched.ir.open_sizes import typical_of
from metasched.ir.sizes import tensor_shape
from metasched.ir.tensor import Tensor
from metasched.messages.base import checked
from metasched.messages.models import Outline
from metasched.model.model import Model, Parts, layers_of, searched_workloads
from metasched.model.shares import estimated_seconds
from metasched.record import LEAST_LATENCY
from metasched.runtime.arrays import Array
from metasched.runtime.engine.layer import Layer, TensorType
from metasched.runtime.engine.weights import kept_on_disk
from metasched.runtime.memory import bytes_of, require_room
from metasched.target.target import Target
from metasched.workload import Workload, typical_dims

_DRAWN_AT_MOST = 1 << 16
# Small weights would let the results fade into denormal numbers, which are slow.
_DEVIATION = 0.25
_NARROW_INTEGERS = (0, 64)


def outline_of(model: Model, target: Target) -> Outline:
    """The estimates are for the target. The layers are those that run at the typical sizes."""
    searched = searched_workloads(model)
    places = {workload: place for place, workload in enumerate(model.workloads)}
    workloads = [
        {
            "workload": json.loads(workload.to_json()),
            "layers": layers,
            "estimate": max(estimated_seconds(workload, target), LEAST_LATENCY),
        }
        for workload, layers in searched.items()
    ]
    layers = [
        {
            "workload": places[layer.workload],
            "inputs": [each if isinstance(each, int) else None for each in layer.inputs],
            "outputs": list(layer.outputs),
        }
        for layer in layers_of(model)
        if typical_of(layer.when)
    ]
    return checked(Outline, name=model.name[:200] or "model", workloads=workloads, layers=layers)


def stand_in(outline: Outline, workloads: Sequence[Workload]) -> Model:
    """It moves as much data as the model, with made-up weights. Raises `MemoryError`.

    Nothing in the outline is trusted: a layer reads only what an earlier one has written in full,
    or else an input of its own.
    """
    ordered = [workloads[layer.workload] for layer in outline.layers]
    require_room(2 * sum(bytes_of(x, x.inputs + x.outputs, typical_dims(x)) for x in ordered))
    wiring = _Wiring()
    for layer, workload in zip(outline.layers, ordered, strict=True):
        wiring.add(workload, layer.inputs, layer.outputs)
    return Model(outline.name, wiring.parts())


class _Wiring:
    """Its buffers are numbered as they come, until it is known which are the model's ends."""

    def __init__(self) -> None:
        self._types: list[TensorType] = []
        self._bytes: list[int] = []
        self._inputs: list[int] = []
        self._by_number: dict[int, int] = {}
        self._steps: list[tuple[Workload, list[int | None], list[int]]] = []

    def add(self, workload: Workload, inputs: Sequence[int | None], outputs: Sequence[int]) -> None:
        read = [
            None if number is None or tensor.constant else self._source(workload, tensor, number)
            for tensor, number in zip(workload.inputs, inputs, strict=True)
        ]
        written = [self._new(workload, tensor) for tensor in workload.outputs]
        self._by_number |= dict(zip(outputs, written, strict=True))
        self._steps.append((workload, read, written))

    def parts(self) -> Parts:
        read = {buffer for _, buffers, _ in self._steps for buffer in buffers}
        outputs = [buffer for buffer in range(len(self._types)) if buffer not in read]
        ends_first = dict.fromkeys([*self._inputs, *outputs, *range(len(self._types))])
        numbers = {buffer: number for number, buffer in enumerate(ends_first)}
        weights = kept_on_disk(self._weights())
        layers = [
            Layer(
                workload.name,
                workload.without_winograd,
                [weights[step, n] if x is None else numbers[x] for n, x in enumerate(inputs)],
                [numbers[buffer] for buffer in written],
                list(workload.typical.values()),
            )
            for step, (workload, inputs, written) in enumerate(self._steps)
        ]
        inputs = {f"input{buffer}": self._types[buffer] for buffer in self._inputs}
        results = [(f"output{buffer}", self._types[buffer]) for buffer in outputs]
        return Parts(inputs, results, layers, [step[0] for step in self._steps], (), (), ())

    def _source(self, workload: Workload, tensor: Tensor, number: int) -> int:
        buffer = self._by_number.get(number)
        needed = bytes_of(workload, [tensor], typical_dims(workload))
        if buffer is None or self._bytes[buffer] < needed:
            buffer = self._by_number[number] = self._new(workload, tensor)
            self._inputs.append(buffer)
        return buffer

    def _new(self, workload: Workload, tensor: Tensor) -> int:
        shape = tensor_shape(workload, tensor, typical_dims(workload))
        self._types.append(TensorType(tuple(shape), tensor.dtype))
        self._bytes.append(math.prod(shape) * tensor.dtype.itemsize)
        return len(self._types) - 1

    def _weights(self) -> Iterator[tuple[tuple[int, int], Array]]:
        rng = np.random.default_rng(0)
        for step, (workload, inputs, _) in enumerate(self._steps):
            for position, (tensor, buffer) in enumerate(zip(workload.inputs, inputs, strict=True)):
                if buffer is None:
                    yield (step, position), _made_up(workload, tensor, rng)


def _made_up(workload: Workload, tensor: Tensor, rng: np.random.Generator) -> Array:
    """Each is different, since a model keeps equal weights only once."""
    shape, dtype = tensor_shape(workload, tensor, typical_dims(workload)), tensor.dtype
    count = min(math.prod(shape), _DRAWN_AT_MOST)
    stated = [each.value for each in tensor.values or () if isinstance(each, Const)]
    if len(stated) == 2:
        drawn = rng.uniform(stated[0], stated[1], count)
    elif dtype.is_float:
        drawn = rng.normal(0, _DEVIATION, count)
    else:  # A wide integer is likely an index, and 0 the likeliest to be valid.
        drawn = rng.uniform(*_NARROW_INTEGERS, count) * (dtype.itemsize < 4)
    return np.resize(drawn.astype(dtype.numpy), shape)
