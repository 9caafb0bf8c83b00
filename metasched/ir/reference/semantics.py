"""What a walk over a workload asks of its arithmetic.

The walk decides what is read and combined; a `Semantics` decides what that gives. The reference's
gives numbers, and the one that checks kernels gives every result that a schedule may produce.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from metasched.ir.nodes import Call, Const, Node, postorder
from metasched.ir.reference.operations import Array
from metasched.ir.reference.prefixes import Prefixes
from metasched.ir.tensor import Combiner, Reduction, Tensor

Interval: TypeAlias = tuple[Array, ...]
"""The least and the greatest that each element may be, or one array where it is known exactly."""


@dataclass(frozen=True, slots=True)
class Terms:
    """Part of a reduction, flattened along the last axis. Only `active` terms count."""

    values: tuple[Interval, ...]
    active: Interval | None
    positions: Array | None


@dataclass(frozen=True, slots=True)
class Products:
    """Part of a sum of products: `length` terms, along the last `rank` axes.

    The factors broadcast against each other. Conditions are factors too, of type bool.
    """

    factors: tuple[Interval, ...]
    rank: int
    length: int


class Steps(Protocol):
    """A recurrence's step. The first of its `results` are the `previous` tensors of the next."""

    blocks: list[range]
    previous: tuple[Tensor, ...]
    results: tuple[Tensor, ...]

    def initial(self) -> list[Interval]:
        """The state before the first step, behind an axis of size 1."""

    def in_order(
        self, block: range, start: Sequence[Array], nudges: Mapping[Tensor, Array] | None = None
    ) -> Mapping[Tensor, Array]:
        """Trajectories of plain numbers, one from each row of `start`.

        The first two axes of what it gives, and of the `nudges` that it adds to each step's
        results, are the step and the trajectory. Of an interval it reads the `middle`.
        """

    def at_once(self, block: range, states: Sequence[Array]) -> Mapping[Tensor, Interval]:
        """What each step makes of the state that is given for it."""


class Semantics(Protocol):
    def call(self, node: Call, operands: Sequence[Interval]) -> Interval: ...

    def gather(self, source: Interval, indices: Sequence[Interval]) -> Interval:
        """Elements of a tensor. The indices are inside it."""

    def fold(self, reduction: Reduction, parts: Iterable[Terms], length: int) -> Sequence[Interval]:
        """The results of a reduction over at most `length` terms, in one part or more."""

    def scan(self, reduction: Reduction, terms: Terms, prefixes: Prefixes) -> Sequence[Interval]:
        """The results for every prefix of the terms, which keep their shape."""

    def contract(
        self, reduction: Reduction, parts: Iterable[Products], length: int
    ) -> Interval | None:
        """A sum of products, or None if it must be folded term by term."""

    def follow(self, steps: Steps) -> Iterator[Mapping[Tensor, Interval]]:
        """A recurrence's results, for each of its blocks of steps."""

    def rank(self, terms: Interval, largest: bool) -> Sequence[Interval]:
        """The indices and the values of all terms along the last axis, the best first."""


def combine(
    semantics: Semantics, combiner: Combiner, left: Sequence[Interval], right: Sequence[Interval]
) -> list[Interval]:
    """A user's reducer, applied to two arrays of partial results."""
    values: dict[Node, Interval] = dict(zip(combiner.left, left, strict=True))
    values.update(zip(combiner.right, right, strict=True))
    for node in postorder(combiner.results):
        if isinstance(node, Const):
            values[node] = (np.asarray(node.value, node.dtype.numpy),)
        elif isinstance(node, Call):
            values[node] = semantics.call(node, [values[arg] for arg in node.args])
    shape = left[0][0].shape
    return [tuple(np.broadcast_to(x, shape) for x in values[node]) for node in combiner.results]


def middle(value: Interval) -> Array:
    """Of integers, the least."""
    if len(value) == 1 or value[0].dtype.kind in "biu":
        return value[0]
    low, high = value
    return np.where(low == high, low, (low / 2 + high / 2).astype(low.dtype))
