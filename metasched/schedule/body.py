"""What a stage computes, apart from how its loops run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import ClassVar, Self

from metasched.errors import ScheduleError
from metasched.ir.algebra.simplify import rewrite
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ONE, Load, Node, SizeVar, Var, loads_in, postorder
from metasched.ir.operations import Range
from metasched.ir.tensor import Combiner
from metasched.lazy import cached_property

# No loop can run longer, and the bound keeps sums of indices from seeming to wrap.
_LONGEST_LOOP = 1 << 46


def loop_variable(name: str, extent: Node) -> Var:
    return Var(name, (0, min(max(extent.hi - 1, 0), _LONGEST_LOOP)))


def is_size(node: Node) -> bool:
    """Whether the value is fixed for a whole call."""
    return not node.reads and all(isinstance(variable, SizeVar) for variable in node.variables)


class Role(Enum):
    INPUT = auto()
    OUTPUT = auto()
    TEMPORARY = auto()
    CARRIED = auto()
    """What a recurrence keeps from one step for the next."""


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    """A tensor as a schedule sees it. `slot` is its place among the arguments, if any.

    A `constant` one is the same in every call. An output that `updates` an input lies in that
    input's array, and the input has the output's slot as its `updated_slot`.
    """

    name: str
    dtype: DType
    extents: tuple[Node, ...]
    value_range: Range
    order: int
    role: Role = Role.TEMPORARY
    slot: int = -1
    constant: bool = False
    updates: Buffer | None = None
    updated_slot: int | None = None

    def temporary_copy(self, name: str, order: int) -> Buffer:
        return Buffer(
            name, self.dtype, self.extents, self.value_range, order, constant=self.constant
        )


@dataclass(frozen=True, slots=True)
class Axis:
    """A variable that counts from 0. Only a reduction's extent may use other axes or data."""

    name: str
    variable: Var
    extent: Node


class Form:
    """How a stage computes its points together, where they are not each on their own.

    A form names axes by their variables, since inlining a consumer may reorder them.
    """

    __slots__ = ()
    noun: ClassVar[str]
    """What messages call such a stage, with its article."""

    @property
    def whole_axes(self) -> frozenset[Var]:
        """The spatial axes along which the stage computes all points, whichever are needed."""
        return frozenset()

    @property
    def axes_sharing_terms(self) -> frozenset[Var]:
        """The spatial axes whose points all come from one pass over the terms."""
        return frozenset()

    @property
    def term_roots(self) -> tuple[Node, ...]:
        """Its expressions that are evaluated with each term."""
        return ()

    @property
    def outer_roots(self) -> tuple[Node, ...]:
        """Those that are evaluated before or after the terms."""
        return ()

    @property
    def settings(self) -> object:
        """What else tells two forms of one kind apart, as plain values."""
        return None

    def with_roots(self, term_roots: Sequence[Node], outer_roots: Sequence[Node]) -> Self:
        return self

    def loop_order(self, body: Body) -> Sequence[int]:
        """The numbers of the axes whose loops run, before any primitive, from the outside in."""
        return range(len(body.axes))


