"""What an engine knows of a model: its layers, and the types of its inputs and outputs."""

from collections.abc import Iterable, Sequence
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


class State(NamedTuple):
    """An input that an output feeds, each by its position. `start` is its shape at first.

    The layers store both with their axes in `order`. Where `appends` is 1, they write only the
    output's new rows, which must lie right behind the input, and read on from one into the other.
    """

    input: int
    output: int
    order: tuple[int, ...]
    appends: Size
    start: tuple[Size, ...] = ()


def flag_dim(flag: str) -> str:
    """The name of the dim that holds this input's one element."""
    return f"value of {flag}"


def state_names(
    states: Iterable[State], inputs: Iterable[str], outputs: Sequence[tuple[str, TensorType]]
) -> dict[str, str]:
    names = list(inputs)
    return {names[each.input]: outputs[each.output][0] for each in states}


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
    when: Size = 1
    """It runs where this is 1, and not where it is 0, as in a branch that an `If` does not take."""

    @property
    def weights(self) -> list[Array]:
        return [each for each in self.inputs if not isinstance(each, int)]
