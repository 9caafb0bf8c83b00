"""The expression graph.

    node := Const | Var | Load(source, indices) | Call(op, operands) | Linear(offset, terms)
          | Intrinsic(operation, operands)

Nodes are immutable and interned, so equal nodes are one object and an inlined chain stays a
small graph. The constructors here build exactly what they are given; `index` and `simplify` hold
the ones that normalize. Only casts and bit casts take or give a 16-bit float.
"""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol, Self, TypeAlias, cast

from metasched.ir.dtypes import DType, Number
from metasched.ir.interning import find, remember
from metasched.ir.operations import Op, Range, call_range

MAX_EXTENT = 1 << 40


class Source(Protocol):
    """What a `Load` reads: a workload's tensor or a schedule's buffer."""

    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def extents(self) -> tuple[Node, ...]: ...
    @property
    def value_range(self) -> Range: ...
    @property
    def order(self) -> int: ...


_variables: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
_NOTHING: frozenset[Any] = frozenset()
_OP_ORDER = {op: position for position, op in enumerate(Op)}


class Node:
    """`lo` and `hi` bound an integer's value. `order` sorts terms alike in every process.

    `depth` counts the nodes on the longest way down to a leaf. `lanes` is 1 until lowering makes
    vectors; a scalar that meets a vector serves all its lanes.
    """

    __slots__ = (
        "__weakref__",
        "args",
        "depth",
        "dtype",
        "hi",
        "lanes",
        "lo",
        "order",
        "reads",
        "variables",
    )
    args: tuple[Node, ...]
    dtype: DType
    lo: int
    hi: int
    lanes: int
    order: int
    depth: int
    variables: frozenset[Var]
    reads: frozenset[Any]

    @classmethod
    def _create(cls, dtype: DType, args: tuple[Node, ...], span: Range, order: int) -> Self:
        node = object.__new__(cls)
        node.dtype, node.args, node.order = dtype, args, order
        node.lo, node.hi = span
        variables = reads = _NOTHING
        below, lanes = 0, 1
        for arg in args:
            if arg.depth > below:
                below = arg.depth
            if arg.lanes > lanes:
                lanes = arg.lanes
            if not arg.variables <= variables:
                variables = variables | arg.variables if variables else arg.variables
            if not arg.reads <= reads:
                reads = reads | arg.reads if reads else arg.reads
        node.variables, node.reads = variables, reads
        node.depth, node.lanes = below + 1, lanes
        return node


class Const(Node):
    __slots__ = ("value",)
    __match_args__ = ("value",)
    value: Any

    def __new__(cls, value: Number, dtype: DType = DType.INT64) -> Const:
        # The text of a float tells -0.0 from 0.0 and makes NaN equal to itself.
        key = (repr(value) if dtype.is_float else value, dtype)
        node: Const | None = find(key)
        if node is None:
            converted = dtype.convert(value)
            # 0 and 0.0, or two numbers that round alike, are one constant.
            exact = (repr(converted) if dtype.is_float else converted, dtype)
            if (node := find(exact)) is None:
                span = dtype.limits if dtype.is_float else (int(converted), int(converted))
                node = cls._create(dtype, (), span, span[0])
                node.value = converted
            remember(exact, node)
            remember(key, node)
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        return Const, (self.value, self.dtype)


class Var(Node):
    """A variable with an inclusive range. Name, type and range together identify it."""

    __slots__ = ("name",)
    __match_args__ = ("name",)
    name: str

    def __new__(cls, name: str, span: Range | None = None, dtype: DType = DType.INT64) -> Self:
        key = (cls, name, span, dtype)
        node: Self | None = _variables.get(key)
        if node is None:
            # Two threads may race here, and a variable, unlike other nodes, must have no twin.
            node = cast(
                Self, _variables.setdefault(key, cls.unique(name, span or dtype.limits, dtype))
            )
        return node

    @classmethod
    def unique(cls, name: str, span: Range, dtype: DType = DType.INT64, lanes: int = 1) -> Self:
        """A variable that is equal to no other, whatever its name."""
        node = cls._create(dtype, (), span, zlib.crc32(name.encode(errors="replace")))
        node.name, node.lanes = name, lanes
        node.variables = frozenset((node,))
        return node


class Dim(Var):
    """A size known at call time, as the user wrote it."""

    __slots__ = ("typical",)
    typical: int | None


class SizeVar(Var):
    """A dim in normal form: every dim of one name becomes this one variable."""

    __slots__ = ()


def counter(name: str, extent: Node) -> Var:
    """A variable that runs from 0 up to `extent`."""
    return Var(name, (0, min(max(extent.hi - 1, 0), 1 << 60)))


class Load(Node):
    __slots__ = ("source",)
    __match_args__ = ("source", "args")
    source: Any

    def __new__(cls, source: Source, indices: tuple[Node, ...]) -> Load:
        key = (source, indices, Load)
        node: Load | None = find(key)
        if node is None:
            order = hash((source.order, *[index.order for index in indices]))
            node = cls._create(source.dtype, indices, source.value_range, order)
            node.source = source
            node.reads = node.reads | {source}
            remember(key, node)
        return node


