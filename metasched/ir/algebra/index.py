"""Index algebra: int64 expressions in one normal form.

An index is a constant, an atom, or a `Linear` sum of atoms. An atom is a variable, a floor division
or modulo, a product, or any other int64 node. Sums and products are exact in wrapping arithmetic;
the rules for division and comparison apply only where ranges show that nothing wraps.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, reduce
from math import gcd
from operator import attrgetter

from metasched.ir.dtypes import DType
from metasched.ir.nodes import FALSE, ONE, TRUE, ZERO, Call, Const, Linear, Node, Var
from metasched.ir.operations import Op

Terms = dict[Node, int]

_INT64 = DType.INT64
_MAX_EXPANDED_TERMS = 64
_by_order = attrgetter("order")


def terms_of(index: Node) -> tuple[int, Terms]:
    if isinstance(index, Linear):
        return index.offset, dict(zip(index.args, index.coefficients, strict=True))
    return (index.value, {}) if isinstance(index, Const) else (0, {index: 1})


@lru_cache(maxsize=4096)
def variable_part(index: Node) -> Node:
    return shift(index, -terms_of(index)[0])


def linear(offset: int, terms: Terms) -> Node:
    """The normal form of `offset + sum(coefficient * atom)`."""
    atoms = sorted([atom for atom, coefficient in terms.items() if coefficient], key=_by_order)
    if not atoms:
        return Const(_INT64.wrap(offset))
    if len(atoms) == 1 and offset == 0 and terms[atoms[0]] == 1:
        return atoms[0]
    for atom in atoms:
        if isinstance(atom, Call) and atom.op is Op.MOD:
            rejoined = _rejoin(offset, terms, atom)
            if rejoined is not None:
                return rejoined
    form = Linear(offset, tuple(atoms), tuple([terms[atom] for atom in atoms]))
    if form.wraps and any(n != _INT64.wrap(n) for n in (offset, *form.coefficients)):
        return linear(_INT64.wrap(offset), {atom: _INT64.wrap(terms[atom]) for atom in atoms})
    return Const(form.lo) if form.lo == form.hi else form


def _rejoin(offset: int, terms: Terms, remainder: Call) -> Node | None:
    """Turn `c * (x // c) + x % c` back into `x`, which makes fused loops contiguous again."""
    dividend, divisor = remainder.args
    if not isinstance(divisor, Const) or divisor.value <= 0:
        return None
    quotient, weight = floordiv(dividend, divisor), terms[remainder]
    if terms.get(quotient) != weight * divisor.value:
        return None
    others = [(atom, n) for atom, n in terms.items() if atom not in (quotient, remainder)]
    return weighted_sum([*others, (dividend, weight)], offset)


def weighted_sum(parts: Iterable[tuple[Node, int]], offset: int = 0) -> Node:
    return linear(*_collect(parts, offset))


def exact_sum(parts: Sequence[tuple[Node, int]], offset: int = 0) -> Node | None:
    """The sum as whole numbers, which is what proofs need. None if it or a part may wrap."""
    offset, terms = _collect(parts, offset)
    low, high = _INT64.limits
    if any(wraps(part) for part, _ in parts) or not all(
        low <= n <= high for n in (offset, *terms.values())
    ):
        return None
    total = linear(offset, terms)
    return None if wraps(total) else total


def _collect(parts: Iterable[tuple[Node, int]], offset: int) -> tuple[int, Terms]:
    terms: Terms = {}
    for part, weight in parts:
        if isinstance(part, Const):
            offset += part.value * weight
        elif isinstance(part, Linear):
            offset += part.offset * weight
            for atom, coefficient in zip(part.args, part.coefficients, strict=True):
                terms[atom] = terms.get(atom, 0) + coefficient * weight
        else:
            terms[part] = terms.get(part, 0) + weight
    return offset, terms


@lru_cache(maxsize=1 << 14)
def add(a: Node, b: Node) -> Node:
    return b if a is ZERO else a if b is ZERO else weighted_sum(((a, 1), (b, 1)))


def subtract(a: Node, b: Node) -> Node:
    return a if b is ZERO else weighted_sum(((a, 1), (b, -1)))


@lru_cache(maxsize=1 << 14)
def shift(a: Node, offset: int) -> Node:
    return weighted_sum(((a, 1),), offset) if offset else a


@lru_cache(maxsize=1 << 14)
def scale(a: Node, weight: int) -> Node:
    return a if weight == 1 else weighted_sum(((a, weight),))


def multiply(a: Node, b: Node) -> Node:
    if isinstance(b, Const):
        return scale(a, b.value)
    if isinstance(a, Const):
        return scale(b, a.value)
    (offset_a, terms_a), (offset_b, terms_b) = terms_of(a), terms_of(b)
    if len(terms_a) * len(terms_b) > _MAX_EXPANDED_TERMS:
        return _commuted(Op.MUL, a, b)
    parts = [
        (_commuted(Op.MUL, x, y), m * n) for x, m in terms_a.items() for y, n in terms_b.items()
    ]
    return weighted_sum([*parts, (a, offset_b), (b, offset_a)], -offset_a * offset_b)


def product(factors: Iterable[Node]) -> Node:
    return reduce(multiply, factors, ONE)


def _atom(op: Op, a: Node, b: Node) -> Node:
    node = Call(op, (a, b), _INT64)
    return Const(node.lo) if node.lo == node.hi else node


def _commuted(op: Op, a: Node, b: Node) -> Node:
    return _atom(op, a, b) if a.order <= b.order else _atom(op, b, a)


def wraps(index: Node) -> bool:
    return isinstance(index, Linear) and index.wraps


def floordiv(a: Node, b: Node) -> Node:
    return _divide(a, b)[0]


def mod(a: Node, b: Node) -> Node:
    return _divide(a, b)[1]


@lru_cache(maxsize=1 << 12)
def ceildiv(a: Node, b: Node) -> Node:
    return floordiv(shift(add(a, b), -1), b)


@lru_cache(maxsize=1 << 14)
def _divide(a: Node, b: Node) -> tuple[Node, Node]:
    """Quotient and remainder, derived together so that `_rejoin` recognizes the pair."""
    if b is ONE:
        return a, ZERO
    if b is ZERO:
        return ZERO, ZERO
    if isinstance(b, Const) and isinstance(a, Const):
        return Const(_INT64.wrap(a.value // b.value)), Const(a.value % b.value)
    if isinstance(b, Const) and b.value > 0 and not wraps(a):
        whole, rest = _split_multiples(a, b.value)
        if not wraps(rest):
            quotient, remainder = _divide_rest(rest, b.value)
            return add(whole, quotient), remainder
    return _atom(Op.FLOORDIV, a, b), _atom(Op.MOD, a, b)


def _split_multiples(a: Node, divisor: int) -> tuple[Node, Node]:
    """`whole` and `rest` with `a == divisor * whole + rest`."""
    offset, terms = terms_of(a)
    whole = {atom: n // divisor for atom, n in terms.items() if n % divisor == 0}
    rest = {atom: n for atom, n in terms.items() if n % divisor}
    return linear(offset // divisor, whole), linear(offset % divisor, rest)


def _divide_rest(a: Node, divisor: int) -> tuple[Node, Node]:
    period = a.lo // divisor
    if period == a.hi // divisor:
        return Const(period), shift(a, -period * divisor)
    steps = {gcd(n, divisor) for n in terms_of(a)[1].values()} - {1}
    for step in sorted(steps, reverse=True):
        coarse, fine = _split_multiples(a, step)
        if fine.lo >= 0 and fine.hi < step and not wraps(coarse):
            quotient, remainder = _divide(coarse, Const(divisor // step))
            return quotient, add(scale(remainder, step), fine)
    quotient, remainder = _atom(Op.FLOORDIV, a, Const(divisor)), _atom(Op.MOD, a, Const(divisor))
    match a:
        case Call(Op.FLOORDIV, (inner, Const(first))) if 0 < first * divisor < 1 << 62:
            quotient = floordiv(inner, Const(first * divisor))
        case Call(Op.MOD, (inner, Const(first))) if first > 0 and first % divisor == 0:
            remainder = mod(inner, Const(divisor))
    return quotient, remainder


def _known_order(a: Node, b: Node) -> tuple[Node, Node] | None:
    """The lesser and the greater, where that does not depend on any variable."""
    if a.hi <= b.lo or a is b:
        return a, b
    if b.hi <= a.lo:
        return b, a
    gap = exact_difference(b, a)
    if gap is None:
        return None
    return (a, b) if gap.lo >= 0 else (b, a) if gap.hi <= 0 else None


def exact_difference(a: Node, b: Node) -> Node | None:
    return exact_sum(((a, 1), (b, -1)))


def minimum(a: Node, b: Node) -> Node:
    ordered = _known_order(a, b)
    return ordered[0] if ordered else _commuted(Op.MIN, a, b)


def maximum(a: Node, b: Node) -> Node:
    ordered = _known_order(a, b)
    return ordered[1] if ordered else _commuted(Op.MAX, a, b)


def nonnegative(constraint: Node) -> Node:
    """The condition `0 <= constraint`: the one form that every comparison of indices takes.

    As in polyhedral compilers, a constraint is an index that must not be negative. `i < n` has the
    constraint `n - i - 1`. The guards and limits of a loop nest are constraints too.
    """
    if constraint.lo >= 0:
        return TRUE
    if constraint.hi < 0:
        return FALSE
    return Call(Op.LE, (ZERO, constraint), DType.BOOL)


def constraint_of(condition: Node) -> Node | None:
    """The inverse of `nonnegative`."""
    if isinstance(condition, Call) and condition.op is Op.LE and condition.args[0] is ZERO:
        return condition.args[1]
    return None


def room_below(index: Node, limit: Node) -> Node:
    """What is nonnegative exactly when `index < limit`."""
    return weighted_sum(((limit, 1), (index, -1)), -1)


def partition(index: Node, selected: Callable[[Node], object]) -> tuple[Node, Node]:
    """The sum of the terms whose atom is selected, and the rest, which keeps the offset."""
    offset, terms = terms_of(index)
    chosen = {atom: n for atom, n in terms.items() if selected(atom)}
    return linear(0, chosen), linear(offset, {a: n for a, n in terms.items() if a not in chosen})


def stride_of(index: Node, variable: Var) -> int | None:
    """The coefficient of `variable`, or None if the index is not linear in it."""
    if variable not in index.variables:
        return 0
    terms = terms_of(index)[1]
    nested = any(variable in atom.variables for atom in terms if atom is not variable)
    return None if nested else terms[variable]


def alignment(index: Node) -> tuple[int, int]:
    """`(step, offset)` such that the index is `offset` plus a multiple of `step`."""
    offset, terms = terms_of(index)
    return gcd(*terms.values()), offset
