"""What the rules that stream a chain of reductions ask about it, on any hardware."""

import math
from contextlib import suppress

from metasched.errors import ScheduleError
from metasched.ir.limits import MAX_RANK
from metasched.ir.nodes import Load, loads_in
from metasched.rules.auto_inline import inline_into_producer
from metasched.rules.view import View, is_unscheduled
from metasched.schedule.analysis.chains import Chain, chain_ending_in
from metasched.schedule.analysis.typical import typical_value
from metasched.schedule.analysis.work import point_count
from metasched.schedule.core import state_of
from metasched.schedule.handles import Stage
from metasched.schedule.primitives.inlining import sole_feeder
from metasched.schedule.schedule import Schedule


def chain_of(view: View, shortest: int) -> Chain | None:
    if view.is_attached or not view.reduce:
        return None
    if view.sizes[-1] < shortest and not view.body.is_ragged:
        return None
    state = state_of(view.schedule)
    if len(view.spatial) + 2 <= MAX_RANK and view.stage.id not in state.attached:
        with suppress(ScheduleError):
            chain = chain_ending_in(state, state.stages[view.stage.id])
            return chain if length_of(view, chain) >= shortest else None
    return None


def length_of(view: View, chain: Chain) -> int:
    return typical_value(chain.length, view.schedule.workload)


def rows_of(view: View, chain: Chain) -> list[int]:
    return [axis for axis in view.spatial if view.variable(axis) in chain.variables]


def operands_of(chain: Chain) -> list[Load]:
    return loads_in(factor.value for factor in chain.last.varying)


def sharing_rows(view: View, chain: Chain) -> list[int]:
    """The axes along which rows are multiplied by the same operands, as queries are."""
    operands = operands_of(chain)
    return [axis for axis in rows_of(view, chain) if not any(view.uses(x, axis) for x in operands)]


def merged_sources(view: View, chain: Chain, block_stages: list[Stage]) -> list[Stage]:
    """The earlier stages that can be computed block by block too. Elementwise ones are merged."""
    exponents = length_of(view, chain) * math.prod(
        view.sizes[axis] for axis in rows_of(view, chain)
    )
    return _merged(view.schedule, _sources(view.schedule, block_stages, exponents))


def _sources(schedule: Schedule, block_stages: list[Stage], exponents: int) -> list[Stage]:
    """The stages before the maximum that hold a number for each exponent, for the blocks alone."""
    state, inside = state_of(schedule), {stage.id for stage in block_stages}
    needed = set(state.producers(state.stages[block_stages[0].id]))
    sources: list[Stage] = []
    for stage in reversed(schedule.get_stages()):
        own = state.stages[stage.id]
        if stage.id not in needed or point_count(own.body, schedule.workload) != exponents:
            continue
        is_private = inside.issuperset(state.consumers(own)) and not own.is_output
        is_free = is_unscheduled(own) and not own.site and stage.id not in state.attached
        if is_private and is_free and not own.body.outputs[0].constant:
            inside.add(stage.id)
            sources.insert(0, stage)
            needed.update(() if own.body.combiner else state.producers(own))
    return sources


def _merged(schedule: Schedule, sources: list[Stage]) -> list[Stage]:
    """A scale, a bias or a mask is applied as the product before it is stored. Gives the rest."""
    for stage in sources:
        state = state_of(schedule)
        own = state.stages[stage.id]
        feeder = None if own.body.combiner else sole_feeder(state, own)
        if feeder and feeder.id in [each.id for each in sources]:
            inline_into_producer(schedule, stage, feeder)
    return [stage for stage in schedule.get_stages() if stage in sources]
