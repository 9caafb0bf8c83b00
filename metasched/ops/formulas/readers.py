"""How a formula reads its operands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from metasched.ir.expr import Expr

Point: TypeAlias = Sequence[Expr]
"""One index for each axis."""


class Reader(Protocol):
    """Whatever gives an element for a list of indices: a tensor, or an operand in a graph."""

    def __getitem__(self, at: Sequence[Any], /) -> Expr: ...


@dataclass(frozen=True, slots=True)
class Inlined:
    """A reader with no stage of its own: each read builds the element's expression."""

    element: Callable[[Sequence[Any]], Expr]

    def __getitem__(self, at: Sequence[Any]) -> Expr:
        return self.element(at)


def permuted(x: Reader, axes: Sequence[int]) -> Reader:
    """Axis `n` of the result is axis `axes[n]` of `x`."""
    positions = [axes.index(axis) for axis in range(len(axes))]
    return Inlined(lambda at: x[[at[position] for position in positions]])
