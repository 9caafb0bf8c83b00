"""What the rules that stream a chain of reductions ask about it, on any hardware."""

import math
from contextlib import suppress

from metasched.errors import ScheduleError
from metasched.ir.algebra.simplify import substitute
from metasched.ir.dtypes import DType
from metasched.ir.limits import MAX_RANK
from metasched.ir.nodes import Load, loads_in, postorder
from metasched.rules.auto_inline import inline_into_producer
from metasched.rules.groups import group_size
from metasched.rules.view import View, is_untouched
from metasched.schedule.analysis.chains import Chain, chain_ending_in
from metasched.schedule.analysis.typical import typical_value
from metasched.schedule.analysis.work import point_count, step_count
from metasched.schedule.core import state_of
from metasched.schedule.handles import Stage
from metasched.schedule.primitives.inlining import sole_feeder
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import StageState

_EXPONENTS_PER_PICK = 32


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


def shared_operands(view: View, chain: Chain) -> list[Load]:
    """What many rows may be multiplied by: after the weights are known, or else before."""
    return operands_of(chain) or _product_operands(view, chain)


def sharing_rows(view: View, chain: Chain) -> list[int]:
    """The axes along which rows are multiplied by the same operands, as queries are."""
    operands = shared_operands(view, chain)
    return [axis for axis in rows_of(view, chain) if not any(view.uses(x, axis) for x in operands)]


def rows_alike(view: View, chain: Chain) -> dict[int, int]:
    """For each axis of the rows, how many neighbours share their operands, as grouped heads do."""
    operands = operands_of(chain)
    groups = {x: group_size(operands, view.variable(x)) or 1 for x in rows_of(view, chain)}
    return groups | {axis: view.sizes[axis] for axis in sharing_rows(view, chain)}


def merged_sources(view: View, chain: Chain, block_stages: list[Stage]) -> list[Stage]:
    """The earlier stages that can be computed block by block too. Elementwise ones are merged."""
    sources = _sources(view.schedule, block_stages, _exponent_count(view, chain))
    return _merged(view.schedule, sources)


def _exponent_count(view: View, chain: Chain) -> int:
    return length_of(view, chain) * math.prod(view.sizes[axis] for axis in rows_of(view, chain))


def _sources(schedule: Schedule, block_stages: list[Stage], exponents: int) -> list[Stage]:
    """The stages before the maximum that hold a number for each exponent, for the blocks alone."""
    state, inside = state_of(schedule), {stage.id for stage in block_stages}
    needed = set(state.producers(state.stages[block_stages[0].id]))
    sources: list[Stage] = []
    for stage in reversed(schedule.get_stages()):
        state = state_of(schedule)
        own = state.stages[stage.id]
        if stage.id not in needed or point_count(own.body, schedule.workload) != exponents:
            continue
        outside = [state.stages[id] for id in state.consumers(own) if id not in inside]
        is_free = is_untouched(state, own)
        if own.is_output or own.body.form or not is_free or own.body.outputs[0].constant:
            continue
        only_picked = all(_picks(each, exponents, schedule) for each in outside)
        if only_picked and all(_recomputed(schedule, each, own) for each in outside):
            inside.add(stage.id)
            sources.insert(0, stage)
            needed.update(() if own.body.combiner else state.producers(own))
    return sources


def _picks(reader: StageState, exponents: int, schedule: Schedule) -> bool:
    """Whether it reads so few, as a loss reads the score of each label, that they may be redone."""
    return step_count(reader.body, schedule.workload) * _EXPONENTS_PER_PICK <= exponents


def _recomputed(schedule: Schedule, reader: StageState, source: StageState) -> bool:
    """Gives the reader its own copy of what it picks, unless that is refused."""
    # A score that is computed again may round differently, and no longer equal its row's maximum.
    tests = [node for node in postorder(reader.body.roots) if node.dtype is DType.BOOL]
    if any(not test.reads.isdisjoint(source.body.outputs) for test in tests):
        return False
    handle = Stage(reader.id, reader.name, schedule.workload)
    with suppress(ScheduleError):
        for buffer in source.body.outputs:
            reads = state_of(schedule).stages[reader.id].body.reads
            if buffer in reads:
                schedule.recompute(handle, reads.index(buffer))
        return True
    return False


def _product_operands(view: View, chain: Chain) -> list[Load]:
    """Along the chain's axis, those of the product that gives the exponents, as it gives logits."""
    state, axis = state_of(view.schedule), view.body.reduce[0].variable
    exponents, value = _exponent_count(view, chain), chain.exponent

    def holds_exponents(load: Load) -> bool:
        if axis not in load.variables or load.source not in state.writers:
            return False
        body = state.stages[state.writers[load.source]].body
        return point_count(body, view.schedule.workload) == exponents

    while load := next(filter(holds_exponents, loads_in((value,))), None):
        writer = state.stages[state.writers[load.source]]
        body = writer.body
        if body.form:
            break
        point = {each.variable: at for each, at in zip(body.spatial, load.args, strict=True)}
        value = substitute((body.terms or body.results)[0], point)
        if body.combiner:
            operands = [each for each in loads_in((value,)) if axis in each.variables]
            return operands if _is_only_for_chain(writer, view, chain) else []
    return []


def _is_only_for_chain(product: StageState, view: View, chain: Chain) -> bool:
    """Whether all else that follows from the product only picks from it."""
    state, exponents = state_of(view.schedule), _exponent_count(view, chain)
    seen = {view.stage.id, *(link.stage.id for link in chain.links.values())}
    derived = [product]
    for stage in derived:
        readers = [state.stages[id] for id in state.consumers(stage) if id not in seen]
        seen.update(reader.id for reader in readers)
        derived += [each for each in readers if not _picks(each, exponents, view.schedule)]
    return not any(x.is_output or (x.body.combiner and x is not product) for x in derived)


def _merged(schedule: Schedule, sources: list[Stage]) -> list[Stage]:
    """A scale, a bias or a mask is applied as the product before it is stored. Gives the rest."""
    for stage in sources:
        state = state_of(schedule)
        own = state.stages[stage.id]
        feeder = None if own.body.combiner else sole_feeder(state, own)
        if feeder and feeder.id in [each.id for each in sources]:
            inline_into_producer(schedule, stage, feeder)
    return [stage for stage in schedule.get_stages() if stage in sources]
