"""Runs single elementwise operations over arrays: natively, or under QEMU for Arm."""

import ctypes
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding

from metasched.codegen.llvm.arithmetic import emit_call
from metasched.codegen.llvm.builder import Function, Module, Value, constant, type_name
from metasched.codegen.llvm.machine import compile_object
from metasched.ir.dtypes import DType, as_dtype
from metasched.ir.operations import Op
from metasched.target.target import Target

TARGETS = ["cpu/x86-64-v2", "cpu/x86-64-v3", "cpu/x86-64-v4", "cpu/neoverse-n1"]
INTEGERS = [dtype for dtype in DType if dtype.is_integer]
FLOATS = [DType.FLOAT32, DType.FLOAT64]

# For each kernel: a count and four sizes, then three operands, come in; the result goes out.
_DRIVER = """
#include <stdio.h>
#include <stdlib.h>
typedef void kernel(void *, void *, void *, void *, long);
extern kernel *kernels[];
int main(void) {
    long head[5];
    for (int k = 0; fread(head, sizeof head, 1, stdin); k++) {
        void *data[4];
        for (int i = 0; i < 4; i++) {
            data[i] = malloc(head[i + 1]);
            if (i && fread(data[i], 1, head[i + 1], stdin) != head[i + 1]) return 1;
        }
        kernels[k](data[0], data[1], data[2], data[3], head[0]);
        fwrite(data[0], 1, head[1], stdout);
    }
}
"""


@dataclass(frozen=True, eq=False)
class Case:
    """Arrays among the operands are loaded; NumPy scalars become constants."""

    op: Op
    operands: tuple
    dtype: DType
    lanes: int = 8

    @property
    def size(self):
        return max(operand.size for operand in self.operands)

    def __str__(self):
        operands = ", ".join(str(x.dtype if x.ndim else repr(x)) for x in self.operands)
        return f"{self.op}({operands}) -> {self.lanes} x {self.dtype}"


def source(cases, target):
    module = Module(target.features)
    for number, case in enumerate(cases):
        _emit_kernel(module, f"kernel{number}", case)
    table = ", ".join(f"ptr @kernel{number}" for number in range(len(cases)))
    return f"{module.text()}\n@kernels = constant [{len(cases)} x ptr] [{table}]\n"


def _emit_kernel(module, name, case):
    header = f"define void @{name}(ptr %out, ptr %in0, ptr %in1, ptr %in2, i64 %count) nounwind"
    function, lanes = Function(module, name, header), case.lanes
    function.line("br label %loop")
    function.start_block("loop")
    function.line("%i = phi i64 [0, %entry], [%next, %loop]")
    operands = [_load(function, f"%in{i}", x, lanes) for i, x in enumerate(case.operands)]
    result = emit_call(function, case.op, operands, case.dtype)
    assert (result.dtype, result.lanes, function.block) == (case.dtype, lanes, "loop")
    if case.dtype is DType.BOOL:
        result = function.emit(
            DType.INT8, lanes, f"zext {result} to {type_name(DType.INT8, lanes)}"
        )
    address = function.assign(f"getelementptr {type_name(result.dtype)}, ptr %out, i64 %i")
    function.line(f"store {result}, ptr {address}, align 1")
    function.line(f"%next = add i64 %i, {lanes}")
    function.line(f"br i1 {function.assign('icmp ult i64 %next, %count')}, label %loop, label %end")
    function.start_block("end")
    function.line("ret void")
    function.close()


def _load(function, pointer, operand, lanes):
    dtype = as_dtype(operand.dtype)
    if not operand.ndim:
        return constant(operand.item(), dtype, lanes)
    stored = DType.INT8 if dtype is DType.BOOL else dtype
    address = function.assign(f"getelementptr {type_name(stored)}, ptr {pointer}, i64 %i")
    value = function.emit(stored, lanes, f"load {type_name(stored, lanes)}, ptr {address}, align 1")
    if dtype is stored:
        return value
    return Value(dtype, lanes, function.assign(f"trunc {value} to {type_name(dtype, lanes)}"))


