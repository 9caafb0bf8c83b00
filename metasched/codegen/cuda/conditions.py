"""Fewer and shared conditions in unrolled code, so that neighbouring accesses can be joined."""

import itertools
from collections.abc import Sequence

from metasched.codegen.statements import (
    NOTHING,
    Barrier,
    Block,
    For,
    If,
    Statement,
    Store,
    block,
    branch,
    map_children,
    map_nodes,
    walk,
)
from metasched.ir.algebra import index
from metasched.ir.algebra.proofs import extreme
from metasched.ir.algebra.simplify import all_of, assuming, rewrite
from metasched.ir.nodes import FALSE, TRUE, Const, Node
from metasched.schedule.state import LoopKind


def version_interiors(statement: Statement) -> Statement:
    """An unrolled tile gets a copy without guards, for the threads that pass them all."""
    if not (isinstance(statement, For) and statement.kind is LoopKind.UNROLLED):
        return map_children(statement, version_interiors)
    parts = list(walk(statement))
    loops = [each for each in parts if isinstance(each, For)]
    stores = [each for each in parts if isinstance(each, Store)]
    collective = Barrier() in parts or any(store.shuffle for store in stores)
    if collective or any(each.kind is not LoopKind.UNROLLED for each in loops):
        return map_children(statement, version_interiors)
    extents = {each.variable: each.end for each in loops}
    tests = {}
    for guard in (each.condition for each in parts if isinstance(each, If)):
        slack = index.slack_of(guard)
        if slack is not None and not slack.reads and not slack.variables.isdisjoint(extents):
            test = index.nonnegative(extreme(slack, extents, upper=False))
            if test is not FALSE:
                tests[guard] = test
    if not tests:
        return statement
    interior = map_nodes(statement, lambda roots: assuming(roots, dict.fromkeys(tests, TRUE)))
    return branch(all_of(dict.fromkeys(tests.values())), interior, statement)


def share_conditions(statement: Statement) -> Statement:
    """The lanes of an aligned vector all pass a test or all fail it, which this makes plain."""
    return _merged(map_nodes(statement, _coarsened))


def _coarsened(roots: Sequence[Node]) -> list[Node]:
    def coarsen(node: Node) -> Node:
        slack = index.slack_of(node)
        if slack is None or index.wraps(slack) or (step := index.alignment(slack)[0]) < 2:
            return node
        return index.nonnegative(index.floordiv(slack, Const(step)))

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
    plain = isinstance(statement, If) and statement.otherwise is NOTHING
    return statement.condition if plain and not statement.condition.reads else None  # type: ignore[union-attr]
