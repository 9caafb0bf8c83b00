"""Where a mask on indices makes a reduction's terms its identity, seen through earlier stages.

A mask is known by a constraint: an index expression that is negative at the masked points. It may
read the workload's inputs, as `lengths[b] - 1 - k` does.
"""

import math
import operator
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from metasched.ir.algebra import index
from metasched.ir.algebra.proofs import extreme, proves_nonnegative
from metasched.ir.algebra.simplify import conjuncts, negate, substitute
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call, Const, Load, Node, Var, loads_in, postorder
from metasched.ir.operations import Op
from metasched.schedule.body import Body, Buffer, Role
from metasched.schedule.state import StageState, State

_MOST_CONSTRAINTS = 8
_KEEP_FINITE = frozenset(
    {Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX, Op.NEG, Op.ABS, Op.CAST, Op.SELECT}
    | {Op.TANH, Op.ERF, Op.SIGMOID, Op.SIN, Op.COS, Op.ATAN}
)


class _Facts(NamedTuple):
    """Of one value: the constant that it is where each constraint is negative.

    A `finite` one is so whenever the inputs are, short of an overflow.
    """

    masked: tuple[tuple[Node, Const], ...] = ()
    finite: bool = False


_Known = tuple[tuple[tuple[Var, ...], _Facts], ...]
"""For each buffer that a body reads: the point at which it is written, and its facts there."""


def constraints_of(condition: Node) -> list[Node]:
    """Index expressions, none of which is negative where the condition holds."""
    constraints: list[Node | None] = []
    for part in conjuncts(condition):
        match part:
            case _ if not all(buffer.role is Role.INPUT for buffer in part.reads):
                pass
            case _ if (constraint := index.constraint_of(part)) is not None:
                constraints.append(constraint)
            case Call(Op.EQ | Op.LE | Op.LT as op, (a, b)) if a.dtype is DType.INT64:
                a, b = _within_reach(a, b), _within_reach(b, a)
                constraints.append(index.exact_sum(((b, 1), (a, -1)), -(op is Op.LT)))
                if op is Op.EQ:
                    constraints.append(index.exact_difference(a, b))
    return [
        side
        for constraint in constraints
        if constraint and not index.wraps(constraint)
        for side in _sides(constraint)
        if side and side.lo < 0 and not index.wraps(side)
    ]


def _sides(constraint: Node) -> list[Node | None]:
    """A band that is written with `abs` has two edges, and each of them can bound a loop."""
    for atom, weight in index.terms_of(constraint)[1].items():
        if isinstance(atom, Call) and atom.op is Op.ABS and weight < 0 and atom.lo >= 0:
            rest = index.partition(constraint, partial(operator.is_, atom))[1]
            return [index.exact_sum(((rest, 1), (atom.args[0], n))) for n in (weight, -weight)]
    return [constraint]


def _within_reach(value: Node, other: Node) -> Node:
    """A 64-bit length from data compares the same when it is clamped, and then cannot wrap."""
    if not value.reads or other.reads or max(-other.lo, other.hi) > 1 << 60:
        return value
    return index.minimum(index.maximum(value, Const(other.lo - 1)), Const(other.hi + 1))


def idle_constraints(state: State, stage: StageState) -> tuple[Node, ...]:
    """Where one of these is negative, the stage's term is its identity, and yet is not left out."""
    known: dict[Buffer, tuple[tuple[Var, ...], _Facts]] = {}

    def known_to(body: Body) -> _Known:
        return tuple(known.get(each, ((), _Facts(finite=True))) for each in body.reads)

    for id in state.order[: state.order.index(stage.id)]:
        body = state.stages[id].body
        for output, facts in zip(body.outputs, _stored_facts(body, known_to(body)), strict=True):
            known[output] = tuple(axis.variable for axis in body.spatial), facts
    tested = tested_constraints(stage.body)
    fresh = [x for x in _idle_constraints(stage.body, known_to(stage.body)) if x not in tested]
    return tuple(constraint for constraint in fresh if _reads_in_bounds(constraint, stage.body))


def _reads_in_bounds(constraint: Node, body: Body) -> bool:
    """Whether it can be evaluated at every point, without the `where`s that it stood under."""
    axes = {axis.variable: axis.extent for axis in body.axes}
    return all(
        proves_nonnegative(at, axes) and proves_nonnegative(index.room_below(at, extent), axes)
        for load in loads_in((constraint,))
        for at, extent in zip(load.args, load.source.extents, strict=True)
    )


def tested_constraints(body: Body) -> list[Node]:
    return [constraint for condition in body.conditions for constraint in constraints_of(condition)]


@lru_cache(maxsize=1024)
def _idle_constraints(body: Body, known: _Known) -> tuple[Node, ...]:
    assert body.combiner
    facts = _facts_in(body.terms, body, known)
    masked = [dict(facts[term].masked) for term in body.terms]
    pairs = list(zip(masked, body.combiner.identity, strict=True))
    return tuple(x for x in masked[0] if all(each.get(x) is identity for each, identity in pairs))


