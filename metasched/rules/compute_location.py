"""Choosing the consumer's loop at which a stage is computed, so that its results stay in cache."""

import math

from metasched.rules.in_place import needs_a_copy, reads_updated_input
from metasched.rules.rule import TargetRule
from metasched.rules.view import fills_threads, is_unscheduled
from metasched.schedule.analysis.summary import group_of, nest_of
from metasched.schedule.analysis.typical import typical_extents, typical_value
from metasched.schedule.analysis.work import point_count, step_cost, step_count
from metasched.schedule.core import loop_at, state_of
from metasched.schedule.handles import Stage
from metasched.schedule.primitives.placement import compute_at, demand_sites
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import LoopKind, Site, StageState, State

# Each change to a group analyses all of it again.
_LARGEST_GROUP = 12
# With less work at each visit, the loops around it cost more than the cache saves.
_FEWEST_STEPS = 256
# In vector instructions for each point. Such a stage may be computed several times over.
_CHEAP_COST = 4
_ROOT_WEIGHT = 1
_OUTERMOST_GOOD_WEIGHT, _GOOD_WEIGHT, _POOR_WEIGHT = 3, 1, 0.1


class ComputeLocation(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        state = state_of(schedule)
        own = state.stages[stage.id]
        if _may_move(state, own) and (weights := self._weights(schedule, own)):
            loop = schedule.sample_compute_location(
                stage,
                name=f"{stage.id}.location",
                candidates=[None, *(loop_at(schedule, site) for site in weights)],
                probs=[_ROOT_WEIGHT, *weights.values()],
            )
            if loop:
                schedule.compute_at(stage, loop)
        return [schedule]

    def _weights(self, schedule: Schedule, stage: StageState) -> dict[Site, float]:
        """The outermost loop that fits the cache and repeats little work leads."""
        state, workload, body = state_of(schedule), schedule.workload, stage.body
        points, steps = point_count(body, workload), step_count(body, workload)
        if not steps:
            return {}
        is_cheap = body.is_elementwise and step_cost(body) <= _CHEAP_COST
        good_repeats, most_repeats = (2, 8) if is_cheap else (1.2, 2)
        needs_threads = fills_threads(body, steps, self.target)
        lanes = self.target.vector_bytes // body.itemsize
        weights: dict[Site, float] = {}
        visits, in_parallel, next_good_weight = 1, False, _OUTERMOST_GOOD_WEIGHT
        for site, region in demand_sites(state, stage):
            host = state.stages[site.stage]
            extent = typical_extents(nest_of(state, host), workload)[site.loop]
            kind = host.loops[site.loop].kind
            visits *= extent
            in_parallel = in_parallel or kind is LoopKind.PARALLEL
            tile_points = math.prod(typical_value(window.width, workload) for window in region)
            repeats = visits * tile_points / points  # How often each point is computed.
            if kind is LoopKind.UNROLLED or repeats > most_repeats:
                break
            too_late = reads_updated_input(stage) and _needs_a_copy_at(site, state, stage)
            if extent <= 1 or too_late:
                continue
            fits_cache = tile_points * body.outputs[0].dtype.itemsize <= self.target.l2_bytes // 2
            has_enough_work = tile_points * steps // points >= _FEWEST_STEPS
            keeps_threads = in_parallel or not needs_threads
            # An ordered reduction has lanes only across its points.
            keeps_lanes = not body.is_ordered or tile_points >= lanes
            keeps_speed = has_enough_work and keeps_threads and keeps_lanes
            if fits_cache and keeps_speed and repeats <= good_repeats:
                weights[site] = next_good_weight
                next_good_weight = _GOOD_WEIGHT
            else:
                weights[site] = _POOR_WEIGHT
        return weights


def _needs_a_copy_at(site: Site, state: State, stage: StageState) -> bool:
    return needs_a_copy(state, compute_at(state, stage, site))


def _may_move(state: State, stage: StageState) -> bool:
    """Whether the stage is a plain temporary, all of whose consumers lie in one small group."""
    if stage.is_output or stage.site or not is_unscheduled(stage):
        return False
    if stage.id in state.attached or stage.body.outputs[0].constant:
        return False
    roots = {state.root_of(state.stages[id]) for id in state.consumers(stage)}
    if len(roots) != 1:
        return False
    group = group_of(state, roots.pop())
    members = group.nests.values()
    if group.carried:  # A product that reads no state is best done for all steps at once.
        return stage.body.is_elementwise and len(members) < 2 * _LARGEST_GROUP
    return len(members) < _LARGEST_GROUP and not any(nest.stage.follows for nest in members)
