"""Write out the unrolled loops.

Before: an unrolled loop starts at 0 and has a constant end.
After: there is none. The conditions and offsets that its variable decided are folded.
"""

from collections.abc import Mapping

from metasched.codegen.statements import For, Statement, block
from metasched.codegen.traversal import map_children, map_nodes
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import Const, Node, Var
from metasched.schedule.state import LoopKind


def unroll_loops(statement: Statement, known: Mapping[Var, Node] | None = None) -> Statement:
    values = known or {}
    if isinstance(statement, For) and statement.kind is LoopKind.UNROLLED:
        return block(
            unroll_loops(statement.body, {**values, statement.variable: Const(step)})
            for step in range(statement.end.hi)
        )
    if not values:
        return map_children(statement, unroll_loops)
    return map_nodes(
        statement,
        lambda roots: substitute_all(roots, values),
        lambda inner: unroll_loops(inner, values),
    )
