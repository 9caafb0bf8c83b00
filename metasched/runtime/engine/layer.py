"""What an engine knows of a model: its layers, and the types of its inputs and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from metasched.ir.open_sizes import Size
from metasched.runtime.arrays import Array
from metasched.workload import Workload


class TensorType(NamedTuple):
    shape: tuple[Size, ...]
    dtype: str


class Condition(NamedTuple):
    """What the graph needs of its open sizes: `room` must not be negative.

    `reason` says so in words, and names the node that needs it.
    """

    room: Size
    reason: str


@dataclass(frozen=True, slots=True)
class Layer:
    """Numbers name the model's buffers: its inputs, its outputs, then those between layers.

    An array among `inputs` is a constant, which may not be dense. `dims` gives each of the
    workload's dims, in their order, in terms of the model's.
    """

    name: str
    workload: Workload
    inputs: Sequence[int | Array]
    outputs: Sequence[int]
    dims: Sequence[Size] = ()
    nodes: Sequence[str] = ()
    """The names of the graph's nodes that it computes."""

    @property
    def weights(self) -> list[Array]:
        return [each for each in self.inputs if not isinstance(each, int)]
