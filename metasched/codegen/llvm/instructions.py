"""An `Instruction`'s spelling, as a function that LLVM inlines."""

from collections.abc import Sequence

from metasched.codegen.llvm.builder import Function, Value
from metasched.instructions.instruction import Instruction


def call_instruction(
    function: Function, instruction: Instruction, arguments: Sequence[Value]
) -> Value:
    """The arguments are the totals, and then the operands."""
    meaning, name = instruction.meaning, f"instruction.{instruction.name}"
    total = arguments[0]
    if name not in function.module.definitions:
        vectors = meaning.total, *meaning.operands
        parameters = ", ".join(str(Value(x.dtype, x.lanes, f"%{x.name}")) for x in vectors)
        header = f"define internal {total.type} @{name}({parameters}) alwaysinline nounwind"
        body = "\n".join(f"  {line.strip()}" for line in instruction.spelling.splitlines())
        function.module.definitions[name] = f"{header} {{\n{body}\n}}"
    call = f"call {total.type} @{name}({', '.join(map(str, arguments))})"
    return function.emit(total.dtype, total.lanes, call)
