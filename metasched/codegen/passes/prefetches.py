"""Turn the stores' requests into `Prefetch` statements, one for each cache line.

Before: loops are unrolled, and a store may list loads as `prefetched`.
After: none does. Straight-line code asks for each line once, and a vector for its first lane's.
"""

from dataclasses import replace

from metasched.codegen.statements import For, If, Memory, Prefetch, Statement, Store, block, branch
from metasched.codegen.traversal import map_children, walk
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute
from metasched.ir.nodes import ZERO, Load, Node, Var
from metasched.schedule.state import LoopKind
from metasched.target.processors import LINE_BYTES


def place_prefetches(tree: Statement) -> Statement:
    if not any(isinstance(each, Store) and each.prefetched for each in walk(tree)):
        return tree
    asked_for: set[tuple[Memory, Node, int]] = set()

    def prefetches_of(store: Store, lane: Var | None) -> list[Statement]:
        prefetches: list[Statement] = []
        for load in store.prefetched:
            if not isinstance(load, Load):
                continue
            memory, (offset,) = load.source, load.args
            offset = substitute(offset, {lane: ZERO}) if lane else offset
            line_number = index.terms_of(offset)[0] * memory.dtype.itemsize // LINE_BYTES
            if (line := (memory, index.variable_part(offset), line_number)) not in asked_for:
                asked_for.add(line)
                prefetches.append(Prefetch(memory, offset))
        return prefetches

    def visit(statement: Statement, lane: Var | None) -> Statement:
        def then_forget(inner: Statement) -> Statement:
            placed = visit(inner, lane)
            asked_for.clear()
            return placed

        match statement:
            case Store() if statement.prefetched:
                return block([*prefetches_of(statement, lane), replace(statement, prefetched=())])
            case For(kind=LoopKind.VECTOR):
                return map_children(statement, lambda body: visit(body, statement.variable))
            case For():
                asked_for.clear()
                return map_children(statement, then_forget)
            # A test of the lane alone only becomes a mask.
            case If(condition, then, otherwise) if condition.variables != {lane}:
                return branch(condition, then_forget(then), then_forget(otherwise))
            case _:
                return map_children(statement, lambda inner: visit(inner, lane))

    return visit(tree, None)
