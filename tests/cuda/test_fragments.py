"""The emulator deals out a warp's matrices as CUTLASS's layout tables say.

The emulator follows NVIDIA's PTX manual, and the compiler is only checked against the emulator. So
a misreading that both shared would show only here. The numbers are those of CuTe's `MMA_Traits` for
sm_80 and `Copy_Traits` for sm_75: shapes and strides, whose first entry moves fastest.
"""

import ctypes

import numpy as np
import pytest

from metasched.instructions import table
from metasched.ir.dtypes import DType
from metasched.runtime.arrays import address_of, aligned_copy
from metasched.runtime.cuda.device import argument_table
from metasched.testing.emulator import EmulatedModule, Region

THREADS = (4, 8)
# The strides of the threads, then the shape and the strides of a thread's elements. They lead to a
# place in a matrix that is stored by columns, and whose columns are the terms.
TOTALS = (32, 1), (2, 2), (16, 8)
OPERANDS = {
    8: [((16, 1), (2, 2), (8, 64)), ((8, 1), (2,), (32,))],
    16: [((32, 1), (2, 2, 2), (16, 8, 128)), ((16, 1), (2, 2), (8, 64))],
    32: [((64, 1), (4, 2, 2), (16, 8, 256)), ((32, 1), (4, 2), (8, 128))],
}
TYPES = {"f16": "float16", "bf16": "bfloat16", "tf32": "float32", "s8": "int8", "u8": "uint8"}


def places(shape, strides):
    coordinates = np.unravel_index(np.arange(np.prod(shape)), shape, order="F")
    return sum(map(np.multiply, coordinates, strides))


def dealt(matrix, layout):
    """A row of elements for each thread."""
    thread_strides, shape, strides = layout
    return matrix.ravel("F")[places(THREADS, thread_strides)[:, None] + places(shape, strides)]


def run_in_a_warp(statements, given, result_words):
    """The statements read the words `x`, which are a thread's row of `given`, and write `y`."""
    source = f"""extern "C" __global__ void kernel0(const unsigned* given, unsigned* results) {{
  extern __shared__ __align__(16) unsigned char arena[];
  const unsigned* x = given + threadIdx.x * {given[0].nbytes // 4};
  unsigned* y = results + threadIdx.x * {result_words};
{statements}
}}"""
    given, results = aligned_copy(given), aligned_copy(np.zeros((32, result_words), np.uint32))
    regions = [Region(address_of(x), x.nbytes, 4, x is results) for x in (given, results)]
    arguments = argument_table([each.address for each in regions])
    module = EmulatedModule(source)
    module.launch("kernel0", (1, 1, 1), (32, 1, 1), 512, ctypes.addressof(arguments), regions)
    return results


def bindings(constraint, array, count):
    return ", ".join(f'"{constraint}"({array}[{n}])' for n in range(count))


@pytest.mark.parametrize("spelling", sorted({x.spelling for x in table.of_warps().values()}))
def test_fragments_in_cutlasss_layouts_give_the_product(spelling):
    *_, shape, _, _, total, first, second, _ = spelling.split(".")
    terms, rng = int(shape.partition("k")[2]), np.random.default_rng(0)
    a, b = (
        rng.integers(*((100, 256) if kind == "u8" else (-9, 10)), (lines, terms))
        for kind, lines in ((first, 16), (second, 8))
    )
    c, total_type = rng.integers(-99, 99, (16, 8)), "float32" if total == "f32" else "int32"
    fragments = [
        dealt(a, OPERANDS[terms][0]).astype(DType(TYPES[first]).numpy),
        dealt(b, OPERANDS[terms][1]).astype(DType(TYPES[second]).numpy),
        dealt(c, TOTALS).astype(total_type),
    ]
    operands = "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13}"
    line = f'asm("{spelling} {operands};" : {bindings("=r", "y", 4)} : {bindings("r", "x", 10)});'
    found = run_in_a_warp(line, np.hstack([each.view(np.uint32) for each in fragments]), 4)
    np.testing.assert_equal(found.view(total_type), dealt(a @ b.T + c, TOTALS))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix_deals_out_rows_as_cutlass_says(count, transposed):
    """Those layouts count bits, along the rows that the threads name in turn."""
    rows = np.arange(256, dtype=np.uint16).reshape(32, 8)
    if transposed:
        bits = places(THREADS, (256, 16))[:, None] + places((2, count), (128, 1024))
    else:
        bits = places((32,), (32,))[:, None] + places((2, count), (16, 1024))
    spelling = f"ldmatrix.sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16"
    words = ", ".join(f"%{n}" for n in range(count))
    statements = f"""unsigned row = (31 - threadIdx.x) * 16;
for (int n = 0; n < 4; n++) ((unsigned*)(arena + row))[n] = x[n];
__syncthreads();
asm("{spelling} {{{words}}}, [%{count}];" : {bindings("=r", "y", count)} : "r"(row));"""
    found = run_in_a_warp(statements, rows, count)
    np.testing.assert_equal(found.view(np.uint16), rows.ravel()[bits // 16])