def evaluate(cases, spec="cpu"):
    """Each case's result. The test is skipped if this machine cannot run the target."""
    target = Target(spec)
    tools = [shutil.which(tool) for tool in ("aarch64-linux-gnu-gcc", "qemu-aarch64")]
    if not (target.runs_here or ("neon" in target.features and all(tools))):
        pytest.skip(f"this machine cannot run {spec}")
    code = compile_object(source(cases, target), target)
    buffers = [_buffers(case) for case in cases]
    if target.runs_here:
        _run_here(code, buffers)
    else:
        _emulate(code, buffers, *tools)
    return [arrays[0][: case.size] for case, arrays in zip(cases, buffers, strict=True)]


def _buffers(case):
    padded = -(-case.size // case.lanes) * case.lanes
    inputs = [np.resize(x, padded if x.ndim else 1) for x in case.operands]
    return [np.zeros(padded, case.dtype.numpy), *inputs, *[np.zeros(1)] * (3 - len(inputs))]


def _run_here(code, buffers):
    machine = binding.Target.from_default_triple().create_target_machine()
    with binding.create_mcjit_compiler(binding.parse_assembly(""), machine) as engine:
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, ctypes.c_int64)
        for number, arrays in enumerate(buffers):
            kernel = signature(engine.get_function_address(f"kernel{number}"))
            kernel(*(array.ctypes.data for array in arrays), arrays[0].size)


def _emulate(code, buffers, compiler, emulator):
    request = b"".join(
        part.tobytes()
        for arrays in buffers
        for part in (np.array([arrays[0].size, *(x.nbytes for x in arrays)]), *arrays[1:])
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "driver.c").write_text(_DRIVER)
        Path(folder, "kernels.o").write_bytes(code)
        subprocess.run(
            [compiler, "-static", "driver.c", "kernels.o", "-lm"], cwd=folder, check=True
        )
        reply = subprocess.check_output([emulator, "a.out"], cwd=folder, input=request)
    offset = 0
    for result, *_ in buffers:
        result[:] = np.frombuffer(reply, result.dtype, result.size, offset)
        offset += result.nbytes


def edge_values(dtype):
    """The values at which arithmetic in this type, or a cast from it, tends to go wrong."""
    if dtype is DType.BOOL:
        return np.array([False, True])
    if dtype.is_integer:
        low, high = dtype.limits
        small = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 100]
        small += [high // 2, high // 2 + 1, high - 1, high]
        return np.array([n for n in [*small, *(-n for n in small), low] if n >= low], dtype.numpy)
    ordinary = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 1000.5, 2**23 + 1, 2**53, 1e30, np.inf, np.nan]
    info = np.finfo(dtype.numpy)
    sizes = np.array([*ordinary, info.smallest_subnormal, info.tiny, info.max], dtype.numpy)
    return np.concatenate([sizes, -sizes])


def random_bits(dtype, count, seed=0):
    """Uniform over bit patterns, and so over the exponents of a float."""
    noise = np.random.default_rng(seed).integers(0, 256, count * dtype.itemsize, np.uint8)
    return noise < 128 if dtype is DType.BOOL else noise.view(dtype.numpy)


def operand_sets(dtype, arity, count=2000):
    """Every combination of edge values, then random ones."""
    grids = np.meshgrid(*[edge_values(dtype)] * arity)
    return tuple(
        np.concatenate([grid.ravel(), random_bits(dtype, count, seed)])
        for seed, grid in enumerate(grids)
    )


def assert_same_bits(case, actual, expected):
    """Any NaN stands for any other."""
    assert actual.dtype == expected.dtype, str(case)
    as_bits = f"u{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        both_nan = (actual != actual) & (expected != expected)
    wrong = np.flatnonzero((actual.view(as_bits) != expected.view(as_bits)) & ~both_nan)[:5]
    inputs = [x[wrong] if x.ndim else x for x in case.operands]
    assert not wrong.size, f"{case} of {inputs} gave {actual[wrong]}, not {expected[wrong]}"
