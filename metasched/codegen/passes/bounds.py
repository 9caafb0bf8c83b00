"""Turning a test that fills a loop into the loop's bounds."""

from metasched.codegen.statements import NOTHING, For, If, Statement, block, loop, map_children
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute
from metasched.ir.nodes import ZERO, Const, Node
from metasched.schedule.state import LoopKind


def tighten_bounds(statement: Statement) -> Statement:
    if not isinstance(statement, For) or statement.kind not in (LoopKind.SERIAL, LoopKind.PARALLEL):
        return map_children(statement, tighten_bounds)
    variable, begin, end, kind, body = (
        statement.variable,
        statement.begin,
        statement.end,
        statement.kind,
        statement.body,
    )
    slack = index.slack_of(body.condition) if isinstance(body, If) else None
    stride = None if slack is None or index.wraps(slack) else index.stride_of(slack, variable)
    if not (isinstance(body, If) and slack and stride) or (
        kind is LoopKind.PARALLEL and body.otherwise is not NOTHING
    ):
        return map_children(statement, tighten_bounds)
    rest = substitute(slack, {variable: ZERO})
    whole = index.floordiv(rest, Const(abs(stride)))
    turn = index.exact_sum(((whole, -1),)) if stride > 0 else index.exact_sum(((whole, 1),), 1)
    if turn is None:
        return map_children(statement, tighten_bounds)

    def part(first: Node, stop: Node, inner: Statement) -> Statement:
        return tighten_bounds(loop(variable, first, stop, kind, inner))

    early, late = (body.otherwise, body.then) if stride > 0 else (body.then, body.otherwise)
    return block(
        [part(begin, index.minimum(end, turn), early), part(index.maximum(begin, turn), end, late)]
    )
