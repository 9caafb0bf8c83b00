"""Compute vectors of int64 values in 32 bits, where that gives the same answer.

Indices are int64, and so is all that meets one, as `(w[k // 2] >> k % 2 * 4) & 15` does. Such
vectors take twice the registers, and few processors can convert them.

Before: a vector of loaded values may be computed in int64, and then converted or compared.
After: where its range fits, it is computed in int32, as far down as each operation allows.
"""

from metasched.codegen.intrinsics import AnyLane
from metasched.codegen.rewriting import Rewriter
from metasched.codegen.statements import Statement
from metasched.codegen.traversal import map_nodes
from metasched.ir.algebra.simplify import cast
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call, Const, Intrinsic, Linear, Node, with_operands
from metasched.ir.operations import COMPARISONS, Op

_INT32 = DType.INT32
# The low bits of their results follow from the low bits of their operands.
_WRAPPING = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.AND, Op.OR, Op.XOR, Op.NOT, Op.SELECT})


def narrow_values(tree: Statement) -> Statement:
    return map_nodes(tree, _Narrower())


class _Narrower(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._low_halves = _LowHalves()

    def before(self, node: Node) -> Node | None:
        tests_lanes = isinstance(node, Intrinsic) and isinstance(node.operation, AnyLane)
        return None if node.reads and (node.lanes > 1 or tests_lanes) else node

    def after(self, node: Node, operands: tuple[Node, ...]) -> Node:
        if isinstance(node, Call) and (node.op is Op.CAST or node.op in COMPARISONS):
            is_wide = operands[0].dtype is DType.INT64
            if is_wide and all(_fits(each) for each in operands):
                halves = self._low_halves(operands)
                if node.op is Op.CAST:
                    return cast(halves[0], node.dtype)
                operands = tuple(halves)
        return with_operands(node, operands)


class _LowHalves(Rewriter):
    """From an int64 to its low 32 bits, as an int32. Conditions stay as they are."""

    def before(self, node: Node) -> Node | None:
        if node.dtype is DType.BOOL:
            return node
        return None if node.lanes > 1 and _needs_only_low_halves(node) else cast(node, _INT32)

    def after(self, node: Node, operands: tuple[Node, ...]) -> Node:
        if isinstance(node, Linear):
            total: Node = Const(node.offset, _INT32)
            for atom, coefficient in zip(operands, node.coefficients, strict=True):
                term = Call(Op.MUL, (atom, Const(coefficient, _INT32)), _INT32)
                total = Call(Op.ADD, (total, term), _INT32)
            return total
        assert isinstance(node, Call)
        if node.op is Op.SHR and not _fits(node.args[0]):
            unsigned = tuple(cast(each, DType.UINT32) for each in operands)
            return cast(Call(Op.SHR, unsigned, DType.UINT32), _INT32)
        return Call(node.op, operands, _INT32)


def _needs_only_low_halves(node: Node) -> bool:
    match node:
        case Linear():
            return True
        case Call(op) if op in _WRAPPING:
            return True
        case Call(Op.SHL, (_, count)):
            return _fits(count)
        case Call(Op.SHR, (word, count)) if _fits(word, DType.UINT32):
            return _fits(count)
        case Call(Op.MOD, (_, Const(divisor))) if (
            0 < divisor < 1 << 31 and divisor.bit_count() == 1
        ):
            return True
        case Call(Op.SHR | Op.FLOORDIV | Op.MOD | Op.MIN | Op.MAX | Op.ABS, operands):
            return all(_fits(each) for each in operands)
        case _:
            return False


def _fits(value: Node, dtype: DType = _INT32) -> bool:
    low, high = dtype.limits
    return low <= value.lo and value.hi <= high
