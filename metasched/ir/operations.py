"""The elementwise operations, and the range of integers that each can give."""

from collections.abc import Sequence
from enum import StrEnum, auto

from metasched.ir.dtypes import DType

Range = tuple[int, int]


class Op(StrEnum):
    """Each means what NumPy's does. The values are part of the stored workload format."""

    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    FLOORDIV = auto()
    MOD = auto()
    POW = auto()
    MIN = auto()
    MAX = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()
    SHR = auto()
    EQ = auto()
    NE = auto()
    LT = auto()
    LE = auto()
    NEG = auto()
    NOT = auto()
    ABS = auto()
    EXP = auto()
    LOG = auto()
    SQRT = auto()
    RSQRT = auto()
    SIN = auto()
    COS = auto()
    TANH = auto()
    ERF = auto()
    SIGMOID = auto()
    FLOOR = auto()
    CEIL = auto()
    ROUND = auto()
    ISNAN = auto()
    CAST = auto()
    SELECT = auto()
    BITCAST = auto()
    ATAN = auto()


CASTS = frozenset({Op.CAST, Op.BITCAST})
"""The operations whose result type does not follow from their operand's."""

COMPARISONS = frozenset({Op.EQ, Op.NE, Op.LT, Op.LE})
BITWISE = frozenset({Op.AND, Op.OR, Op.XOR, Op.NOT})
TRANSCENDENTAL = frozenset(
    {Op.EXP, Op.LOG, Op.SIN, Op.COS, Op.ATAN, Op.TANH, Op.ERF, Op.SIGMOID, Op.POW}
)


def call_range(op: Op, dtype: DType, operands: Sequence[Range]) -> Range:
    """Bounds on the result. One that may wrap, or comes from a float, takes its type's range."""
    limits = dtype.limits
    if not dtype.is_integer or any(lo > hi for lo, hi in operands):
        return limits
    exact = _unwrapped_range(op, operands)
    return exact if exact and limits[0] <= exact[0] and exact[1] <= limits[1] else limits


def may_wrap(op: Op, dtype: DType, operands: Sequence[Range]) -> bool:
    """Whether integer arithmetic on operands of these ranges can leave its type."""
    (low, high), exponent = operands[0], min(max(operands[-1][1], 0), 64)
    if op is Op.SHL:
        exact: Range | None = low << exponent, high << exponent
    elif op is Op.POW:
        greatest = max(-low, high) ** exponent
        exact = -greatest if low < 0 else 0, greatest
    elif op in (Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.ABS):
        exact = _unwrapped_range(op, operands)
    else:
        return False
    return exact is None or exact[0] < dtype.limits[0] or exact[1] > dtype.limits[1]


def _unwrapped_range(op: Op, operands: Sequence[Range]) -> Range | None:
    (a, b), (c, d) = operands[0], operands[-1]
    match op:
        case Op.CAST:
            return a, b
        case Op.SELECT:
            return min(operands[1][0], c), max(operands[1][1], d)
        case Op.ADD:
            return a + c, b + d
        case Op.SUB:
            return a - d, b - c
        case Op.NEG:
            return -b, -a
        case Op.ABS:
            return max(a, -b, 0), max(-a, b)
        case Op.MUL:
            return min(a * c, a * d, b * c, b * d), max(a * c, a * d, b * c, b * d)
        case Op.MIN:
            return min(a, c), min(b, d)
        case Op.MAX:
            return max(a, c), max(b, d)
        case Op.FLOORDIV if c > 0:
            return min(a // c, a // d), max(b // c, b // d)
        case Op.FLOORDIV if c == 0:
            return min(a, 0), max(b, 0)
        case Op.MOD if c >= 0:
            return 0, max(min(b, d - 1) if a >= 0 else d - 1, 0)
        case Op.AND if a >= 0 or c >= 0:
            return 0, min(high for low, high in operands if low >= 0)
        case Op.OR | Op.XOR if a >= 0 and c >= 0:
            return 0, (1 << max(b, d).bit_length()) - 1
        case Op.SHR if c >= 0:
            return min(a >> c, a >> min(d, 64)), max(b >> c, b >> min(d, 64))
    return None
