"""Choosing among a workload's variants by the dims of a call."""

from collections.abc import Sequence

from metasched.codegen.statements import Statement, branch
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import all_of, substitute
from metasched.ir.nodes import ONE, ZERO, Const, Node, Var
from metasched.ir.tensor import dim_variable
from metasched.schedule.variants import Ranges, Variants


def dispatched(variants: Variants, trees: Sequence[Statement]) -> Statement:
    """It runs the last of the variants' trees whose ranges hold the dims."""
    tree, dims = trees[0], variants.workload.dims
    for ranges, own in zip(variants.ranges[1:], trees[1:], strict=True):
        tree = branch(all_of(map(index.nonnegative, _constraints(ranges, dims))), own, tree)
    return tree


def largest_in_range(variants: Variants, sizes: Sequence[Node]) -> Node:
    """At least the size of whichever variant runs. None of them grows on beyond its ranges."""
    largest, dims = sizes[0], variants.workload.dims
    for ranges, size in zip(variants.ranges[1:], sizes[1:], strict=True):
        clamped: dict[Var, Node] = {}
        for name, (_, most) in ranges.items():
            variable = dim_variable(name, dims)
            clamped[variable] = variable if most is None else index.minimum(variable, Const(most))
        largest = index.maximum(largest, substitute(size, clamped))
    return largest


def switches(variants: Variants) -> list[Node]:
    """For each variant, a size that is 1 where it runs and 0 elsewhere."""
    found: list[Node] = []
    is_open: Node = ONE
    for ranges in reversed(variants.ranges):
        rooms = _constraints(ranges, variants.workload.dims)
        steps = [index.minimum(index.maximum(index.shift(x, 1), ZERO), ONE) for x in rooms]
        is_inside = index.product(steps)
        found.append(index.minimum(is_open, is_inside))
        is_open = index.minimum(is_open, index.subtract(ONE, is_inside))
    return found[::-1]


def _constraints(ranges: Ranges, dims: Sequence[str]) -> list[Node]:
    constraints = []
    for name, (least, most) in ranges.items():
        size = dim_variable(name, dims)
        constraints += [index.shift(size, -least)] if least else []
        constraints += [] if most is None else [index.subtract(Const(most), size)]
    return constraints