@dataclass(frozen=True, eq=False)
class Body:
    """At each spatial point, `results` are stored in `outputs`.

    In a reduction, `terms` are first combined over the points of `reduce` that meet the
    `conditions`, and the results see the totals as `combiner.left`. `read_order` lists the buffers
    as the user wrote them, which no simplification changes: stored traces number them so.
    `most_terms` bounds the length of the user's reduction, which `rfactor` spreads over stages.
    With a `form`, points are not computed each on its own, and the form says how.
    """

    outputs: tuple[Buffer, ...]
    spatial: tuple[Axis, ...]
    results: tuple[Node, ...]
    read_order: tuple[Buffer, ...]
    reduce: tuple[Axis, ...] = ()
    terms: tuple[Node, ...] = ()
    conditions: tuple[Node, ...] = ()
    combiner: Combiner | None = None
    most_terms: int = 0
    form: Form | None = None

    @property
    def is_elementwise(self) -> bool:
        return self.combiner is None and self.form is None

    @property
    def is_plain_reduction(self) -> bool:
        return self.combiner is not None and self.form is None

    @property
    def is_ordered(self) -> bool:
        """Whether its terms must be combined in the row-major order of `reduce`."""
        return self.combiner is not None and not self.combiner.commutative

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.spatial + self.reduce

    @cached_property
    def point(self) -> tuple[Node, ...]:
        return tuple(axis.variable for axis in self.spatial)

    @cached_property
    def roots(self) -> tuple[Node, ...]:
        return (*self.inside_reduction, *self.outside_reduction)

    @cached_property
    def inside_reduction(self) -> tuple[Node, ...]:
        """What is evaluated with each term."""
        return (*self.terms, *self.conditions, *(self.form.term_roots if self.form else ()))

    @cached_property
    def outside_reduction(self) -> tuple[Node, ...]:
        """What is evaluated before or after the reduction's loops."""
        lengths = (axis.extent for axis in self.reduce)
        return (*lengths, *self.results, *(self.form.outer_roots if self.form else ()))

    @cached_property
    def loads(self) -> tuple[Load, ...]:
        return tuple(loads_in(self.roots))

    @cached_property
    def operands(self) -> tuple[Load, ...]:
        """The loads of each term, or without a reduction of each point."""
        return tuple(loads_in(self.inside_reduction or self.results))

    @cached_property
    def reads(self) -> tuple[Buffer, ...]:
        read = {load.source for load in self.loads}
        return tuple(buffer for buffer in self.read_order if buffer in read)

    @cached_property
    def size(self) -> int:
        return len(postorder(self.roots))

    @cached_property
    def itemsize(self) -> int:
        """The width of the numbers that it works on, which decides how many fill a vector."""
        if self.terms:
            return max(term.dtype.itemsize for term in self.terms)
        floats = [node for node in postorder(self.results) if node.dtype.is_float]
        return max(node.dtype.computed_as.itemsize for node in (*self.results, *floats))

    @cached_property
    def is_static(self) -> bool:
        """Whether its loops and indices are the same in every call."""
        sizes = [extent for buffer in self.outputs + self.reads for extent in buffer.extents]
        variables = [variable for node in (*self.roots, *sizes) for variable in node.variables]
        from_data = any(axis.extent.reads for axis in self.reduce)
        return not from_data and not any(isinstance(each, SizeVar) for each in variables)

    @cached_property
    def is_ragged(self) -> bool:
        return not all(is_size(axis.extent) for axis in self.reduce)

    @cached_property
    def stores_totals(self) -> bool:
        """Whether the outputs can hold a reduction's running totals."""
        return self.combiner is not None and self.results == self.combiner.left

    def is_own_point(self, load: Load) -> bool:
        """For a buffer of the stage's own shape."""
        pairs = zip(load.args, self.spatial, strict=True)
        return all(at is axis.variable or axis.extent is ONE for at, axis in pairs)

    def mapped(self, change: Callable[[Sequence[Node]], list[Node]]) -> Body:
        nodes = iter(change(self.roots))

        def like(old: Sequence[object]) -> tuple[Node, ...]:
            return tuple(next(nodes) for _ in old)

        form = self.form or Form()
        terms, conditions = like(self.terms), like(self.conditions)
        term_roots = like(form.term_roots)
        reduce = tuple(replace(axis, extent=next(nodes)) for axis in self.reduce)
        results, outer_roots = like(self.results), like(form.outer_roots)
        return replace(
            self,
            terms=terms,
            conditions=conditions,
            reduce=reduce,
            results=results,
            form=self.form and self.form.with_roots(term_roots, outer_roots),
        )

    def with_loads(
        self, buffers: Mapping[Buffer, Sequence[Buffer]], change: Callable[[Load], Node]
    ) -> Body:
        """With each load of these buffers replaced by what reads the buffers that they map to."""

        def visit(node: Node) -> Node:
            return change(node) if isinstance(node, Load) and node.source in buffers else node

        order = dict.fromkeys(new for old in self.read_order for new in buffers.get(old, (old,)))
        return replace(self, read_order=tuple(order)).mapped(
            lambda roots: rewrite(roots, visit, lambda node: not node.reads.isdisjoint(buffers))
        )

    def reading(self, old: Sequence[Buffer], new: Sequence[Buffer]) -> Body:
        pairs = {a: (b,) for a, b in zip(old, new, strict=True)}
        return self.with_loads(pairs, lambda load: Load(pairs[load.source][0], load.args))


def refuse_form(body: Body) -> None:
    """For primitives that count on each point being computed on its own."""
    if body.form:
        raise ScheduleError(f"it is {body.form.noun}")


def copy_body(source: Buffer, destination: Buffer) -> Body:
    axes = tuple(
        Axis(f"ax{n}", loop_variable(f"a{n}", extent), extent)
        for n, extent in enumerate(source.extents)
    )
    return Body(
        (destination,), axes, (Load(source, tuple(axis.variable for axis in axes)),), (source,)
    )