class Call(Node):
    """Operands share one type, but for a select's condition. `dtype` is the result's."""

    __slots__ = ("op",)
    __match_args__ = ("op", "args")
    op: Op

    def __new__(cls, op: Op, args: tuple[Node, ...], dtype: DType) -> Call:
        key = (op, args, dtype)
        node: Call | None = find(key)
        if node is None:
            span = dtype.limits
            if dtype.is_integer:
                span = call_range(op, dtype, [(arg.lo, arg.hi) for arg in args])
            order = hash((_OP_ORDER[op], *[arg.order for arg in args]))
            node = cls._create(dtype, args, span, order)
            node.op = op
            remember(key, node)
        return node


class Linear(Node):
    """`offset + sum(coefficient * atom)` in int64. `index.linear` gives its normal form."""

    __slots__ = ("coefficients", "offset", "wraps")
    offset: int
    coefficients: tuple[int, ...]
    wraps: bool

    def __new__(cls, offset: int, atoms: tuple[Node, ...], coefficients: tuple[int, ...]) -> Linear:
        key = (offset, atoms, coefficients)
        node: Linear | None = find(key)
        if node is None:
            lo = hi = offset
            for atom, coefficient in zip(atoms, coefficients, strict=True):
                lo += coefficient * (atom.lo if coefficient > 0 else atom.hi)
                hi += coefficient * (atom.hi if coefficient > 0 else atom.lo)
            limits = DType.INT64.limits
            wraps = lo < limits[0] or hi > limits[1]
            order = hash((offset, coefficients, *[atom.order for atom in atoms]))
            node = cls._create(DType.INT64, atoms, limits if wraps else (lo, hi), order)
            node.offset, node.coefficients, node.wraps = offset, coefficients, wraps
            remember(key, node)
        return node


class Intrinsic(Node):
    """A step that a machine has and the language lacks, such as a vector load.

    Only lowering makes these, and `codegen/intrinsics.py` lists the operations. One that reads
    memory has a `source`.
    """

    __slots__ = ("operation", "source")
    __match_args__ = ("operation", "args")
    operation: Any
    source: Any

    def __new__(
        cls,
        operation: Hashable,
        args: tuple[Node, ...],
        dtype: DType,
        lanes: int = 1,
        source: Source | None = None,
    ) -> Intrinsic:
        key = (operation, args, dtype, lanes, source)
        node: Intrinsic | None = find(key)
        if node is None:
            # A load that becomes an intrinsic keeps its place among the terms of a sum.
            order = hash((source.order, args[0].order)) if source else args[0].order
            node = cls._create(dtype, args, dtype.limits, order)
            node.operation, node.source, node.lanes = operation, source, lanes
            if source:
                node.reads = node.reads | {source}
            remember(key, node)
        return node


AnyNode: TypeAlias = Const | Var | Load | Call | Linear | Intrinsic
"""Every kind of node but `Reduced`, which `compute` removes before anything else sees it."""


def variant(node: Node) -> AnyNode:
    """The node itself. In `match variant(node)`, mypy insists on a case for every kind."""
    return cast(AnyNode, node)


TRUE: Node = Const(True, DType.BOOL)
FALSE: Node = Const(False, DType.BOOL)
ZERO: Node = Const(0)
ONE: Node = Const(1)


def postorder(roots: Iterable[Node], enter: Callable[[Node], object] | None = None) -> list[Node]:
    """Each node once, operands first, left to right. Nodes that `enter` rejects are left out."""
    seen: set[Node] = set()
    ordered: list[Node] = []
    # Above a node that has been entered lies a None, and above that its operands.
    stack: list[Any] = list(roots)[::-1]
    while stack:
        node = stack.pop()
        if node is None:
            ordered.append(stack.pop())
        elif node not in seen:
            seen.add(node)
            if enter is None or enter(node):
                stack += (node, None, *node.args[::-1])
    return ordered


def with_operands(node: Node, args: tuple[Node, ...]) -> Node:
    """The node on other operands, not simplified."""
    if args == node.args:
        return node
    match node := variant(node):
        case Call():
            return Call(node.op, args, node.dtype)
        case Load():
            return Load(node.source, args)
        case Linear():
            return Linear(node.offset, args, node.coefficients)
        case Intrinsic():
            return Intrinsic(node.operation, args, node.dtype, node.lanes, node.source)
        case Const() | Var():
            raise AssertionError("a leaf has no operands")


def loads_in(roots: Iterable[Node]) -> list[Load]:
    return [node for node in postorder(roots, lambda node: node.reads) if isinstance(node, Load)]


def replace_nodes(roots: Sequence[Node], replacements: Mapping[Any, Node]) -> list[Node]:
    """Substitute without simplifying, which keeps an expression as the user wrote it."""
    done: dict[Node, Node] = dict(replacements)
    for node in postorder(roots, lambda node: node not in replacements):
        done[node] = with_operands(node, tuple(done.get(arg, arg) for arg in node.args))
    return [done.get(root, root) for root in roots]
