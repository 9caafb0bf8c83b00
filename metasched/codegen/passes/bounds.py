"""Turn a test that fills a loop into the loop's bounds.

Before: a loop's whole body is an `If` on an inequality that is linear in the loop's variable.
After: the loop is cut in two where the test changes, and each part holds one side of the `If`.
"""

from typing import NamedTuple

from metasched.codegen.statements import NOTHING, For, If, Statement, block, loop
from metasched.codegen.traversal import map_children
from metasched.ir.algebra import index
from metasched.ir.algebra.proofs import without_division
from metasched.ir.algebra.simplify import conjuncts, substitute
from metasched.ir.nodes import ZERO, Const, Node, Var
from metasched.schedule.state import LoopKind


class _Boundary(NamedTuple):
    """A condition changes at this iteration. It holds either from there on, or before it."""

    iteration: Node
    holds_after: bool


def tighten_bounds(statement: Statement) -> Statement:
    match statement:
        case For(kind=LoopKind.SERIAL, body=If() as test):
            return _cut_at_boundary(statement, test)
        case For(kind=LoopKind.PARALLEL, body=If() as test) if test.otherwise is NOTHING:
            return _cut_at_boundary(statement, test)
        case _:
            return map_children(statement, tighten_bounds)


def guarded_range(whole: For) -> tuple[Node, Node, Statement]:
    """The loop's bounds, less the iterations that its guards rule out, and the guarded body."""
    begin, end, body = whole.begin, whole.end, whole.body
    while isinstance(body, If) and body.otherwise is NOTHING:
        if (boundary := _boundary_of(body.condition, whole.variable)) is None:
            break
        if boundary.holds_after:
            begin = index.maximum(begin, boundary.iteration)
        else:
            end = index.minimum(end, boundary.iteration)
        body = body.then
    return begin, end, body


def passing_range(whole: For, condition: Node) -> tuple[Node, Node] | None:
    """The iterations in which it holds. None unless each of its parts bounds the variable."""
    begin, end = whole.begin, whole.end
    for part in conjuncts(condition):
        if (boundary := _boundary_of(part, whole.variable)) is None:
            return None
        if boundary.holds_after:
            begin = index.maximum(begin, boundary.iteration)
        else:
            end = index.minimum(end, boundary.iteration)
    return begin, end


def _cut_at_boundary(whole: For, test: If) -> Statement:
    if (boundary := _boundary_of(test.condition, whole.variable)) is None:
        return map_children(whole, tighten_bounds)

    def part(begin: Node, end: Node, body: Statement) -> Statement:
        return tighten_bounds(loop(whole.variable, begin, end, whole.kind, body))

    early, late = (
        (test.otherwise, test.then) if boundary.holds_after else (test.then, test.otherwise)
    )
    before = part(whole.begin, index.minimum(whole.end, boundary.iteration), early)
    after = part(index.maximum(whole.begin, boundary.iteration), whole.end, late)
    return block([before, after])


def _boundary_of(condition: Node, variable: Var) -> _Boundary | None:
    """None unless the condition compares indices that are linear in the variable."""
    constraint = index.constraint_of(condition)
    if constraint is None or index.wraps(constraint):
        return None
    constraint = without_division(constraint, variable)
    if not (stride := index.stride_of(constraint, variable)):
        return None
    steps_to_zero = index.floordiv(substitute(constraint, {variable: ZERO}), Const(abs(stride)))
    if stride > 0:
        iteration = index.exact_sum(((steps_to_zero, -1),))
    else:
        iteration = index.exact_sum(((steps_to_zero, 1),), 1)
    return None if iteration is None else _Boundary(iteration, holds_after=stride > 0)
