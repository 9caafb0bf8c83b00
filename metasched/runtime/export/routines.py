"""What one call of an export runs, written as the constant tables that `routine.ll` follows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from metasched.codegen.llvm.builder import Module
from metasched.codegen.program import THREADS, Program
from metasched.runtime.size_table import OVERFLOW, SizeTable, Slot
from metasched.runtime.steps import Step, step_tables
from metasched.target.target import MAX_THREADS


class Call(NamedTuple):
    """Of a program's `prepare` or `run`. Its failures follow `failures_before` others."""

    program: Program
    function: str
    step: Step
    failures_before: int = 0


@dataclass(frozen=True, slots=True)
class Routine:
    """The table's dims are the caller's and then `THREADS`. The caller passes `arrays` pointers."""

    table: SizeTable
    calls: Sequence[Call]
    memory_bytes: Slot
    arrays: int


def add_routine(module: Module, symbol: str, routine: Routine, prefixes: Mapping[int, str]) -> None:
    """`prefixes` has that of each program's symbols, by the program's `id`."""
    table, calls = routine.table, routine.calls
    table.limit(table.dim_slots[THREADS.name], "the number of threads", MAX_THREADS)
    rows, sources, words = step_tables([each.step for each in calls])
    callees = [f"@{prefixes[id(each.program)]}.{each.function}" for each in calls]
    for callee in callees:
        module.definitions[callee] = f"declare i32 {callee}(ptr, ptr, ptr, ptr)"
    texts = dict.fromkeys([OVERFLOW, *table.reasons.values()])
    named = {x: add_text(module, f"{symbol}.reason.{n}", x) for n, x in enumerate(texts)}
    reasons = [named[table.reasons.get(Slot(slot), OVERFLOW)] for slot in range(len(table.rows))]
    steps = [
        f"{{ ptr {callee}, i64 {row.start}, i64 {row.buffers}, i64 {row.dims}, i64 {row.when} }}"
        for callee, row in zip(callees, rows, strict=True)
    ]

    def array(name: str, kind: str, elements: Iterable[object]) -> str:
        return f"ptr {add_array(module, f'{symbol}.{name}', kind, elements)}"

    fields = [
        array("sizes", "i64", [int(number) for row in table.rows for number in row]),
        f"i64 {len(table.rows)}",
        f"i64 {len(table.dims) - 1}",
        array("reasons", "ptr", reasons),
        array("steps", "{ ptr, i64, i64, i64, i64 }", steps),
        f"i64 {len(steps)}",
        array("sources", "i32", [number for source in sources for number in source]),
        array("checks", "i32", [each.failures_before for each in calls]),
        *(f"i64 {number}" for number in (words, routine.arrays, routine.memory_bytes)),
    ]
    kinds, contents = ", ".join(each.split()[0] for each in fields), ", ".join(fields)
    module.definitions[symbol] = f"{symbol} = private constant {{ {kinds} }} {{ {contents} }}"


def add_array(module: Module, symbol: str, kind: str, elements: Iterable[object]) -> str:
    typed = [f"{kind} {each}" for each in elements]
    contents = f"[{len(typed)} x {kind}] [{', '.join(typed)}]"
    module.definitions[symbol] = f"{symbol} = private constant {contents}"
    return symbol


def add_text(module: Module, symbol: str, text: str, linkage: str = "private") -> str:
    terminated = text.encode(errors="backslashreplace").replace(b"\0", b"\\0") + b"\0"
    contents = f"[{len(terminated)} x i8] {literal(terminated)}"
    module.definitions[symbol] = f"{symbol} = {linkage} constant {contents}"
    return symbol


def literal(content: bytes) -> str:
    return 'c"\\' + content.hex("\\") + '"'
