"""Keeping a tuple's totals once for a row of points, where they are the same at all of them.

Every point reads those of the row's first. The row is gone through backwards, so that the first
point, which alone stores them, comes when the others are done.
"""

from collections.abc import Sequence

from metasched.codegen.loop_nests.totals import Totals
from metasched.codegen.statements import For, Statement, Store, block, guarded, loop
from metasched.codegen.traversal import map_children, map_nodes
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute, substitute_all
from metasched.ir.nodes import ZERO, replace_nodes
from metasched.schedule.gpu.rows import Row


def once_for_each_row(tree: Statement, totals: Totals, row: Row) -> Statement:
    """`tree` starts, updates and finishes the totals."""
    if not row.totals:
        return tree
    variables = [each.variable for each in row.loops]
    first = totals.at(substitute(totals.offset, dict.fromkeys(variables, ZERO)))
    alike = [n for n, total in enumerate(totals.combiner.left) if total in row.totals]
    others = [n for n in range(len(totals.memories)) if n not in alike]
    of_first = {totals.values[n]: first.values[n] for n in alike}
    is_first = index.weighted_sum((variable, -1) for variable in variables)

    def part(store: Store, components: Sequence[int]) -> Store:
        memories = tuple(store.memories[n] for n in components)
        values = tuple(store.values[n] for n in components)
        return Store(memories, store.offset, values, store.may_overrun)

    def visit(statement: Statement) -> Statement:
        if isinstance(statement, Store) and statement.memories == totals.memories:
            return block([part(statement, others), guarded([is_first], part(statement, alike))])
        statement = map_children(statement, visit)
        if isinstance(statement, For) and statement.variable in variables:
            return _backwards(statement)
        return statement

    return visit(map_nodes(tree, lambda roots: replace_nodes(roots, of_first)))


def _backwards(whole: For) -> Statement:
    from_the_end = index.room_below(whole.variable, whole.end)
    body = map_nodes(whole.body, lambda x: substitute_all(x, {whole.variable: from_the_end}))
    return loop(whole.variable, whole.begin, whole.end, whole.kind, body)
