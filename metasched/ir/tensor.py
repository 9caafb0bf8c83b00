"""Tensors, and the definitions that give computed tensors their values."""

from __future__ import annotations

import math
import re
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, NamedTuple, NoReturn, Self, TypeAlias

import numpy as np

from metasched.errors import WorkloadError
from metasched.ir import limits
from metasched.ir.algebra.simplify import rewrite
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr, as_index
from metasched.ir.nodes import (
    MAX_EXTENT,
    Call,
    Const,
    Dim,
    Load,
    Node,
    SizeVar,
    Var,
    loads_in,
    postorder,
)
from metasched.ir.numpy_calls import refusal_of_tensor
from metasched.ir.operations import Op, Range

Size: TypeAlias = int | Expr
Shape: TypeAlias = Size | Iterable[Size]

DEFAULT_TYPICAL = 256
_SURROGATE = re.compile(r"[\ud800-\udfff]")
SIZE_OPERATIONS = {Op.ADD, Op.SUB, Op.MUL, Op.FLOORDIV, Op.MOD, Op.MIN, Op.MAX, Op.NEG}


class Axis(Var):
    """A variable that runs over `[start, stop)`: an output index or a reduction's."""

    __slots__ = ("start", "stop")
    start: Node
    stop: Node

    @classmethod
    def between(cls, name: str, start: Node, stop: Node) -> Self:
        axis = cls.unique(name, (start.lo, max(stop.hi - 1, start.lo)))
        axis.start, axis.stop = start, stop
        return axis


class StepAxis(Axis):
    """Counts the steps of a recurrence. The stages of a step may use it without having it."""

    __slots__ = ()


class ReductionKind(StrEnum):
    SUM = auto()
    PROD = auto()
    MAX = auto()
    MIN = auto()
    ARGMAX = auto()
    ARGMIN = auto()
    CUSTOM = auto()
    LARGEST = auto()
    SMALLEST = auto()
    LAST = auto()
    """Only in a scatter: each value replaces the one before."""


@dataclass(frozen=True, slots=True)
class Combiner:
    """How two partial results, `left` and `right`, become one. It reads no other variable.

    Unless it is `commutative`, `left` must be the result of the terms just before those of `right`.
    """

    left: tuple[Var, ...]
    right: tuple[Var, ...]
    results: tuple[Node, ...]
    identity: tuple[Const, ...]
    commutative: bool = True


class Direction(NamedTuple):
    """Along one of a stage's axes, from its start or in `reverse` from its end."""

    axis: int
    reverse: bool


