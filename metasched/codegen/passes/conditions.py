"""Let neighbouring accesses share one test, so that a GPU can join them into one.

Before: each element of an unrolled, aligned vector has a guard of its own.
After: guards that must agree are the same expression, and statements that follow each other under
the same test stand under one `If`.
"""

import itertools
from collections.abc import Sequence

from metasched.codegen.statements import (
    NOTHING,
    Block,
    If,
    Statement,
    block,
    branch,
)
from metasched.codegen.traversal import map_children, map_nodes
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import rewrite
from metasched.ir.nodes import Const, Node


def share_conditions(tree: Statement) -> Statement:
    return _merged(map_nodes(tree, _coarsened))


def _coarsened(roots: Sequence[Node]) -> list[Node]:
    def coarsen(node: Node) -> Node:
        constraint = index.constraint_of(node)
        if (
            constraint is None
            or index.wraps(constraint)
            or (step := index.alignment(constraint)[0]) < 2
        ):
            return node
        return index.nonnegative(index.floordiv(constraint, Const(step)))

    return rewrite(roots, coarsen, lambda node: node.variables)


def _merged(statement: Statement) -> Statement:
    if not isinstance(statement, Block):
        return map_children(statement, _merged)
    parts: list[Statement] = []
    for test, run in itertools.groupby(statement.statements, _pure_test):
        if test is None:
            parts += map(_merged, run)
        else:
            bodies = [each.then for each in run if isinstance(each, If)]
            parts.append(branch(test, _merged(block(bodies))))
    return block(parts)


def _pure_test(statement: Statement) -> Node | None:
    if isinstance(statement, If) and statement.otherwise is NOTHING:
        return None if statement.condition.reads else statement.condition
    return None
