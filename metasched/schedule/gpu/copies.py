"""Which values an asynchronous copy can bring into shared memory."""

from typing import NamedTuple

from metasched.ir.algebra.simplify import all_of
from metasched.ir.nodes import Call, Const, Load, Node
from metasched.ir.operations import Op

SIZES = (16, 8, 4)
"""The bytes that one such copy can take."""


class PlainCopy(NamedTuple):
    """The load where the condition holds, and else zero."""

    load: Load
    condition: Node


def plain_copy(value: Node) -> PlainCopy | None:
    """Padding counts too, for which the language widens a 16-bit float and narrows it again."""
    conditions, node = [], value
    while isinstance(node, Call):
        if node.op is Op.SELECT and node.args[2] is Const(0, node.dtype):
            conditions.append(node.args[0])
            node = node.args[1]
        elif node.op is Op.CAST and node.dtype in (value.dtype, value.dtype.computed_as):
            node = node.args[0]
        else:
            return None
    if not isinstance(node, Load) or node.dtype is not value.dtype:
        return None
    is_regular = not any(each.reads for each in (*node.args, *conditions))
    return PlainCopy(node, all_of(conditions)) if is_regular else None
