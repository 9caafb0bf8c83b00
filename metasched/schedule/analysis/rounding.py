"""When an instruction may round the factors of a sum. The checker allows for the same cases."""

from metasched.errors import ScheduleError
from metasched.instructions.matching import matches
from metasched.instructions.tensor_cores import WarpInstruction
from metasched.ir.nodes import Call, Const, Load, Node
from metasched.ir.operations import Op
from metasched.schedule.analysis.tensorized import summed_term
from metasched.schedule.body import Buffer
from metasched.schedule.state import StageState, State
from metasched.workload import Workload


def require_consent(
    state: State, stage: StageState, instruction: WarpInstruction, workload: Workload
) -> None:
    if reason := why_not_rounded(state, stage, instruction, workload):
        raise ScheduleError(f"{instruction.name} rounds its operands, {reason}")


def why_not_rounded(
    state: State, stage: StageState, instruction: WarpInstruction, workload: Workload
) -> str | None:
    if instruction.rounds_to is None:
        return None
    if instruction.rounds_to == "tf32":
        return None if workload.tf32 else "which ms.Workload(..., tf32=True) allows"
    if any(x.dtype.is_float and x.dtype != instruction.rounds_to for x in workload.outputs):
        return f"so the workload's outputs must be {instruction.rounds_to}"
    term = summed_term(stage.body)
    found = matches(instruction, term) if term else ()
    if not all(_are_weights(state, first) for first, _ in found):
        return "so the first must be the weights that `stream` makes of a softmax"
    return None


def _are_weights(state: State, value: Node) -> bool:
    """Whether it is `exp(-|x - peak|)` or zero. The largest is then 1, which 16 bits can hold."""
    if not (isinstance(value, Load) and value.source in state.writers):
        return False
    body = state.stages[state.writers[value.source]].body
    weight = body.results[0]
    while isinstance(weight, Call) and weight.op is Op.SELECT:
        _, weight, otherwise = weight.args
        if otherwise is not Const(0, otherwise.dtype):
            return False
    match weight:
        case Call(Op.EXP, (Call(Op.NEG, (Call(Op.ABS, (Call(Op.SUB, (_, Load(peak))),)),)),)):
            return body.is_elementwise and len(body.outputs) == 1 and _is_a_maximum(state, peak)
        case _:
            return False


def _is_a_maximum(state: State, buffer: Buffer) -> bool:
    combiner = (
        state.stages[state.writers[buffer]].body.combiner if buffer in state.writers else None
    )
    merged = combiner.results[0] if combiner else None
    return isinstance(merged, Call) and merged.op is Op.MAX
