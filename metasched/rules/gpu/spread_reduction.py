"""Spreading a long reduction with few results over many blocks."""

from metasched.integers import ceil_div
from metasched.ir.limits import MAX_RANK
from metasched.rules.gpu.traits import (
    has_data_reuse,
    is_contiguous_along,
    length_of,
    near,
    points_of,
    powers_of_two,
    reuse_of,
)
from metasched.rules.rule import TargetRule
from metasched.rules.view import View, choose
from metasched.schedule.handles import Stage
from metasched.schedule.schedule import Schedule

_BLOCKS_PER_MULTIPROCESSOR = 4
_MOST_PARTS = 1024
# What one block takes on: about how many results, and at least how many terms of each.
_ROW, _COLUMNS, _TILE = (1, 4096), (32, 256), (1024, 128)


class SpreadReduction(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        """Offer a variant with partial totals. Both its stages then meet the other rules."""
        workload = schedule.workload
        # Stages that a primitive made, the factored one among them, come after the workload's.
        own = stage.id < len(workload.definitions)
        view = View.of(schedule, stage, self.target) if own else None
        if not view or not view.reduce or view.is_attached or len(view.spatial) >= MAX_RANK:
            return [schedule]
        results, terms = _ROW if is_contiguous_along(view, view.reduce) else _COLUMNS
        if has_data_reuse(view.body, workload) and all(
            reuse_of(view, x) > 4 for x in view.operands
        ):
            results, terms = _TILE
        blocks = ceil_div(points_of(view), results)
        multiprocessors = self.target.gpu.multiprocessors
        most = min(length_of(view) // terms, _MOST_PARTS)
        if view.body.is_ordered and (results, terms) == _ROW and not view.body.is_ragged:
            return [_in_short_parts(view), schedule] if most > 4 else [schedule]
        if most < 2 or blocks >= 2 * multiprocessors:
            return [schedule]
        variant = schedule.copy()
        wanted = _BLOCKS_PER_MULTIPROCESSOR * multiprocessors / blocks
        parts = choose(variant, f"{stage.id}.parts", near(wanted, powers_of_two(2, most)))
        loops = [view.loops[axis] for axis in view.reduce]
        free = loops[:1] if view.body.is_ordered else loops
        whole = next((x for x in free if variant.typical_extent(x) >= parts), None)
        variant.rfactor(variant.split(whole or variant.fuse(*loops), [parts, None])[0], 0)
        likely = 2 * blocks <= multiprocessors and most >= 8
        return [variant, schedule] if likely else [schedule, variant]


def _in_short_parts(view: View) -> Schedule:
    """Threads that keep an order each read a run of terms. Only short runs lie close together."""
    variant, (_, usual) = view.schedule.copy(), _ROW
    lengths = near(usual, powers_of_two(usual // 8, 4 * usual))
    length = choose(variant, f"{view.stage.id}.part_length", lengths)
    terms = variant.fuse(*(view.loops[axis] for axis in view.reduce))
    variant.rfactor(variant.split(terms, [None, length])[0])
    return variant
