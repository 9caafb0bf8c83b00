"""Make every load safe to run, whether its value is used or not.

Before: a load under `where` runs only if its side is chosen, and an index from data is believed.
After: both sides may be evaluated. A load that could stray from its memory is a `MaskedLoad` that
tests its own offset, and one that could meet unwritten memory is frozen.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from metasched.codegen.intrinsics import freeze, masked_load
from metasched.codegen.needs import ALWAYS, lies_inside, may_stray, needs_of
from metasched.codegen.rewriting import Rewriter
from metasched.codegen.statements import For, If, Space, Statement, Store
from metasched.codegen.traversal import map_children, map_nodes, nodes_of, walk
from metasched.ir.algebra import index
from metasched.ir.nodes import TRUE, Call, Load, Node, Var, postorder, with_operands
from metasched.ir.operations import Op
from metasched.schedule.analysis.access import Contiguous, lane_parts, read_kind
from metasched.schedule.state import LoopKind


def protect_loads(tree: Statement) -> Statement:
    return _visit(tree, None) if _may_have_strays(tree) else tree


def _may_have_strays(tree: Statement) -> bool:
    """One quick walk, which spares most unrolled products an analysis of each store."""
    values: list[Node] = []
    for statement in walk(tree):
        if isinstance(statement, Store) and not (statement.may_overrun or statement.offset.reads):
            values += statement.values
        elif any(node.reads for node in nodes_of(statement)):
            return True
    return any(map(_may_hide_a_stray, postorder(values, lambda node: node.reads)))


def _may_hide_a_stray(node: Node) -> bool:
    if isinstance(node, Load):
        return bool(node.args[0].reads)
    return isinstance(node, Call) and node.op is Op.SELECT


def _visit(statement: Statement, full_lane: Var | None) -> Statement:
    """`full_lane` is the enclosing vector loop's variable, unless a test has turned lanes off."""
    # Tests, bounds and offsets may be evaluated where the program itself would not come.
    protect = partial(_protected, full_lane=full_lane, may_overrun=True)
    match statement:
        case Store():
            # What a store reads at its own offset is as safe as the store itself.
            own = [Load(memory, (statement.offset,)) for memory in statement.memories]
            trusted = own if _is_held(statement.offset) else []
            values = protect(statement.values, may_overrun=statement.may_overrun, trusted=trusted)
            (offset,) = protect((statement.offset,))
            if offset is statement.offset and tuple(values) == statement.values:
                return statement
            return replace(statement, offset=offset, values=tuple(values))
        case For(kind=LoopKind.VECTOR):
            return map_children(statement, partial(_visit, full_lane=statement.variable))
        case If(condition) if full_lane in condition.variables:
            return map_nodes(statement, protect, partial(_visit, full_lane=None))
        case _:
            return map_nodes(statement, protect, partial(_visit, full_lane=full_lane))


def _is_held(offset: Node) -> bool:
    """Whether it comes from registers, as a scatter's does once it has been tested."""
    return bool(offset.reads) and all(memory.in_registers for memory in offset.reads)


def _protected(
    roots: Sequence[Node], full_lane: Var | None, *, may_overrun: bool, trusted: Sequence[Node] = ()
) -> list[Node]:
    if not any(root.reads for root in roots):
        return list(roots)
    is_certain: dict[Node, bool] = {
        node: need == ALWAYS
        for node, need in needs_of(roots).items()
        if isinstance(node, Load)
        and node not in trusted
        and may_stray(node, only_if_needed=need == ALWAYS, may_overrun=may_overrun)
    }
    return _Protector(is_certain, full_lane)(roots) if is_certain else list(roots)


class _Protector(Rewriter):
    """For each load that may stray, `is_certain` says whether its value is always used."""

    def __init__(self, is_certain: dict[Node, bool], full_lane: Var | None) -> None:
        super().__init__()
        self._is_certain, self._full_lane = is_certain, full_lane

    def before(self, node: Node) -> Node | None:
        return None if node.reads else node

    def after(self, node: Node, operands: tuple[Node, ...]) -> Node:
        if not (isinstance(node, Load) and node in self._is_certain):
            return with_operands(node, operands)
        memory, (offset,) = node.source, operands
        inside = self._test(offset, memory.size, is_certain=self._is_certain[node])
        load = Load(memory, (offset,)) if inside is TRUE else masked_load(memory, offset, inside)
        return freeze(load) if memory.space is Space.LOCAL else load

    def _test(self, offset: Node, size: Node, *, is_certain: bool) -> Node:
        """If one lane of a certain load strays, any values will do. So one test can serve all."""
        lane = self._full_lane
        if is_certain and lane and read_kind(offset, lane, lane.hi + 1) == Contiguous():
            start, _ = lane_parts(offset, lane)
            return lies_inside(start, index.shift(size, -lane.hi))
        return lies_inside(offset, size)
