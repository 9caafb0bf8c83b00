"""A kernel's `asm` statements, as calls of the emulator.

Only their text and operand lists are read, as NVRTC reads them. So a wrong order of operands, or a
wrong type in an instruction's name, gives a wrong result here too.
"""

import re

_STATEMENT = re.compile(r'asm(?: volatile)?\("([\w.]+) ?([^"]*);"(.*)\);$', re.MULTILINE)
_BINDING = re.compile(r'"[=+]?\w"\(([^()]*)\)')
_OPERAND = re.compile(r"\{[^}]*\}|[^,\s]+")
_PART = re.compile(r"%?\d+")


def with_emulated_ptx(source: str) -> str:
    """Each statement keeps its line."""
    return _STATEMENT.sub(_call, source)


def _call(statement: re.Match[str]) -> str:
    instruction, operand_text, bindings = statement.groups()
    bound = _BINDING.findall(bindings)
    operands = [
        [bound[int(part[1:])] if part[0] == "%" else part for part in _PART.findall(operand)]
        for operand in _OPERAND.findall(operand_text)
    ]
    has_results = '"=' in bindings or '"+' in bindings
    results = operands.pop(0) if has_results else []
    arguments = "".join(f", {each}" for operand in operands for each in operand)
    kept = "".join(f" take_bits({each}, done.at[{n}]);" for n, each in enumerate(results))
    return f'{{ const Results done = run_ptx("{instruction}"{arguments});{kept} }}'
