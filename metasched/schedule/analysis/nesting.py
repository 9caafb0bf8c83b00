"""A reduction nested in another: a product for each group, which is then scaled and added up."""

from typing import NamedTuple

from metasched.ir.nodes import ONE, Load, loads_in
from metasched.schedule.body import Body
from metasched.schedule.state import StageState, State


class Nesting(NamedTuple):
    """`axes` has the outer stage's axis for each spatial one of the `inner` that is above 1."""

    inner: StageState
    axes: dict[int, int]


def nesting_in(state: State, outer: StageState) -> Nesting | None:
    """If each term of the stage reads its own result of a product that no other stage needs."""
    if not outer.body.is_plain_reduction or outer.body.is_ragged or outer.body.is_ordered:
        return None
    for load in outer.body.operands:
        inner = state.stages[state.writers[load.source]] if load.source in state.writers else None
        if inner is None or inner.is_output or state.consumers(inner) != [outer.id]:
            continue
        axes = _paired_axes(outer.body, inner.body, load)
        if axes and _is_product_by_groups(inner.body, _groups(outer.body, axes)):
            return Nesting(inner, axes)
    return None


def _paired_axes(outer: Body, inner: Body, load: Load) -> dict[int, int] | None:
    reads = [each for each in outer.loads if each.source in inner.outputs]
    if reads != [load] or load in loads_in(outer.outside_reduction):
        return None
    pairs = {
        own: theirs
        for own, axis in enumerate(inner.spatial)
        for theirs, other in enumerate(outer.axes)
        if load.args[own] is other.variable and axis.extent is other.extent is not ONE
    }
    inner_count = sum(axis.extent is not ONE for axis in inner.spatial)
    outer_count = sum(axis.extent is not ONE for axis in outer.axes)
    return pairs if len(pairs) == len(set(pairs.values())) == inner_count == outer_count else None


def _groups(outer: Body, axes: dict[int, int]) -> list[int]:
    return [own for own, theirs in axes.items() if theirs >= len(outer.spatial)]


def _is_product_by_groups(inner: Body, groups: list[int]) -> bool:
    """Groups that shared an operand would belong in one tile, as the columns of a product do."""
    if not inner.is_plain_reduction or inner.is_ragged or len(inner.operands) < 2 or not groups:
        return False
    if inner.is_ordered:  # The rules for nested reductions rearrange their loops.
        return False
    variables = {inner.spatial[axis].variable for axis in groups}
    return all(variables <= load.variables for load in inner.operands)