@lru_cache(maxsize=4096)
def _stored_facts(body: Body, known: _Known) -> tuple[_Facts, ...]:
    if body.form:
        return tuple(_Facts() for _ in body.results)
    totals: dict[Node, _Facts] = {}
    if combiner := body.combiner:
        axes = {axis.variable: axis.extent for axis in body.reduce}
        constraints = (*_idle_constraints(body, known), *tested_constraints(body))
        widest = [extreme(constraint, axes, upper=True) for constraint in constraints]
        usable = [x for x in widest if x.lo < 0 and all(b.role is Role.INPUT for b in x.reads)]
        facts = _facts_in(body.terms, body, known)
        is_sum = all(isinstance(x, Call) and x.op is Op.ADD for x in combiner.results)
        finite = is_sum and len(body.terms) == 1 and facts[body.terms[0]].finite
        for total, identity in zip(combiner.left, combiner.identity, strict=True):
            assert isinstance(identity, Const)
            totals[total] = _Facts(tuple((constraint, identity) for constraint in usable), finite)
    facts = _facts_in(body.results, body, known, totals)

    def without_totals(own: _Facts) -> _Facts:
        """A `where` may compare an integer total, which means nothing outside this stage."""
        masked = tuple(pair for pair in own.masked if pair[0].variables.isdisjoint(totals))
        return own._replace(masked=masked)

    return tuple(without_totals(facts[result]) for result in body.results)


def _facts_in(
    roots: Iterable[Node], body: Body, known: _Known, given: Mapping[Node, _Facts] = {}
) -> dict[Node, _Facts]:
    buffers, facts = dict(zip(body.reads, known, strict=True)), dict(given)
    for node in postorder(roots, lambda node: node not in given):
        masked: dict[Node, Const] = {}
        match node:
            case Const(value):
                finite = math.isfinite(value)
            case Load(source, subscripts):
                point, stored = buffers[source]
                finite = stored.finite
                if all(b.role is Role.INPUT for subscript in subscripts for b in subscript.reads):
                    at = dict(zip(point, subscripts, strict=False))
                    masked = {
                        substitute(constraint, at): value for constraint, value in stored.masked
                    }
            case Call(op, operands):
                finite = _is_clamped(node) or (
                    op in _KEEP_FINITE and all(facts[each].finite for each in operands)
                )
                masked = _masked_call(node, facts)
            case _:
                finite = False
        kept = [pair for pair in masked.items() if pair[0].lo < 0 and not index.wraps(pair[0])]
        facts[node] = _Facts(tuple(kept[:_MOST_CONSTRAINTS]), finite or not node.dtype.is_float)
    return facts


def _is_clamped(node: Node) -> bool:
    match node:
        case Call(Op.MIN, (Call(Op.MAX, (_, Const(low))), Const(high))):
            return math.isfinite(low) and math.isfinite(high)
        case _:
            return False


def _masked_call(call: Call, facts: Mapping[Node, _Facts]) -> dict[Node, Const]:
    def value_of(operand: Node, constraint: Node) -> Const | None:
        return (
            operand if isinstance(operand, Const) else dict(facts[operand].masked).get(constraint)
        )

    constraints = dict.fromkeys(
        constraint for each in call.args for constraint, _ in facts[each].masked
    )
    found: dict[Node, Const | None] = {}
    if call.op is Op.SELECT:
        condition, a, b = call.args
        found = {x: value_of(a, x) for x in constraints if value_of(a, x) is value_of(b, x)}
        found |= {x: value_of(b, x) for x in constraints_of(condition)}
        found |= {x: value_of(a, x) for x in constraints_of(negate(condition))}
    else:
        for constraint in constraints:
            values = [value_of(each, constraint) for each in call.args]
            others = [each for each, value in zip(call.args, values, strict=True) if not value]
            if all(facts[each].finite for each in others):
                found[constraint] = _folded(call, [x.value if x else None for x in values])
    return {constraint: value for constraint, value in found.items() if value}


def _folded(call: Call, values: list[float | None]) -> Const | None:
    """What becomes of a zero or an infinity. An operand that is None is some finite number."""
    result: float | None = None
    match call.op, values:
        case Op.CAST, [0]:
            result = 0
        case Op.CAST, [float(a)] if math.isinf(a) and call.dtype.is_float:
            result = a
        case Op.NEG | Op.ABS, [float(a)] if math.isinf(a):
            result = -a if call.op is Op.NEG else math.inf
        case Op.EXP, [a] if a == -math.inf:
            result = 0
        case Op.MUL, [0, None] | [None, 0]:
            result = 0
        case Op.ADD | Op.SUB, [float(a), None] if math.isinf(a):
            result = a
        case Op.ADD, [None, float(b)] if math.isinf(b):
            result = b
        case Op.MUL, [a, b] if a is not None and b is not None and not _is_ordinary(a * b):
            result = a * b if 0 in values or not math.isfinite(a + b) else None
        case Op.DIV, [a, b] if a is not None and not _is_ordinary(a) and b and _is_ordinary(b):
            result = a / b
    # A sum does not tell -0.0 from 0.0, and nothing here divides by either.
    return None if result is None else Const(result + 0, call.dtype)


def _is_ordinary(value: float) -> bool:
    return value != 0 and math.isfinite(value)
