"""A model whose kernels are chosen, and what runs it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from metasched.lazy import cached_property
from metasched.runtime.arrays import Array
from metasched.runtime.engine.blocks import Memory
from metasched.runtime.engine.layer import Condition, Layer, State, TensorType
from metasched.runtime.engine.signature import Signature, SizesOf
from metasched.runtime.kernel import Kernel
from metasched.target.target import Target
from metasched.workload import Workload

ResidentRun = Callable[[Sequence[int], tuple[int, ...], int], None]
"""It takes the addresses of the inputs and outputs, the dims, and a stream."""


@dataclass(frozen=True)
class Network:
    """The layers are in the order in which they run. Each kernel is for the `target`.

    If it `recurs`, later processes will compile it too, so its packed weights go into the cache.
    """

    name: str
    inputs: Mapping[str, TensorType]
    outputs: Sequence[tuple[str, TensorType]]
    layers: Sequence[Layer]
    kernels: Mapping[Workload, Kernel]
    target: Target
    conditions: Sequence[Condition] = ()
    recurs: bool = False
    states: Sequence[State] = ()
    flags: Sequence[str] = ()

    @property
    def ends(self) -> int:
        """How many buffers are the caller's: the inputs, then the outputs."""
        return len(self.inputs) + len(self.outputs)

    @cached_property
    def signature(self) -> Signature:
        inner = [size for layer in self.layers for size in (*layer.dims, layer.when)]
        return Signature(
            self.name, self.inputs, self.outputs, self.conditions, inner, self.states, self.flags
        )

    @property
    def layer_kernels(self) -> list[Kernel]:
        return [self.kernels[layer.workload] for layer in self.layers]


class Engine(Protocol):
    """It holds a network's packed weights and its memory. Several threads may run it at once."""

    @property
    def memory(self) -> Memory:
        """Where states are kept between runs."""

    def run_on_device(
        self, signature: Signature, inputs: Mapping[str, Any], sizes_of: SizesOf, run: ResidentRun
    ) -> list[Any] | None:
        """The outputs that `run` fills. None unless the engine and some inputs are on a GPU."""

    def run_at(self, ends: Array, dims: tuple[int, ...] = ()) -> None:
        """As `run`, with an array of the ends' addresses. Those of states are in `memory`."""

    def run_resident(self, ends: Sequence[int], dims: tuple[int, ...], stream: int) -> None:
        """As `run_at`, where all ends are in `memory`. A GPU only queues the work on the stream."""

    def run(
        self, ends: Sequence[Array], dims: tuple[int, ...] = (), seconds: list[float] | None = None
    ) -> None:
        """The arrays are dense, and have their shapes at `dims`, which are in `signature`'s order.

        Each layer's time is added to the list `seconds`, if given. Nothing is written if it raises
        `UnfitSizesError` or a `MemoryError`.
        """
