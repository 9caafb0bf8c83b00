"""`tensorize`, which gives a stage's innermost loops to one instruction."""

from metasched.errors import ScheduleError
from metasched.instructions.instruction import Instruction
from metasched.instructions.tensor_cores import THREAD_COLUMNS, THREAD_ROWS, WarpInstruction
from metasched.ir.nodes import Const
from metasched.ir.printing import format_node
from metasched.schedule.analysis.rounding import require_consent
from metasched.schedule.analysis.summary import loop_extents
from metasched.schedule.primitives.loops import mark, reorder, split
from metasched.schedule.state import LoopKind, StageState, State
from metasched.workload import Workload


def tensorize(
    state: State, stage: StageState, loop: int, instruction: Instruction, workload: Workload
) -> State:
    """The nest summary then checks that it fits."""
    inner, extents = stage.leaves[stage.leaves.index(loop) :], instruction.meaning.extents
    if stage.instruction:
        raise ScheduleError(f"the stage uses {stage.instruction.name} already")
    if len(inner) != len(extents):
        raise ScheduleError(
            f"{instruction.name} takes the innermost {len(extents)} loops, of the sizes "
            f"{list(extents)}, and from this one on there are {len(inner)}"
        )
    if isinstance(instruction, WarpInstruction):
        _check_loops(state, stage, inner, instruction)
        require_consent(state, stage, instruction, workload)
        state, inner = _dealt_to_a_warp(state, stage.id, inner, instruction)
    for number in inner:
        state = mark(state, state.stages[stage.id], number, LoopKind.TENSORIZED)
    return state.with_loops_of(state.stages[stage.id]._replace(instruction=instruction))


def _check_loops(
    state: State, stage: StageState, loops: tuple[int, ...], instruction: WarpInstruction
) -> None:
    own, name = loop_extents(state, stage), instruction.name
    if [stage.loops[number].reduces for number in loops] != [False, False, True]:
        raise ScheduleError(f"{name} needs two spatial loops, and then one of the reduction")
    for number, most in zip(loops, instruction.meaning.extents, strict=True):
        if not isinstance(extent := own[number], Const) or not 0 < extent.value <= most:
            raise ScheduleError(
                f"loop {stage.loops[number].name!r} has {format_node(extent)} iterations, and "
                f"{name} takes 1 to {most}; split it by [None, {most}]"
            )


def _dealt_to_a_warp(
    state: State, id: int, loops: tuple[int, ...], instruction: WarpInstruction
) -> tuple[State, tuple[int, ...]]:
    """With the loops that are not bound to threads. `analysis/warp_products.py` shows them all."""
    first = len(state.stages[id].loops)
    half, row, column, neighbour, term = range(first, first + 5)
    factors = (2, THREAD_ROWS), (THREAD_COLUMNS, 2), (instruction.terms,)
    for number, parts in zip(loops, factors, strict=True):
        state = split(state, state.stages[id], number, parts)
    state = reorder(state, state.stages[id], (term, row, column, half, neighbour))
    for number, axis in ((row, "threadIdx.y"), (column, "threadIdx.x")):
        state = mark(state, state.stages[id], number, LoopKind.THREAD, axis)
    return state, (term, half, neighbour)
