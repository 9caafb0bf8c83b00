"""Giving a sum to one of the target's instructions, in a register tile of such."""

from contextlib import suppress

from metasched.errors import ScheduleError
from metasched.instructions import table
from metasched.instructions.instruction import Instruction
from metasched.instructions.matching import matches
from metasched.ir.nodes import Node
from metasched.rules.instruction_use import InstructionUse, speed_of, uses_of
from metasched.rules.multi_level_tiling import tile_stage
from metasched.rules.nested import free_nesting, view_to_tile
from metasched.rules.parallel_vectorize_unroll import reduce_in_lanes
from metasched.rules.register_tile import free_axes, plain_speed, sample_tile_along
from metasched.rules.rule import TargetRule
from metasched.rules.view import View
from metasched.schedule.analysis.tensorized import summed_term
from metasched.schedule.core import state_of
from metasched.schedule.handles import Stage
from metasched.schedule.schedule import Schedule
from metasched.target.target import Target

# Without an instruction: a multiply-add of floats, or a slow multiplication and an addition.
_PLAIN_FLOAT_COST, _PLAIN_INTEGER_COST = 1, 3
# Speeds become weights by this power, which favours the fastest. The hopeless are left out.
_SHARPNESS, _HOPELESS = 3, 0.1


class Tensorize(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        nesting = free_nesting(schedule, stage)
        summing = nesting.inner if nesting else state_of(schedule).stages[stage.id]
        term = summed_term(summing.body)
        fits = term and _fitting(term, self.target)
        view = view_to_tile(schedule, stage, self.target) if fits else None
        if not view or not term or view.body is not summing.body:
            return [schedule]
        if use := _sample_use(view, term):
            # Guards that an instruction cannot honour are rare, and show only in the finished nest.
            with suppress(ScheduleError):
                trial = view_to_tile(schedule.copy(), stage, self.target)
                assert trial
                return [_tensorized(trial, use)]
        return [schedule]


def tensorize_now(view: View) -> None:
    """For a rule that must see how the operands are packed. It may leave the stage as it is."""
    if (term := summed_term(view.body)) and (use := _sample_use(view, term)):
        _tensorized(view, use)


def peak_speed(term: Node, target: Target) -> float:
    """Of the best instruction for such terms, or 0."""
    return max(map(_peak_of, _fitting(term, target)), default=0)


def _fitting(term: Node, target: Target) -> list[Instruction]:
    return [each for each in table.available(target.features) if matches(each, term)]


def _peak_of(instruction: Instruction) -> float:
    return instruction.meaning.term_count / instruction.cost


def _sample_use(view: View, term: Node) -> InstructionUse | None:
    """Speeds are in terms for the time of one plain vector instruction."""
    fitting, free = _fitting(term, view.target), free_axes(view)
    uses = [use for each in fitting for use in uses_of(view, each, term, free)]
    plain_cost = _PLAIN_FLOAT_COST if term.dtype.is_float else _PLAIN_INTEGER_COST
    speeds: dict[str | None, float] = {None: plain_speed(view) * view.lanes / plain_cost}
    widest = max((use.instruction.meaning.total.lanes for use in uses), default=0)
    named = {_name(use): use for use in uses if use.instruction.meaning.total.lanes == widest}
    for name, use in named.items():
        speeds[name] = _peak_of(use.instruction) * speed_of(view, use)
    least = _HOPELESS * max(speeds.values())
    weights = {name: speed**_SHARPNESS for name, speed in speeds.items() if speed >= least}
    chosen = view.choose("instruction", weights)
    return None if chosen is None else named[chosen]


def _name(use: InstructionUse) -> str:
    return " ".join(map(str, (use.instruction.name, *use.axes)))


def _tensorized(view: View, use: InstructionUse) -> Schedule:
    if use.axes:
        tile_stage(view, sample_tile_along(view, use.spatial_axes[-1], use))
    else:
        reduce_in_lanes(view, use.instruction)
    return view.schedule
