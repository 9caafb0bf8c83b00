"""Keeping a tuple's totals once for a row of points, where they are the same at all of them.

Every point reads those of the row's first. The row is gone through backwards, so that the first
point, which alone stores them, comes when the others are done.
"""

from collections.abc import Sequence

from metasched.codegen.loop_nests.mirroring import backwards
from metasched.codegen.loop_nests.totals import Totals
from metasched.codegen.statements import Statement, Store, block, guarded
from metasched.codegen.traversal import map_children, map_nodes
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute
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
        return map_children(statement, visit)

    reading_the_first = map_nodes(tree, lambda roots: replace_nodes(roots, of_first))
    return backwards(visit(reading_the_first), set(variables))
