"""Rebuilding expressions in normal form.

Integer and boolean expressions fold. Float arithmetic is left as written, since hardly any
identity survives NaN, infinities and signed zeros.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any

from metasched.ir.algebra import index
from metasched.ir.dtypes import DType
from metasched.ir.nodes import (
    FALSE,
    TRUE,
    ZERO,
    Call,
    Const,
    Linear,
    Node,
    Var,
    postorder,
    with_operands,
)
from metasched.ir.operations import COMPARISONS, Op

_INDEX_OPS: dict[Op, Callable[..., Node]] = {
    Op.ADD: index.add,
    Op.SUB: index.subtract,
    Op.MUL: index.multiply,
    Op.FLOORDIV: index.floordiv,
    Op.MOD: index.mod,
    Op.MIN: index.minimum,
    Op.MAX: index.maximum,
    Op.NEG: lambda a: index.scale(a, -1),
}
_EXACT_OPS: dict[Op, Callable[..., Any]] = {
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.LT: operator.lt,
    Op.LE: operator.le,
}
_FOLDED_FLOAT_OPS = frozenset((Op.SELECT, Op.CAST, Op.POW))
_MAX_MULTIPLIED_POWER = 4


def fold(op: Op, args: Sequence[Node], dtype: DType) -> Node:
    """`Call(op, args, dtype)` in normal form, given operands that are."""
    if dtype is DType.INT64 and op in _INDEX_OPS:
        return _INDEX_OPS[op](*args)
    if dtype.is_float and op not in _FOLDED_FLOAT_OPS:
        return Call(op, tuple(args), dtype)
    folded = _fold_special(op, args, dtype)
    node = Call(op, tuple(args), dtype) if folded is None else folded
    return Const(node.lo, dtype) if node.lo == node.hi else node


def _fold_special(op: Op, args: Sequence[Node], dtype: DType) -> Node | None:
    match op, args:
        case Op.SELECT, (condition, a, b):
            return a if condition is TRUE or a is b else b if condition is FALSE else None
        case Op.CAST, (a,) if a.dtype is dtype:
            return a
        case Op.CAST, (Call(Op.CAST, (a,)) as widened,) if _holds(widened.dtype, a):
            return fold(Op.CAST, (a,), dtype)
        case _, (Const(a), Const(b)) if op in _EXACT_OPS:
            return Const(_EXACT_OPS[op](a, b), dtype)
        case Op.NOT, (a,) if dtype is DType.BOOL:
            return _negate(a)
        case Op.AND | Op.OR, (a, b) if dtype is DType.BOOL:
            neutral, decisive = (TRUE, FALSE) if op is Op.AND else (FALSE, TRUE)
            if decisive in args:
                return decisive
            return b if a is neutral or a is b else a if b is neutral else None
        case Op.POW, (a, Const(n)) if n in range(1, _MAX_MULTIPLIED_POWER + 1):
            return reduce(lambda x, y: fold(Op.MUL, (x, y), dtype), [a] * int(n))
        case Op.SHR, (a, Const(n)) if dtype is DType.INT64 and 0 <= n < 62:
            return index.floordiv(a, Const(1 << n))
        case Op.SHL, (a, Const(n)) if dtype is DType.INT64 and 0 <= n < 62:
            return index.scale(a, 1 << n)
        case Op.AND, (a, Const(n)) if dtype is DType.INT64 and 0 <= n < 1 << 62 and not n & (n + 1):
            return index.mod(a, Const(n + 1))
        case _, (a, b) if op in COMPARISONS and a.dtype is DType.INT64:
            return _compare_indices(op, a, b)
    return None


def _holds(dtype: DType, value: Node) -> bool:
    """Whether a cast to `dtype` keeps the value exactly."""
    if value.dtype.is_float:
        return dtype.is_float and dtype.itemsize > value.dtype.itemsize
    return dtype.limits[0] <= value.lo and value.hi <= dtype.limits[1]


def _compare_indices(op: Op, a: Node, b: Node) -> Node | None:
    if op is Op.LE and a is ZERO:
        return index.nonnegative(b)
    gap = index.exact_difference(b, a)
    if gap is None:
        return None
    if op in (Op.LT, Op.LE):
        constraint = index.exact_sum(((gap, 1),), -(op is Op.LT))
        return constraint and index.nonnegative(constraint)
    if gap.lo > 0 or gap.hi < 0 or gap is ZERO:
        return Const((gap is ZERO) == (op is Op.EQ), DType.BOOL)
    return None


def _negate(condition: Node) -> Node | None:
    if isinstance(condition, Const):
        return Const(not condition.value, DType.BOOL)
    if (constraint := index.constraint_of(condition)) is not None:
        return index.nonnegative(index.room_below(constraint, ZERO))
    match condition:
        case Call(Op.NOT, (operand,)):
            return operand
        case Call(Op.EQ | Op.NE as op, operands):
            return Call(Op.NE if op is Op.EQ else Op.EQ, operands, DType.BOOL)
        case _:
            return None


def negate(condition: Node) -> Node:
    return fold(Op.NOT, (condition,), DType.BOOL)


def all_of(conditions: Iterable[Node]) -> Node:
    result: Node = TRUE
    for condition in conditions:
        result = fold(Op.AND, (result, condition), DType.BOOL)
    return result


def select(condition: Node, a: Node, b: Node) -> Node:
    return fold(Op.SELECT, (condition, a, b), a.dtype)


def cast(value: Node, dtype: DType) -> Node:
    return fold(Op.CAST, (value,), dtype)


def conjuncts(condition: Node) -> list[Node]:
    """Simple conditions that all hold exactly when `condition` does."""
    found: list[Node] = []
    seen: set[Node] = {TRUE}
    pending = [condition]
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        match node:
            case Call(Op.AND, operands):
                pending.extend(reversed(operands))
            case Call(Op.NOT, (Call(Op.OR, operands),)):
                pending.extend(negate(operand) for operand in reversed(operands))
            case _:
                found.append(node)
    return found


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """`node` on other operands, in normal form."""
    if isinstance(node, Linear):
        return _rebuilt_sum(node, tuple(args))
    if isinstance(node, Call):
        return fold(node.op, args, node.dtype)
    return with_operands(node, tuple(args))


@lru_cache(maxsize=1 << 13)
def _rebuilt_sum(node: Linear, args: tuple[Node, ...]) -> Node:
    """The copies of an unrolled body share most of their indices."""
    return index.weighted_sum(zip(args, node.coefficients, strict=True), node.offset)


def rewrite(
    roots: Sequence[Node],
    change: Callable[[Node], Node],
    enter: Callable[[Node], object] | None = None,
) -> list[Node]:
    """Rebuild bottom up, passing each rebuilt node through `change`. Others stay as they are."""
    done: dict[Node, Node] = {}
    for node in postorder(roots, enter):
        done[node] = change(rebuild(node, [done.get(arg, arg) for arg in node.args]))
    return [done.get(root, root) for root in roots]


def substitute_all(roots: Sequence[Node], values: Mapping[Var, Node]) -> list[Node]:
    """Replace variables, all at once."""
    done: dict[Node, Node] = dict(values.items())
    for node in _users_of(frozenset(values), tuple(roots)):
        done[node] = rebuild(node, [done.get(arg, arg) for arg in node.args])
    return [done.get(root, root) for root in roots]


@lru_cache(maxsize=256)
def _users_of(variables: frozenset[Var], roots: tuple[Node, ...]) -> list[Node]:
    """Unrolling asks this once for each copy of a body."""
    return postorder(roots, lambda node: node.args and not variables.isdisjoint(node.variables))


def assuming(roots: Sequence[Node], known: Mapping[Node, Node]) -> list[Node]:
    """Replace whole expressions, such as conditions whose truth is known."""
    done = dict(known)
    for node in postorder(roots, lambda node: node.args and node not in known):
        if any(arg in done for arg in node.args):
            done[node] = rebuild(node, [done.get(arg, arg) for arg in node.args])
    return [done.get(root, root) for root in roots]


def substitute(root: Node, values: Mapping[Var, Node]) -> Node:
    return substitute_all((root,), values)[0] if root.variables else root


def evaluate(size: Node, values: Mapping[Any, int]) -> int:
    """The number that an expression of sizes stands for."""
    if not isinstance(size, Const):
        (size,) = rewrite(
            (size,), lambda node: Const(values[node]) if isinstance(node, Var) else node
        )
    assert isinstance(size, Const), "a size holds only constants and dims"
    return int(size.value)
