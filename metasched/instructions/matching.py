"""Whether a term has the form of an instruction's, and which parts of it are then the operands."""

import itertools
from collections.abc import Iterator
from functools import lru_cache

from metasched.instructions.instruction import Instruction
from metasched.instructions.meaning import Vector
from metasched.ir.algebra.simplify import cast
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call, Linear, Node
from metasched.ir.operations import Op, may_wrap

_COMMUTATIVE = (Op.ADD, Op.MUL, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR)
_WIDENABLE = (Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.ABS, Op.MIN, Op.MAX)
_EXACT_UP_TO = {DType.FLOAT16: 1 << 11, DType.BFLOAT16: 1 << 8}

_Bound = dict[int, Node]
"""The expression for each operand that has been met so far, by its number."""


@lru_cache(maxsize=4096)
def matches(instruction: Instruction, term: Node) -> tuple[tuple[Node, ...], ...]:
    """Each way to give the operands expressions, of their own types, so that the terms are equal.

    An operand may be any expression whose values it is known to hold.
    """
    found = _unify(instruction, instruction.meaning.term, term, {})
    return tuple(dict.fromkeys(tuple(bound[n] for n in sorted(bound)) for bound in found))


def _unify(
    instruction: Instruction, pattern: Node, subject: Node, bound: _Bound
) -> Iterator[_Bound]:
    meaning = instruction.meaning
    if pattern.dtype is not subject.dtype:
        return
    read = pattern.args[0] if isinstance(pattern, Call) and pattern.op is Op.CAST else pattern
    if read in meaning.loads:
        number = meaning.loads.index(read)
        operand = _as_operand(meaning.operands[number], subject)
        if operand is None and instruction.converts_integers:
            operand = _as_small_float(meaning.operands[number].dtype, subject)
        if operand is not None and bound.get(number, operand) is operand:
            yield bound | {number: operand}
        return
    subject = widened_first(subject)
    if pattern is subject:
        yield bound
    for order in _pairings(pattern, subject):
        partial = [bound]
        for own, theirs in zip(pattern.args, order, strict=True):
            partial = [new for old in partial for new in _unify(instruction, own, theirs, old)]
        yield from partial


def _pairings(pattern: Node, subject: Node) -> list[tuple[Node, ...]]:
    """The orders in which the subject's operands could stand for the pattern's."""
    if len(pattern.args) != len(subject.args):
        return []
    if isinstance(pattern, Call) and isinstance(subject, Call) and pattern.op is subject.op:
        return [subject.args, subject.args[::-1]] if pattern.op in _COMMUTATIVE else [subject.args]
    # Sums in int64 are held in a normal form.
    if isinstance(pattern, Linear) and isinstance(subject, Linear):
        weights = dict(zip(subject.args, subject.coefficients, strict=True))
        orders = itertools.permutations(subject.args) if pattern.offset == subject.offset else ()
        return [x for x in orders if tuple(weights[atom] for atom in x) == pattern.coefficients]
    return []


def _as_operand(operand: Vector, value: Node) -> Node | None:
    """The value in the operand's type, if that changes nothing."""
    if operand.dtype.is_integer and value.dtype.is_integer:
        low, high = operand.value_range
        return cast(value, operand.dtype) if low <= value.lo and value.hi <= high else None
    if isinstance(value, Call) and value.op is Op.CAST and value.dtype is not operand.dtype:
        value = value.args[0]
    return value if value.dtype is operand.dtype else None


def _as_small_float(dtype: DType, value: Node) -> Node | None:
    match value:
        case Call(Op.CAST, (whole,)) if whole.dtype.is_integer and dtype in _EXACT_UP_TO:
            return cast(whole, dtype) if max(-whole.lo, whole.hi) <= _EXACT_UP_TO[dtype] else None
        case _:
            return None


def widened_first(node: Node) -> Node:
    """`int32(a * b)` as `int32(a) * int32(b)`, where the narrow product cannot wrap."""
    match node:
        case Call(Op.CAST, (Call(op, operands) as inner,)) if op in _WIDENABLE:
            widens = inner.dtype.is_integer and node.dtype.is_integer
            widens = widens and (node.lo, node.hi) == (inner.lo, inner.hi)
            widens = widens and node.dtype.itemsize > inner.dtype.itemsize
            if widens and not may_wrap(op, inner.dtype, [(x.lo, x.hi) for x in operands]):
                return Call(op, tuple(cast(x, node.dtype) for x in operands), node.dtype)
    return node
