"""What an engine knows of a model: its layers, and the types of its inputs and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from metasched.runtime.arrays import Array
from metasched.workload import Workload


class TensorType(NamedTuple):
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True, slots=True)
class Layer:
    """Numbers name the model's buffers: its inputs, its outputs, then those between layers.

    An array among `inputs` is a constant, which may not be dense.
    """

    name: str
    workload: Workload
    inputs: Sequence[int | Array]
    outputs: Sequence[int]

    @property
    def weights(self) -> list[Array]:
        return [each for each in self.inputs if not isinstance(each, int)]
