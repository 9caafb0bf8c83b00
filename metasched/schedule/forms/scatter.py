"""The form of a reduction each of whose terms goes to one point, which its indices name."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from metasched.ir.algebra import index
from metasched.ir.nodes import Load, Node, Var
from metasched.schedule.body import Axis, Body, Form

# With a longer stride, an index could wrap around to a value that it has had.
_LONGEST_STRIDE = 1 << 20


@dataclass(frozen=True, slots=True)
class ScatterForm(Form):
    """A term counts only at the point whose scattered `axes` equal its `indices`.

    No term, condition or index uses those axes. The indices are read only where the conditions
    hold, and a term whose index lies outside its axis is left out. The totals start as `initial`,
    or without one as the identity. A scatter that `replaces` its totals has no identity.
    On a GPU, threads may update one total at the same time if that is `atomic`, in this scope.
    """

    noun: ClassVar[str] = "a scatter"
    axes: tuple[Var, ...]
    indices: tuple[Node, ...]
    initial: tuple[Node, ...] = ()
    replaces: bool = False
    atomic: str | None = None

    @property
    def destination(self) -> dict[Var, Node]:
        return dict(zip(self.axes, self.indices, strict=True))

    @property
    def whole_axes(self) -> frozenset[Var]:
        """A part of them would take as many steps as the whole."""
        return frozenset(self.axes)

    @property
    def axes_sharing_terms(self) -> frozenset[Var]:
        return frozenset(self.axes)

    @property
    def term_roots(self) -> tuple[Node, ...]:
        return self.indices

    @property
    def outer_roots(self) -> tuple[Node, ...]:
        return self.initial

    @property
    def settings(self) -> object:
        return [axis.name for axis in self.axes], len(self.initial), self.atomic

    def with_roots(self, term_roots: Sequence[Node], outer_roots: Sequence[Node]) -> ScatterForm:
        return replace(self, indices=tuple(term_roots), initial=tuple(outer_roots))

    def most_terms(self, reduce: Sequence[Axis]) -> int:
        """That can meet at one point. None do along an axis with which an index moves in step."""
        variables = {axis.variable for axis in reduce}
        apart = {
            variable
            for at in self.indices
            for variable in variables
            if at.variables & variables == {variable} and moves_in_step(at, variable)
        }
        return math.prod(max(axis.extent.hi, 0) for axis in reduce if axis.variable not in apart)

    def loop_order(self, body: Body) -> Sequence[int]:
        """The reduction's loops stand just before the first scattered axis."""
        rank = len(body.spatial)
        first = next((n for n, x in enumerate(body.spatial) if x.variable in self.axes), rank)
        return [*range(first), *range(rank, len(body.axes)), *range(first, rank)]


def moves_in_step(at: Node, variable: Var) -> bool:
    """Whether each value of the variable gives the index another value."""
    return 0 < abs(index.stride_of(at, variable) or 0) <= _LONGEST_STRIDE


def scatter_of(body: Body) -> ScatterForm | None:
    return body.form if isinstance(body.form, ScatterForm) else None


def updates_may_meet(body: Body) -> bool:
    """Whether two of a scatter's updates may go to one element."""
    form = scatter_of(body)
    return not form or form.most_terms(body.reduce) > 1


def has_independent_updates(body: Body) -> bool:
    """Whether it is a scatter all of whose updates a GPU can make at the same time."""
    form = scatter_of(body)
    return bool(form and (form.atomic or not updates_may_meet(body)))


def starts_in_place(body: Body) -> bool:
    """Whether a scatter's outputs hold its initial totals already."""
    form = scatter_of(body)
    if not form or not form.initial or not body.stores_totals:
        return False
    return all(
        isinstance(first, Load) and first.source is output.updates and body.is_own_point(first)
        for first, output in zip(form.initial, body.outputs, strict=True)
    )