@dataclass(frozen=True, slots=True)
class Scattering:
    """A term counts only at the point that its `indices` name, and that point must exist.

    There is an index for each of the stage's axes. One that is not its own axis *scatters* that
    axis, which no value, condition or index may then use. The terms follow the `initial` values, if
    there are any.
    """

    indices: tuple[Node, ...]
    initial: tuple[Node, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Reduction:
    """`values`, combined over the points of `axes` that meet the conditions.

    A condition is evaluated only where those before it hold. The values are already of the type
    that accumulates; `dtypes` are the results' types. `argmax` has one value and two results.
    So have `largest` and `smallest`, which give the term of each rank along the `rank_axis`.
    A `scan` has no axes: each point combines its values with those of all points before it.
    """

    kind: ReductionKind
    axes: tuple[Axis, ...]
    values: tuple[Node, ...]
    conditions: tuple[Node, ...]
    dtypes: tuple[DType, ...]
    combiner: Combiner | None = None
    scan: Direction | None = None
    rank_axis: int | None = None
    scatter: Scattering | None = None

    @property
    def bounds(self) -> tuple[Node, ...]:
        """The start and the stop of each axis, alternately."""
        return tuple(bound for axis in self.axes for bound in (axis.start, axis.stop))

    @property
    def roots(self) -> tuple[Node, ...]:
        scattering = (*self.scatter.indices, *self.scatter.initial) if self.scatter else ()
        return (*self.values, *self.conditions, *self.bounds, *scattering)


@dataclass(frozen=True, slots=True, eq=False)
class Previous:
    """The state before each step of the `Recurrence` that names this stage."""

    dtypes: tuple[DType, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Recurrence:
    """`values` after each step. The stage's first axis counts the steps, which run in order.

    The first of the values are the state, which `previous` gives to the next step. To the first
    step it gives `initial`.
    """

    previous: Definition
    initial: tuple[Node, ...]
    values: tuple[Node, ...]

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return tuple(value.dtype for value in self.values)


Formula: TypeAlias = Node | Reduction | Recurrence | Previous


def roots_of(formula: Formula) -> tuple[Node, ...]:
    match formula:
        case Reduction():
            return formula.roots
        case Recurrence():
            return (*formula.values, *formula.initial)
        case Previous():
            return ()
        case _:
            return (formula,)


@dataclass(eq=False)
class Definition:
    """One stage of a workload: its value at each point of `axes`, which all start at 0."""

    name: str | None
    axes: tuple[Axis, ...]
    value: Formula
    outputs: tuple[Tensor, ...] = ()

    @property
    def roots(self) -> tuple[Node, ...]:
        return roots_of(self.value)

    @property
    def is_of_one_step(self) -> bool:
        """Whether it uses the number of a recurrence's step without having that axis."""
        variables = {each for root in self.roots for each in root.variables}
        return any(isinstance(each, StepAxis) for each in variables.difference(self.axes))

    @property
    def reads(self) -> list[Tensor]:
        """In the order in which they are written, and a tensor as often as it has loads."""
        return [load.source for load in loads_in(self.roots)]

    @property
    def scattered(self) -> dict[Axis, Node]:
        """The axes that a scatter addresses by index, each with that index."""
        if not isinstance(self.value, Reduction) or not self.value.scatter:
            return {}
        pairs = zip(self.axes, self.value.scatter.indices, strict=True)
        return {axis: index for axis, index in pairs if index is not axis}


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """An input (no `definition`), or one result of a stage. Index it to read an element."""

    name: str
    extents: tuple[Node, ...]
    dtype: DType
    value_range: Range
    named: bool = True
    definition: Definition | None = None
    constant: bool = False
    values: tuple[Node, Node] | None = None
    sorted: bool = False
    order: int = field(default=0, init=False)

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(e.value if isinstance(e, Const) else Expr(e) for e in self.extents)

    @property
    def ndim(self) -> int:
        return len(self.extents)

    def __getitem__(self, indices: object) -> Expr:
        listed = tuple(indices) if isinstance(indices, tuple | list) else (indices,)
        if len(listed) != self.ndim:
            raise WorkloadError(
                f"tensor {self.name!r} of shape {self.shape} takes {self.ndim} indices, "
                f"not {len(listed)}"
            )
        return Expr(Load(self, tuple(as_index(i, f"an index of {self.name!r}") for i in listed)))

    def _refuse_arithmetic(self, *others: object) -> NoReturn:
        raise WorkloadError(
            f"{self.name!r} is a whole tensor. Index it inside ms.compute, or use ms.ops"
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse_arithmetic
    __truediv__ = __rtruediv__ = __matmul__ = __rmatmul__ = _refuse_arithmetic
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = _refuse_arithmetic
    __lt__ = __le__ = __gt__ = __ge__ = __and__ = __or__ = __xor__ = _refuse_arithmetic
    __neg__ = __invert__ = __abs__ = __round__ = __float__ = __int__ = _refuse_arithmetic

    def __array_ufunc__(self, ufunc: np.ufunc, *inputs: Any, **options: Any) -> NoReturn:
        raise refusal_of_tensor(self.name, ufunc.__name__)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in (np.shape, np.ndim):
            return getattr(self, function.__name__)
        raise refusal_of_tensor(self.name, function.__name__)

    def __iter__(self) -> NoReturn:
        raise WorkloadError(f"{self.name!r} is one tensor, and cannot be unpacked or iterated")

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, shape={self.shape}, dtype={self.dtype!r})"


_dims: weakref.WeakValueDictionary[tuple[str, int | None], Dim] = weakref.WeakValueDictionary()
_variables: weakref.WeakValueDictionary[tuple[str, int], SizeVar] = weakref.WeakValueDictionary()


def dim(name: str, typical: int | None = None) -> Expr:
    """A size known only at call time. One kernel serves every size, and is tuned at `typical`."""
    if check_name(name) is None:
        raise WorkloadError("a dim needs a name")
    if typical is not None:
        if not isinstance(typical, int | np.integer) or not 0 < typical <= MAX_EXTENT:
            raise WorkloadError(f"the typical size of dim {name!r} must be a positive integer")
        typical = int(typical)
    node = Dim.unique(name, (0, MAX_EXTENT))
    node.typical = typical
    return Expr(_dims.setdefault((name, typical), node))


def dim_variable(name: str, dims: Sequence[str] = ()) -> SizeVar:
    """Among a workload's `dims` it sorts by position, so that no name changes generated code."""
    variable = SizeVar.unique(name, (0, MAX_EXTENT))
    variable.order = dims.index(name) if dims else variable.order
    return _variables.setdefault((name, variable.order), variable)


def normalize(node: Node, dims: Sequence[str] = ()) -> Node:
    """The normal form of an expression as the user wrote it."""
    return rewrite((node,), lambda n: dim_variable(n.name, dims) if isinstance(n, Dim) else n)[0]


def same_size(a: Size, b: Size) -> bool:
    """Whether two sizes are equal whatever the dims are."""
    return normalize(as_index(a, "a size")) is normalize(as_index(b, "a size"))


def check_name(name: object) -> str | None:
    if name is None:
        return None
    if not isinstance(name, str) or not 0 < len(name) <= limits.MAX_NAME_LENGTH:
        raise WorkloadError(f"a name must be text of 1 to {limits.MAX_NAME_LENGTH} characters")
    if _SURROGATE.search(name):
        raise WorkloadError(f"the name {name!a} is not valid Unicode")
    return name


def as_size(value: object, what: str) -> Node:
    """An integer, or arithmetic on dims."""
    node = as_index(value, what)
    for part in postorder((node,)):
        if not (
            isinstance(part, Const | Dim) or (isinstance(part, Call) and part.op in SIZE_OPERATIONS)
        ):
            raise WorkloadError(f"{what} may hold only integers, dims and + - * //, not {value!r}")
    return node if node.variables else normalize(node)


def as_extents(shape: Shape, name: str) -> tuple[Node, ...]:
    sizes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if len(sizes) > limits.MAX_RANK:
        raise WorkloadError(f"{name!r} has rank {len(sizes)}; the limit is {limits.MAX_RANK}")
    extents = tuple(as_size(size, f"a size of {name!r}") for size in sizes)
    if any(extent.hi < 0 or extent.lo > MAX_EXTENT for extent in extents):
        raise WorkloadError(f"the sizes of {name!r} must lie in 0..{MAX_EXTENT}, not {sizes}")
    return extents


def check_bytes(extents: tuple[Node, ...], dtype: DType, name: str) -> None:
    size = math.prod(max(extent.lo, 1) for extent in extents) * dtype.itemsize
    if size > limits.MAX_TENSOR_BYTES:
        raise WorkloadError(f"{name!r} takes {size} bytes; the limit is {limits.MAX_TENSOR_BYTES}")
