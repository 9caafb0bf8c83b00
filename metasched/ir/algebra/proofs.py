"""Symbolic bounds on indices. Every answer is safe, and "not proved" is always an answer."""

from collections.abc import Iterable, Mapping, Sequence

from metasched.ir.algebra import index
from metasched.ir.nodes import ZERO, Call, Const, Node, Var
from metasched.ir.operations import Op

Extents = Mapping[Var, Node]
"""Variables that count from 0, outermost first. An extent may use the variables before it."""

_MAX_CASE_DEPTH = 6
_MAX_FACTS = 32


def extreme(value: Node, extents: Extents, *, upper: bool) -> Node:
    """A bound on `value` over the given variables, in terms of all others."""
    # Innermost first, so that what an extent brings in can cancel against the outer terms.
    for variable, extent in reversed(list(extents.items())):
        if variable in value.variables:
            value = _eliminate(value, variable, index.shift(extent, -1), upper)
    return value


def _eliminate(value: Node, variable: Var, last: Node, upper: bool) -> Node:
    if variable not in value.variables:
        return value
    if index.wraps(value):
        return Const(value.hi if upper else value.lo)
    offset, terms = index.terms_of(value)
    parts = [(_bound_atom(atom, variable, last, upper == (n > 0)), n) for atom, n in terms.items()]
    return index.exact_sum(parts, offset) or Const(value.hi if upper else value.lo)


def _bound_atom(atom: Node, variable: Var, last: Node, upper: bool) -> Node:
    if variable not in atom.variables:
        return atom
    match atom:
        case Var():
            return last if upper else ZERO
        case Call(Op.FLOORDIV, (a, b)) if b.lo >= 0 and variable not in b.variables:
            return index.floordiv(_eliminate(a, variable, last, upper), b)
        case Call(Op.MIN | Op.MAX as op, operands):
            pick = index.minimum if op is Op.MIN else index.maximum
            return pick(*(_eliminate(operand, variable, last, upper) for operand in operands))
        case Call(Op.MOD, (_, b)) if upper and b.lo >= 0 and variable not in b.variables:
            return index.minimum(index.maximum(index.shift(b, -1), ZERO), Const(atom.hi))
    return Const(atom.hi if upper else atom.lo)


def proves_nonnegative(value: Node, extents: Extents, facts: Iterable[Node] = ()) -> bool:
    """Whether `value >= 0` throughout the extents, given conditions that are known to hold."""
    if value.lo >= 0:
        return True
    known = [constraint for fact in facts if (constraint := index.constraint_of(fact)) is not None]
    # Whatever is evaluated inside a loop may assume that the loop runs.
    known += [index.shift(extent, -1) for extent in extents.values() if extent.lo <= 0]
    known = known[-_MAX_FACTS:]
    known += [implied for constraint in known for implied in _undivided(constraint)]
    return _prove(value, extents, known, _MAX_CASE_DEPTH)


def _undivided(constraint: Node) -> list[Node]:
    """The same fact without a division: with a coefficient of 1 or -1, `_cases` loses nothing."""
    divisions = [
        (atom, weight)
        for atom, weight in index.terms_of(constraint)[1].items()
        if abs(weight) == 1 and isinstance(atom, Call) and atom.op is Op.FLOORDIV
    ]
    cases = _cases(constraint, *divisions[0]) if divisions and not index.wraps(constraint) else None
    return [fact for fact in cases[1] if fact] if cases else []


def without_division(constraint: Node, variable: Var) -> Node:
    """The same constraint, multiplied out where it adds or subtracts a quotient of the variable."""
    for atom, weight in index.terms_of(constraint)[1].items():
        is_quotient = isinstance(atom, Call) and atom.op is Op.FLOORDIV and not index.wraps(atom)
        if is_quotient and abs(weight) == 1 and variable in atom.variables:
            cases = _cases(constraint, atom, weight)
            if cases and (product := cases[1][0]) and not index.wraps(product):
                return product
    return constraint


def _prove(value: Node | None, extents: Extents, known: Sequence[Node], depth: int) -> bool:
    if value is None or index.wraps(value):
        return False
    for candidate in (value, *(index.exact_difference(value, constraint) for constraint in known)):
        if candidate is not None and extreme(candidate, extents, upper=False).lo >= 0:
            return True
    if depth == 0:
        return False
    for form in dict.fromkeys((value, extreme(value, extents, upper=False))):
        for atom, weight in index.terms_of(form)[1].items():
            cases = _cases(form, atom, weight)
            if cases:
                needed, goals = cases
                if needed is all:
                    return all(_prove(goal, extents, known, depth - 1) for goal in goals)
                if any(_prove(goal, extents, known, depth - 1) for goal in goals):
                    return True
                break
    return False


def _cases(value: Node, atom: Node, weight: int) -> tuple[object, list[Node | None]] | None:
    """Goals without `atom`, `all` or `any` of which imply `value >= 0`. None cannot be proved."""
    rest = index.partition(value, lambda each: each is atom)[1]
    match atom:
        case Call(Op.MIN | Op.MAX as op, operands):
            goals = [index.exact_sum(((rest, 1), (operand, weight))) for operand in operands]
            return (all if (op is Op.MIN) == (weight > 0) else any), goals
        case Call(Op.FLOORDIV, (a, Const(divisor))) if divisor > 0:
            # divisor * (a // divisor) lies in (a - divisor, a], and `value` is a whole number.
            lost = max(weight, 0) * (divisor - 1)
            return any, [index.exact_sum(((rest, divisor), (a, weight)), divisor - 1 - lost)]
    return None
