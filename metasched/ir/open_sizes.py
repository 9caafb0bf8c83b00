"""Sizes that are known only at a call, with the arithmetic of whole numbers.

An `OpenSize` is an index in normal form whose variables are dims. It is also an `Expr`, so formulas
take it wherever they take a number. Whatever turns out constant becomes a plain `int`.

A product of open sizes is not multiplied out. It becomes a dim of its own that remembers its
factors, so strides divide exactly, and a kernel over `batch×length` rows has one plain extent.
"""

from __future__ import annotations

import math
import operator
import weakref
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple, NoReturn, TypeAlias

from metasched.errors import ModelError
from metasched.ir import limits
from metasched.ir.algebra import index
from metasched.ir.algebra.proofs import proves_nonnegative
from metasched.ir.algebra.simplify import evaluate, rewrite
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.nodes import MAX_EXTENT, Call, Const, Dim, Linear, Node, postorder
from metasched.ir.operations import Op
from metasched.ir.printing import format_node
from metasched.ir.tensor import DEFAULT_TYPICAL, SIZE_OPERATIONS, dim
from metasched.ir.written import as_written

Factors = tuple[Node, ...]

# A model's layers repeat the same few sums and products many thousands of times.
_MOST_REMEMBERED = 1024


class ProductDim(Dim):
    """Its value is the product of its `factors`, none of which has a constant factor itself."""

    __slots__ = ("factors",)
    factors: Factors


class Factored(NamedTuple):
    number: int
    factors: Factors


_products: weakref.WeakValueDictionary[Factors, ProductDim] = weakref.WeakValueDictionary()


def _arithmetic(on_sizes: Callable[[Size, Size], Size], name: str) -> Any:
    """With any other operand, such as a loop's index or a float, it is a plain expression."""
    on_expressions, is_reflected = getattr(Expr, f"__{name}__"), name[0] == "r"
    on_sizes = lru_cache(_MOST_REMEMBERED)(on_sizes)

    def method(self: OpenSize, other: Any) -> Any:
        if not isinstance(other, OpenSize | Integral):
            return on_expressions(self, other)
        operand = other if isinstance(other, OpenSize) else int(other)
        return on_sizes(operand, self) if is_reflected else on_sizes(self, operand)

    return method


def _comparison(name: str, sign: int, gap: int) -> Any:
    """It holds if `sign * (self - other) >= gap`."""
    on_expressions = getattr(Expr, f"__{name}__")

    def method(self: OpenSize, other: Any) -> Any:
        if not isinstance(other, OpenSize | Integral):
            return on_expressions(self, other)
        room = sign * (self - other) - gap
        if is_nonnegative(room):
            return True
        if is_nonnegative(-room - 1):
            return False
        return _Undecided(on_expressions(Expr(self.node), _plain(other)).node)

    return method


def _sum(a: Size, b: Size) -> Size:
    return size_from(index.add(normal_of(a), normal_of(b)))


def _difference(a: Size, b: Size) -> Size:
    return size_from(index.subtract(normal_of(a), normal_of(b)))


def _product(a: Size, b: Size) -> Size:
    (m, first), (n, second) = factored(a), factored(b)
    return from_factors(m * n, (*first, *second))


def _quotient(a: Size, b: Size) -> Size:
    if b == 0:
        raise ZeroDivisionError("a size is divided by zero")
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    return size_from(index.floordiv(*map(normal_of, without_common_factors(a, b))))


def _remainder(a: Size, b: Size) -> Size:
    is_multiple = exact_quotient(a, b) is not None
    return 0 if is_multiple else size_from(index.mod(normal_of(a), normal_of(b)))


