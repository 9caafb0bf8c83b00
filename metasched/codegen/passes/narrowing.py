"""Compare and convert vectors of indices in 32 bits, which takes half the instructions.

Before: an index that steps along the lanes is `start + stride * ramp`, in int64.
After: where such an index is only compared with zero or converted, and 32 bits give the same
answer, only the scalar `start` is computed in int64.
"""

from metasched.codegen.intrinsics import Ramp
from metasched.codegen.passes.vectorizing import in_32_bits
from metasched.codegen.rewriting import Rewriter
from metasched.codegen.statements import Statement
from metasched.codegen.traversal import map_nodes
from metasched.ir.algebra import index
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call, Const, Node
from metasched.ir.operations import Op
from metasched.schedule.analysis.access import lane_parts

# A start and a step of up to this size add up within 32 bits.
_LARGEST = 1 << 30


def narrow_indices(tree: Statement) -> Statement:
    return map_nodes(tree, _Narrower())


class _Narrower(Rewriter):
    def before(self, node: Node) -> Node | None:
        for variable in node.variables:
            if isinstance(variable, Ramp):
                return _narrowed(node, variable) if isinstance(node, Call) else None
        return node


def _narrowed(node: Call, ramp: Ramp) -> Node | None:
    subject = node.args[-1]
    if subject.dtype is not DType.INT64 or index.wraps(subject):
        return None
    start, steps = lane_parts(subject, ramp)
    if start.lanes > 1 or not index.stride_of(steps, ramp) or max(-steps.lo, steps.hi) >= _LARGEST:
        return None

    def counted_from(first: Node) -> Node:
        parts = tuple(Call(Op.CAST, (part,), DType.INT32) for part in (first, steps))
        return Call(Op.ADD, parts, DType.INT32)

    if index.constraint_of(node) is not None:
        # From further away, no lane reaches zero either.
        clamped = index.minimum(index.maximum(start, Const(-_LARGEST)), Const(_LARGEST))
        return Call(Op.LE, (Const(0, DType.INT32), counted_from(clamped)), DType.BOOL)
    if node.op is Op.CAST and node.dtype is DType.INT32:
        return node if subject is steps else counted_from(start)
    if node.op is Op.CAST and in_32_bits(subject) is not subject:
        return Call(Op.CAST, (counted_from(start),), node.dtype)
    return None
