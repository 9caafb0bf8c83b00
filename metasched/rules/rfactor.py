"""Sharing a long reduction with few results among threads, and an ordered one among lanes too."""

import math

from metasched.ir.limits import MAX_RANK
from metasched.rules.rule import TargetRule
from metasched.rules.view import View, choose, fills_threads
from metasched.schedule.analysis.work import point_count, step_count
from metasched.schedule.handles import Stage
from metasched.schedule.schedule import Schedule

_SHORTEST_REDUCTION = 1024
# Lanes that lay a large power of two apart would compete for the same sets of the cache.
_PART_LENGTHS = {16: 0.3, 64: 1, 144: 0.7, 528: 0.5}


class Rfactor(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        """Offer a variant in which each thread reduces whole parts of the outermost loop."""
        workload, threads = schedule.workload, self.target.threads
        # Stages that a primitive made, the factored one among them, come after the workload's.
        view = (
            View.of(schedule, stage, self.target) if stage.id < len(workload.definitions) else None
        )
        if not view or not view.reduce or len(view.spatial) >= MAX_RANK:
            return [schedule]
        if _needs_parts_for_lanes(view):
            return [_in_short_parts(view), schedule]
        if threads == 1:
            return [schedule]
        points, steps = point_count(view.body, workload), step_count(view.body, workload)
        # Each thread can then read its own part of memory from end to end.
        streamed = view.streamed_operand()
        in_order = bool(streamed and view.variable(view.reduce[0]) in streamed.args[0].variables)
        most = self.target.l2_bytes // 64 if in_order else 4 * view.lanes * threads
        if steps < points * _SHORTEST_REDUCTION or points > most:
            return [schedule]
        if not fills_threads(view.body, 4 * steps, self.target):
            return [schedule]
        axis = next((a for a in view.reduce if view.sizes[a] >= threads), view.reduce[0])
        variant = schedule.copy()
        parts = choose(
            variant, f"{stage.id}.parts", {threads: 0.6, 2 * threads: 1, 8 * threads: 0.6}
        )
        whole = view.loops[axis]
        if view.body.is_ordered:
            whole = variant.fuse(*view.loops[view.reduce[0] : axis + 1])
        outer, _ = variant.split(whole, [parts, None])
        variant.rfactor(outer, 0)
        in_order = in_order and not any(each.constant for each in view.body.reads)
        likely = (in_order or points < 2 * threads) and fills_threads(view.body, steps, self.target)
        return [variant, schedule] if likely else [schedule, variant]


def _needs_parts_for_lanes(view: View) -> bool:
    """Lanes cannot take turns along an ordered reduction, so they need results of their own."""
    if not view.body.is_ordered or view.body.is_ragged:
        return False
    points = math.prod(view.sizes[axis] for axis in view.spatial)
    length = math.prod(view.sizes[axis] for axis in view.reduce)
    has_columns = any(view.vector_speed(axis) > 1 / 2 for axis in view.spatial)
    too_few = points < 2 * view.lanes * view.target.threads and not has_columns
    return too_few and length >= view.lanes * min(_PART_LENGTHS)


def _in_short_parts(view: View) -> Schedule:
    """The other rules give the parts to lanes and threads, and their totals meet in order."""
    variant, length = view.schedule.copy(), math.prod(view.sizes[axis] for axis in view.reduce)
    fitting = {n: weight for n, weight in _PART_LENGTHS.items() if n * view.lanes <= length}
    part = choose(variant, f"{view.stage.id}.part_length", fitting)
    terms = variant.fuse(*(view.loops[axis] for axis in view.reduce))
    variant.rfactor(variant.split(terms, [None, part])[0])
    return variant