class OpenSize(Expr):
    """`==` says whether two sizes are the same expression, so False means "not always equal".

    `<` and its kin give a bool if the answer holds at all sizes. Otherwise they give a condition
    that a formula can use, and that raises a `ModelError` if Python asks for its truth.
    """

    __slots__ = ("normal",)

    def __init__(self, normal: Node) -> None:
        super().__init__(as_written(normal).node)
        self.normal = normal

    __add__, __radd__ = _arithmetic(_sum, "add"), _arithmetic(_sum, "radd")
    __sub__, __rsub__ = _arithmetic(_difference, "sub"), _arithmetic(_difference, "rsub")
    __mul__, __rmul__ = _arithmetic(_product, "mul"), _arithmetic(_product, "rmul")
    __mod__, __rmod__ = _arithmetic(_remainder, "mod"), _arithmetic(_remainder, "rmod")
    __floordiv__ = _arithmetic(_quotient, "floordiv")
    __rfloordiv__ = _arithmetic(_quotient, "rfloordiv")
    __lt__, __le__ = _comparison("lt", -1, 1), _comparison("le", -1, 0)
    __gt__, __ge__ = _comparison("gt", 1, 1), _comparison("ge", 1, 0)

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, Expr) and not isinstance(other, OpenSize):
            return Expr(self.node) == other
        return isinstance(other, OpenSize) and other.normal is self.normal

    def __ne__(self, other: Any) -> Any:
        is_equal = self == other
        return not is_equal if isinstance(is_equal, bool) else ~is_equal

    def __hash__(self) -> int:
        return hash(self.normal)

    def __neg__(self) -> Any:
        return self * -1

    def __bool__(self) -> bool:
        """It is not always zero."""
        return True

    def __index__(self) -> NoReturn:
        raise ModelError(f"it needs a fixed size in place of {self}; fix that in shapes=")

    __int__ = __float__ = __index__

    def __repr__(self) -> str:
        return format_node(self.normal)

    def __reduce__(self) -> tuple[Any, ...]:
        return decoded_size, (encoded_size(self),)


Size: TypeAlias = int | OpenSize


class _Undecided(Expr):
    __slots__ = ()

    def __bool__(self) -> NoReturn:
        raise ModelError(f"it depends on whether {self!r}; fix those sizes in shapes=")


def open_size(name: str, typical: int = DEFAULT_TYPICAL) -> OpenSize:
    return OpenSize(dim(name, typical).node)


def normal_of(size: Size) -> Node:
    return size.normal if isinstance(size, OpenSize) else Const(int(size))


@lru_cache(_MOST_REMEMBERED)
def size_from(normal: Node) -> Size:
    return int(normal.value) if isinstance(normal, Const) else OpenSize(normal)


