"""Choosing the consumer's loop at which a stage is computed, so that its results stay in cache."""

import math

from metasched.rules.rule import TargetRule
from metasched.rules.view import fills_threads, is_unscheduled
from metasched.schedule.analysis.summary import group_of, nest_of
from metasched.schedule.analysis.typical import typical_extents, typical_value
from metasched.schedule.analysis.work import point_count, step_cost, step_count
from metasched.schedule.core import loop_at, state_of
from metasched.schedule.handles import Stage
from metasched.schedule.primitives.placement import demand_sites
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import LoopKind, Site, StageState

# Each change to a group analyses all of it again.
_LARGEST_GROUP = 12
_FEWEST_STEPS = 256


class ComputeLocation(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        state = state_of(schedule)
        own = state.stages[stage.id]
        roots = {state.root_of(state.stages[id]) for id in state.consumers(own)}
        if own.is_output or own.site or not is_unscheduled(own) or len(roots) != 1:
            return [schedule]
        members = group_of(state, roots.pop()).nests.values()
        if len(members) >= _LARGEST_GROUP or any(nest.stage.follows for nest in members):
            return [schedule]
        if stage.id in state.guests or own.body.outputs[0].constant:
            return [schedule]
        if weights := self._weights(schedule, own):
            loops = [None, *(loop_at(schedule, site) for site in weights)]
            loop = schedule.sample_compute_location(
                stage, name=f"{stage.id}.location", candidates=loops, probs=[1, *weights.values()]
            )
            if loop:
                schedule.compute_at(stage, loop)
        return [schedule]

    def _weights(self, schedule: Schedule, stage: StageState) -> dict[Site, float]:
        """Against the root's 1. The outermost loop that fits the cache and repeats little leads."""
        state, workload, body = state_of(schedule), schedule.workload, stage.body
        points, steps = point_count(body, workload), step_count(body, workload)
        cheap = body.combiner is None and step_cost(body) <= 4
        weights: dict[Site, float] = {}
        trips, parallel = 1, False
        for site, region in demand_sites(state, stage) if steps else ():
            host = state.stages[site.stage]
            extent = typical_extents(nest_of(state, host), workload)[site.loop]
            kind = host.loops[site.loop].kind
            trips, parallel = trips * extent, parallel or kind is LoopKind.PARALLEL
            volume = math.prod(typical_value(window.width, workload) for window in region)
            repeats = trips * volume / points
            if kind is LoopKind.UNROLLED or repeats > (8 if cheap else 2):
                break
            if extent > 1:
                fits = volume * body.outputs[0].dtype.itemsize <= self.target.l2_bytes // 2
                ample = volume * steps // points >= _FEWEST_STEPS
                threaded = parallel or not fills_threads(body, steps, self.target)
                good = fits and ample and threaded and repeats <= (2 if cheap else 1.2)
                weights[site] = 0.1 if not good else 1 if 3 in weights.values() else 3
        return weights
