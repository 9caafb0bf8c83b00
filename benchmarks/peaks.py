"""The rate of the fastest instruction that multiplies a workload's numbers exactly."""

import ctypes
from collections.abc import Callable

import numpy as np

import metasched as ms
from metasched.codegen.llvm.builder import Function, Module, Value, type_name
from metasched.codegen.llvm.instructions import call_instruction
from metasched.instructions import table
from metasched.instructions.matching import matches
from metasched.instructions.meaning import Vector
from metasched.instructions.products import BYTE_TYPES, dot_products
from metasched.ir.dtypes import DType
from metasched.runtime.arrays import aligned_copy
from metasched.runtime.jit import LoadedCode
from metasched.runtime.roofline import multiply_adds, on_each_core

# A tile whose totals and operands fit 16 registers.
_ROWS, _COLUMNS = 6, 2
# Tens of milliseconds, so that waking the threads does not count.
_STEPS = 1 << 24


def products(dtype: DType, target: ms.Target) -> tuple[Callable[[], float], float]:
    """A call that keeps every core busy with products of the type, and its operations."""
    if dtype.is_integer:
        meanings = [dot_products(4, 4, *types) for types in BYTE_TYPES.values()]
    else:
        meanings = [dot_products(4, 2, dtype, dtype, "float32")]
    terms = [ms.Instruction("sample", meaning, "").meaning.term for meaning in meanings]
    fitting = [x for x in table.available(target.features) if any(matches(x, t) for t in terms)]
    if not fitting:
        return multiply_adds(target)
    fastest = max(fitting, key=lambda each: each.meaning.term_count / each.cost)
    code = LoadedCode.of(_tile_in_a_loop(fastest), target)

    def spin(_: int) -> None:
        operands = aligned_copy(np.zeros(target.vector_bytes, "uint8"))
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address("spin"))(operands.ctypes.data)

    count = _ROWS * _COLUMNS * _STEPS * target.threads
    return on_each_core(spin, target), 2 * fastest.meaning.term_count * count


def _tile_in_a_loop(instruction: ms.Instruction) -> str:
    """Operands are loaded in each step, or LLVM would take their products out of the loop."""
    header = 'define void @spin(ptr %data) "min-legal-vector-width"="512"'
    function, total = Function(Module(), "spin", header), instruction.meaning.total
    first, second = instruction.meaning.operands

    def load(vector: Vector) -> Value:
        loaded = type_name(vector.dtype, vector.lanes)
        return function.emit(vector.dtype, vector.lanes, f"load volatile {loaded}, ptr %data")

    totals = [Value(total.dtype, total.lanes, f"%old{n}") for n in range(_ROWS * _COLUMNS)]
    function.line("br label %loop")
    function.start_block("loop")
    function.line("%step = phi i64 [0, %entry], [%next, %loop]")
    for n, old in enumerate(totals):
        function.line(f"{old.ref} = phi {old.type} [zeroinitializer, %entry], [%new{n}, %loop]")
    columns = [load(second) for _ in range(_COLUMNS)]
    for n, old in enumerate(totals):
        if n % _COLUMNS == 0:
            row = load(first)
        new = call_instruction(function, instruction, [old, row, columns[n % _COLUMNS]])
        function.line(f"%new{n} = bitcast {new} to {new.type}")
    function.line("%next = add i64 %step, 1")
    function.line(f"%more = icmp ult i64 %next, {_STEPS}")
    function.line("br i1 %more, label %loop, label %done")
    function.start_block("done")
    for n, old in enumerate(totals):
        function.line(f"store volatile {old.type} %new{n}, ptr %data")
    function.line("ret void")
    function.close()
    return function.module.text()
