"""Sharing a long reduction with few results among threads."""

from metasched.ir.limits import MAX_RANK
from metasched.rules.rule import TargetRule
from metasched.rules.view import View, choose, fills_threads
from metasched.schedule.analysis.work import point_count, step_count
from metasched.schedule.handles import Stage
from metasched.schedule.schedule import Schedule

_SHORTEST_REDUCTION = 1024


class Rfactor(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        """Offer a variant in which each thread reduces whole parts of the outermost loop."""
        workload, threads = schedule.workload, self.target.threads
        # Stages that a primitive made, the factored one among them, come after the workload's.
        view = (
            View.of(schedule, stage, self.target) if stage.id < len(workload.definitions) else None
        )
        if not view or not view.reduce or threads == 1 or len(view.spatial) >= MAX_RANK:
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
        outer, _ = variant.split(view.loops[axis], [parts, None])
        variant.rfactor(outer, 0)
        in_order = in_order and not any(each.constant for each in view.body.reads)
        likely = (in_order or points < 2 * threads) and fills_threads(view.body, steps, self.target)
        return [variant, schedule] if likely else [schedule, variant]
