"""Turn the tests that differ between a vector's lanes into masks.

Before: a vector loop may hold an `If` on its variable, with nothing on the other side.
After: all lanes take the same path. The stores that stood under such a test have a `mask`, and so
do their loads that differ between the lanes, unless those are narrow and safe without one.
"""

import math
from dataclasses import replace

from metasched.codegen.intrinsics import MaskedLoad, any_lane, freeze, masked_load
from metasched.codegen.passes.storage import may_lie_on_stack
from metasched.codegen.rewriting import Rewriter
from metasched.codegen.statements import NOTHING, For, If, Space, Statement, Store, branch
from metasched.codegen.traversal import map_children, map_nodes
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import all_of, substitute
from metasched.ir.nodes import TRUE, ZERO, Call, Intrinsic, Load, Node, Var, with_operands
from metasched.ir.operations import Op
from metasched.schedule.analysis.access import lane_parts
from metasched.schedule.state import LoopKind

_LARGEST_BLOCK = 1 << 10


def mask_lanes(tree: Statement) -> Statement:
    if isinstance(tree, For) and tree.kind is LoopKind.VECTOR:
        return map_children(tree, _Masker(tree.variable, TRUE).statement)
    return map_children(tree, mask_lanes)


class _Masker(Rewriter):
    """For the part of one vector loop that runs under one mask."""

    def __init__(self, lane: Var, mask: Node) -> None:
        super().__init__()
        self._lane, self._mask = lane, mask

    def statement(self, statement: Statement) -> Statement:
        match statement:
            case If() if self._lane in statement.condition.variables:
                return self._under_test(statement)
            case _ if self._mask is TRUE:
                return map_children(statement, self.statement)
            case Store():
                return self._store(statement)
            case _:
                return map_nodes(statement, self, self.statement)

    def _under_test(self, test: If) -> Statement:
        assert test.otherwise is NOTHING
        condition = test.condition if self._mask is TRUE else self.one(test.condition)
        mask = all_of((self._mask, condition))
        body = _Masker(self._lane, mask).statement(test.then)
        is_fixed = mask is condition and mask.variables == {self._lane} and not mask.reads
        has_first_lane = not mask.reads and substitute(mask, {self._lane: ZERO}) is TRUE
        # With no lane on, even a load that all lanes share may be out of bounds.
        return body if is_fixed or has_first_lane else branch(any_lane(mask), body)

    def _store(self, store: Store) -> Statement:
        offset, *values = self((store.offset, *store.values))
        mask, space = self._mask, store.memories[0].space
        if space is Space.LANES:
            # Registers are written whole, so the lanes that are off get their old values.
            old = [Load(memory, (offset,)) for memory in store.memories]
            pairs = zip(values, old, strict=True)
            values = [Call(Op.SELECT, (mask, new, kept), new.dtype) for new, kept in pairs]
        in_registers = store.memories[0].in_registers
        return replace(
            store, offset=offset, values=tuple(values), mask=TRUE if in_registers else mask
        )

    def before(self, node: Node) -> Node | None:
        return None if node.reads and self._lane in node.variables else node

    def after(self, node: Node, operands: tuple[Node, ...]) -> Node:
        match node:
            case Load() if _is_safe_whole(node, self._lane):
                return freeze(node) if may_lie_on_stack(node.source) else node
            case Load() if not node.source.in_registers:
                return masked_load(node.source, operands[0], self._mask)
            case Intrinsic(MaskedLoad()):
                offset, own_mask = operands
                return masked_load(node.source, offset, all_of((self._mask, own_mask)))
            case _:
                return with_operands(node, operands)


def _is_safe_whole(load: Load, lane: Var) -> bool:
    """Few processors can mask lanes of 1 or 2 bytes, and a packed, padded buffer needs no mask.

    If the memory is whole blocks and all lanes read in one block, then all are inside when one is.
    """
    (offset,) = load.args
    if load.dtype.itemsize >= 4 or load.source.in_registers or offset.reads:
        return False
    start, spread = lane_parts(offset, lane)
    # A power of two still divides a sum that wraps.
    block = math.gcd(*index.alignment(start), *index.alignment(load.source.size), _LARGEST_BLOCK)
    return spread.lo >= 0 and spread.hi < block
