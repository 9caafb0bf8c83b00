"""Finding the one point at which a term can count, where conditions such as `X[k] == b` name it.

These functions take expressions as they were written, or in normal form.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import (
    all_of,
    assuming,
    conjuncts,
    fold,
    negate,
    rewrite,
    substitute_all,
)
from metasched.ir.dtypes import DType
from metasched.ir.nodes import TRUE, ZERO, Call, Const, Node, Var, replace_nodes
from metasched.ir.operations import Op


class Solution(NamedTuple):
    """The `equality` holds only where its axis has this `value`."""

    equality: Node
    value: Node


def unmasked(terms: Sequence[Node], identity: Sequence[object]) -> tuple[list[Node], list[Node]]:
    """The conditions without which the terms are the identity, and the terms where those hold."""
    conditions: list[Node] = []
    terms = list(terms)
    while True:
        masks = list(map(_mask_of, terms, identity))
        found = [mask for mask in masks if mask]
        if len(found) < len(masks) or len({condition for condition, _ in found}) != 1:
            return conditions, terms
        conditions.append(found[0][0])
        terms = [term for _, term in found]


def _mask_of(term: Node, identity: object) -> tuple[Node, Node] | None:
    casts: list[DType] = []
    while isinstance(term, Call) and term.op is Op.CAST and identity == 0:
        casts.append(term.dtype)
        (term,) = term.args
    match term:
        case Call(Op.SELECT, (condition, chosen, Const(other))) if other == identity:
            pass
        case Call(Op.SELECT, (opposite, Const(other), chosen)) if other == identity:
            condition = negate(opposite)
        case Call() if term.dtype is DType.BOOL and identity == 0:
            condition, chosen = term, TRUE
        case _:
            return None
    for dtype in reversed(casts):
        chosen = Call(Op.CAST, (chosen,), dtype)
    return condition, chosen


def solutions(
    conditions: Sequence[Node], axes: Collection[Var], terms: Collection[Var]
) -> dict[Var, Solution]:
    """For as many of the axes as equalities tie to the axes of the `terms`.

    No value uses an axis that is solved.
    """
    found: dict[Var, Solution] = {}
    for equality, side, other in _equalities(conditions):
        if other.variables.isdisjoint(terms) or not equality.variables.isdisjoint(found):
            continue
        in_use = other.variables.union(*(each.value.variables for each in found.values()))
        normal = rewrite((side,), lambda node: node)[0]
        for axis in axes:
            if axis not in in_use and axis in side.variables and index.stride_of(normal, axis) == 1:
                value = _as_int64(other)
                if side is not axis:
                    (rest,) = replace_nodes((side,), {axis: ZERO})
                    value = Call(Op.SUB, (value, rest), DType.INT64)
                found[axis] = Solution(equality, value)
                break
    return found


def solved(
    conditions: Sequence[Node], found: Mapping[Var, Solution]
) -> tuple[dict[Var, Node], list[Node]]:
    """In normal form, the axes' values, and what is left of the conditions given those."""
    values = rewrite([each.value for each in found.values()], lambda node: node)
    # A float equals an index only if it is a whole number, so that test stays.
    exact = [each.equality for each in found.values() if not each.equality.args[0].dtype.is_float]
    remaining = assuming(conditions, dict.fromkeys(exact, TRUE))
    return dict(zip(found, values, strict=True)), [each for each in remaining if each is not TRUE]


def given_values(
    conditions: Sequence[Node], values: Mapping[Var, Node], extents: Mapping[Var, Node]
) -> list[Node]:
    """The conditions at these values. A test of their ranges stands before the first use."""
    uses = [n for n, each in enumerate(conditions) if not each.variables.isdisjoint(values)]
    if not uses:
        return list(conditions)
    later = substitute_all(conditions[uses[0] :], values)
    return [*conditions[: uses[0]], in_range(values, extents), *later]


def in_range(values: Mapping[Var, Node], extents: Mapping[Var, Node]) -> Node:
    return all_of(
        test
        for axis, value in values.items()
        for test in (index.nonnegative(value), fold(Op.LT, (value, extents[axis]), DType.BOOL))
    )


def _equalities(conditions: Sequence[Node]) -> Iterator[tuple[Node, Node, Node]]:
    """Each, with a side that is an int64 in truth, and then its other side."""
    for condition in conditions:
        for part in conjuncts(condition):
            if isinstance(part, Call) and part.op is Op.EQ:
                for side, other in (part.args, part.args[::-1]):
                    if (bare := _without_exact_casts(side)).dtype is DType.INT64:
                        yield part, bare, other


def _without_exact_casts(node: Node) -> Node:
    while isinstance(node, Call) and node.op is Op.CAST and node.args[0].dtype.is_integer:
        (operand,), dtype = node.args, node.dtype
        low, high = dtype.limits
        if dtype.is_float and dtype is dtype.computed_as:
            high = 2 << np.finfo(dtype.numpy).nmant
            low = -high
        if not low <= operand.lo <= operand.hi <= high:
            break
        node = operand
    return node


def _as_int64(value: Node) -> Node:
    return value if value.dtype is DType.INT64 else Call(Op.CAST, (value,), DType.INT64)
