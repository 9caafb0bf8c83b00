"""Finding the reductions in which each point takes the terms of its neighbour, and one more.

    y[i] = sum(x[k] for k in 0..i + 1)       is       y[i] = y[i - 1] + x[i]

The pairs `(i, k)` that count fill a triangle, and the new terms lie on its diagonal. Nothing may
depend on `i` but that edge of the triangle.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import conjuncts, substitute, substitute_all
from metasched.ir.nodes import ZERO, Const, Node, Var


class Diagonal(NamedTuple):
    """At each point of `axis`, the new term is the one at which `counter` is `newest`.

    The points take more terms as the axis rises, or with `reverse` as it falls. A point has no new
    term unless the conditions `inside` hold.
    """

    axis: Var
    reverse: bool
    counter: Var
    newest: Node
    inside: tuple[Node, ...]


def find_diagonal(
    spatial: Mapping[Var, Node],
    counter: Var,
    extent: Node,
    terms: Sequence[Node],
    conditions: Sequence[Node],
) -> Diagonal | None:
    """For the `counter` of a reduction's axis, which runs from 0 up to `extent`."""
    limits = [counter, index.room_below(counter, extent)]
    others = list(terms)
    for part in (part for condition in conditions for part in conjuncts(condition)):
        constraint = index.constraint_of(part)
        if constraint is None or index.wraps(constraint):
            others.append(part)
        else:
            limits.append(constraint)
    for axis, length in spatial.items():
        if not any(axis in limit.variables for limit in limits):
            continue
        # A term's place is its counter, or where the range starts at the point, that much more.
        for start in (ZERO, axis):
            place = Var.unique("place", (counter.lo + start.lo, counter.hi + start.hi))
            by_place: dict[Var, Node] = {counter: index.subtract(place, start)}
            if any(axis in each.variables for each in substitute_all(others, by_place)):
                continue
            if edge := _moving_edge(substitute_all(limits, by_place), place, axis, length):
                lead, reverse = edge
                newest = index.subtract(index.shift(axis, lead), start)
                inside = (
                    index.nonnegative(newest),
                    index.nonnegative(index.room_below(newest, extent)),
                )
                return Diagonal(axis, reverse, counter, newest, inside)
    return None


def _moving_edge(
    limits: Sequence[Node], place: Var, axis: Var, length: Node
) -> tuple[int, bool] | None:
    """How far the new term's place is ahead of the point, and whether the scan is in reverse."""
    moving = [index.terms_of(limit) for limit in limits if axis in limit.variables]
    fixed = [limit for limit in limits if axis not in limit.variables]
    if moving and all(terms == {axis: 1, place: -1} for _, terms in moving):
        lead, reverse = min(offset for offset, _ in moving), False
    elif moving and all(terms == {axis: -1, place: 1} for _, terms in moving):
        lead, reverse = -min(offset for offset, _ in moving), True
    else:
        return None
    # The first point must have no term but its own.
    before_first = index.shift(length if reverse else Const(-1), lead)
    closing = [x for x in fixed if index.stride_of(x, place) == (-1 if reverse else 1)]
    starts_empty = any(substitute(limit, {place: before_first}).hi < 0 for limit in closing)
    return (lead, reverse) if starts_empty else None