def size_of(written: int | Expr) -> Size:
    """The size that an expression of dims stands for, such as one in a `Tensor.shape`."""
    if isinstance(written, OpenSize) or not isinstance(written, Expr):
        return written

    def multiplied(node: Node) -> Node:
        match node:
            case Call(Op.MUL, (a, b)):
                return normal_of(size_from(a) * size_from(b))
            case Call(Op.FLOORDIV, (a, b)) if b.variables:
                return normal_of(size_from(a) // size_from(b))
        return node

    return size_from(rewrite((written.node,), multiplied)[0])


def _plain(size: Any) -> int | Expr:
    return Expr(size.node) if isinstance(size, OpenSize) else int(size)


def is_open(*sizes: Size) -> bool:
    return any(isinstance(size, OpenSize) for size in sizes)


def is_size(node: Node) -> bool:
    """Whether it is integer arithmetic on dims and numbers alone."""
    if node.reads or not all(isinstance(each, Dim) for each in node.variables):
        return False
    calls = [each for each in postorder([node]) if isinstance(each, Call)]
    return all(each.op in SIZE_OPERATIONS and each.dtype is DType.INT64 for each in calls)


def is_nonnegative(size: Size, facts: Iterable[Size] = ()) -> bool:
    """Whether that is proved for all values of the dims at which no fact is negative."""
    if not isinstance(size, OpenSize):
        return size >= 0
    known = [index.nonnegative(normal_of(each)) for each in facts]
    return proves_nonnegative(size.normal, {}, known)


def factored(size: Size) -> Factored:
    if not isinstance(size, OpenSize):
        return Factored(size, ())
    offset, terms = index.terms_of(size.normal)
    number = math.gcd(offset, *terms.values())
    if all(weight < 0 for weight in terms.values()) and offset <= 0:
        number = -number
    rest = index.linear(offset // number, {atom: n // number for atom, n in terms.items()})
    return Factored(number, rest.factors if isinstance(rest, ProductDim) else (rest,))


def from_factors(number: int, factors: Iterable[Node]) -> Size:
    ordered = tuple(sorted(factors, key=lambda each: each.order))
    if not ordered:
        return number
    whole = ordered[0] if len(ordered) == 1 else _product_dim(ordered)
    return size_from(index.scale(whole, number))


def _product_dim(factors: Factors) -> ProductDim:
    if known := _products.get(factors):
        return known
    texts = [format_node(x) if isinstance(x, Dim) else f"({format_node(x)})" for x in factors]
    name = "×".join(texts)
    if len(name) > limits.MAX_NAME_LENGTH:
        name = f"{name[:64]}...{zlib.crc32(name.encode()):08x}"
    made = ProductDim.unique(name, (0, MAX_EXTENT))
    typical = math.prod(max(typical_of(size_from(each)), 1) for each in factors)
    made.factors, made.typical = factors, min(typical, MAX_EXTENT)
    return _products.setdefault(factors, made)


def exact_quotient(a: Size, b: Size) -> Size | None:
    """None unless `a` is a multiple of `b` at all sizes."""
    (m, own), (n, other) = factored(a), factored(b)
    if a == 0:
        return 0
    if n == 0 or m % n or Counter(other) - Counter(own):
        return None
    return from_factors(m // n, (Counter(own) - Counter(other)).elements())


def without_common_factors(a: Size, b: Size) -> tuple[Size, Size]:
    """Their ratio stays the same, wherever no size is 0."""
    (m, own), (n, other) = factored(a), factored(b)
    common = from_factors(math.gcd(m, n), (Counter(own) & Counter(other)).elements())
    left, right = exact_quotient(a, common), exact_quotient(b, common)
    return (a, b) if not (m and n) or left is None or right is None else (left, right)


def substituted(size: Size, dims: Mapping[str, Size]) -> Size:
    return decoded_size(encoded_size(size), dims) if dims else size


def multiplied_out(size: Size) -> Node:
    """In normal form, with no `ProductDim` left."""

    def expanded(node: Node) -> Node:
        if isinstance(node, ProductDim):
            return index.product(multiplied_out(size_from(each)) for each in node.factors)
        return node

    return rewrite((normal_of(size),), expanded)[0]


def dims_of(*sizes: Size) -> list[OpenSize]:
    """The named dims that they depend on, sorted by name."""
    found = {each for size in sizes for each in multiplied_out(size).variables}
    return [OpenSize(each) for each in sorted(found, key=operator.attrgetter("name"))]


def value_of(size: Size, dims: Mapping[str, int]) -> int:
    return _value(size, lambda each: dims[each.name])


def typical_of(size: Size) -> int:
    return _value(size, lambda each: each.typical)


def nominal(size: Size) -> int:
    """With every dim equally large. Choices that go by this do not change with `typical`."""
    return _value(size, lambda _: DEFAULT_TYPICAL)


def _value(size: Size, of_dim: Callable[[Any], int]) -> int:
    if not isinstance(size, OpenSize):
        return size

    def of_variable(each: Node) -> int:
        if isinstance(each, ProductDim):
            return math.prod(_value(size_from(factor), of_dim) for factor in each.factors)
        return of_dim(each)

    return evaluate(size.normal, {each: of_variable(each) for each in size.normal.variables})


def encoded_size(size: Size) -> Any:
    """As plain data, for JSON. A fixed size is its number."""

    def encoded(node: Node) -> Any:
        match node:
            case Const(value):
                return value
            case ProductDim():
                return ["product", *map(encoded, node.factors)]
            case Dim():
                return ["dim", node.name, node.typical]
            case Linear():
                return ["sum", node.offset, list(node.coefficients), *map(encoded, node.args)]
            case _:
                assert isinstance(node, Call)
                return [str(node.op), *map(encoded, node.args)]

    return encoded(normal_of(size))


def decoded_size(data: Any, dims: Mapping[str, Size] | None = None) -> Size:
    """With these sizes in place of the dims of their names."""

    def decoded(part: Any) -> Size:
        return decoded_size(part, dims)

    match data:
        case int():
            return data
        case ["dim", name, typical]:
            return dims[name] if dims and name in dims else open_size(name, typical)
        case ["product", *factors]:
            return math.prod(map(decoded, factors))
        case ["sum", offset, weights, *terms]:
            nodes = [normal_of(decoded(each)) for each in terms]
            return size_from(index.weighted_sum(zip(nodes, weights, strict=True), offset))
        case _:
            op, *operands = data
            return size_from(_OPERATIONS[Op(op)](*(normal_of(decoded(x)) for x in operands)))


_OPERATIONS = {
    Op.FLOORDIV: index.floordiv,
    Op.MOD: index.mod,
    Op.MIN: index.minimum,
    Op.MAX: index.maximum,
}
