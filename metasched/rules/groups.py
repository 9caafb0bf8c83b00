"""Axes that indices divide into groups, as a grouped convolution's channels are.

A vector across two groups would gather its operand. So where groups are not whole vectors, a tile
is as wide as a group, or as an equal part of one, and its last vector is masked.
"""

import math
from collections.abc import Iterable

from metasched.integers import round_up
from metasched.ir.nodes import Call, Const, Load, Var, postorder
from metasched.ir.operations import Op
from metasched.rules.view import View


def group_size(operands: Iterable[Load], axis: Var) -> int:
    """The size of the groups into which indices divide the axis, or 0. A tile should fit in one."""
    nodes = postorder(operands, lambda node: axis in node.variables)
    calls = [node for node in nodes if isinstance(node, Call) and not node.dtype.is_float]
    divisors = [call.args[1] for call in calls if call.op in (Op.FLOORDIV, Op.MOD)]
    return math.gcd(*(divisor.value for divisor in divisors if isinstance(divisor, Const)))


class UnevenView(View):
    """Along each axis of `group_sizes`, it judges vectors that start anew with each group."""

    def __init__(self, plain: View, group_sizes: dict[int, int]) -> None:
        super().__init__(plain.schedule, plain.stage, plain.target)
        self.group_sizes = group_sizes

    def aligned_run(self, axis: int) -> int:
        return self.group_sizes.get(axis, self.lanes)

    def lane_use(self, axis: int) -> float:
        size = self.group_sizes.get(axis)
        return size / round_up(size, self.lanes) if size else super().lane_use(axis)


def heeding_groups(view: View) -> View:
    """The view itself, unless whole vectors would straddle groups."""
    sizes = {axis: size for axis in view.spatial if (size := _uneven_group(view, axis))}
    return UnevenView(view, sizes) if sizes and type(view) is View else view


def widths_within_groups(view: View, axis: int, widest: int) -> list[int]:
    """Those of the tiles that lie in one group each. None, unless the axis has uneven groups."""
    size = view.group_sizes.get(axis, 0) if isinstance(view, UnevenView) else 0
    return [width for width in range(2, min(size, widest) + 1) if size % width == 0]


def _uneven_group(view: View, axis: int) -> int:
    size = group_size(view.operands, view.variable(axis))
    is_uneven = size > 1 and size % view.lanes and view.lanes % size
    return size if is_uneven and any(view.is_scattered(x, axis) for x in view.operands) else 0
