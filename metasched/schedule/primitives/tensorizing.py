"""`tensorize`, which gives a stage's innermost loops to one instruction."""

from metasched.errors import ScheduleError
from metasched.instructions.instruction import Instruction
from metasched.schedule.primitives.loops import mark
from metasched.schedule.state import LoopKind, StageState, State


def tensorize(state: State, stage: StageState, loop: int, instruction: Instruction) -> State:
    """The nest summary then checks that it fits."""
    inner, extents = stage.leaves[stage.leaves.index(loop) :], instruction.meaning.extents
    if stage.instruction:
        raise ScheduleError(f"the stage uses {stage.instruction.name} already")
    if len(inner) != len(extents):
        raise ScheduleError(
            f"{instruction.name} takes the innermost {len(extents)} loops, of the sizes "
            f"{list(extents)}, and from this one on there are {len(inner)}"
        )
    for number in inner:
        state = mark(state, state.stages[stage.id], number, LoopKind.TENSORIZED)
    return state.with_loops_of(state.stages[stage.id]._replace(instruction=instruction))
