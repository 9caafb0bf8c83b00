"""Masked accesses that the processor has no instruction for, and of which a kernel has many."""

import re

import pytest

import metasched as ms
from metasched.codegen.llvm import masked
from metasched.codegen.llvm.machine import compile_object
from metasched.codegen.pipeline import generate
from support.checking import assert_right

AVX2, AVX512 = (ms.Target(f"cpu/x86-64-v{level}", threads=1) for level in (3, 4))


def rows_with_tails(dtype, rows):
    """Each unrolled row has a masked load, store, gather and scatter."""
    n = ms.dim("n", 45)
    a = ms.placeholder((rows, n), dtype)
    plain = ms.compute((rows, n), lambda i, j: a[i, j], "plain")
    turned = ms.compute((n, rows), lambda j, i: a[i, j * j % n], "turned")
    schedule = ms.Schedule(ms.Workload([a], [plain, turned]))
    for row, column in (schedule.get_loops("plain"), schedule.get_loops("turned")[::-1]):
        vectors, lanes = schedule.split(column, [None, 16])
        schedule.reorder(vectors, row, lanes)
        schedule.unroll(row)
        schedule.vectorize(lanes)
    return schedule


def routines_of(schedule, target):
    return set(re.findall(r"define internal .*? @masked\.(\w+)", generate(schedule, target).source))


def test_only_a_kernel_with_many_calls_routines_and_only_for_what_the_processor_lacks():
    assert routines_of(rows_with_tails("uint8", 8), AVX2) == set()
    assert routines_of(rows_with_tails("uint8", 40), AVX2) >= {"gather", "scatter"}
    assert routines_of(rows_with_tails("float32", 40), AVX512) == set()


def test_the_code_grows_far_more_slowly_than_the_number_of_accesses():
    few, many = (
        len(compile_object(generate(rows_with_tails("uint8", rows), AVX2).source, AVX2))
        for rows in (16, 48)
    )
    assert many < 2 * few


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "float32", "int64"])
def test_the_routines_touch_the_same_lanes(dtype, monkeypatch):
    monkeypatch.setattr(masked, "MOST_SPELLED_LANES", 0)
    schedule = rows_with_tails(dtype, 19)
    sse = ms.Target("cpu/x86-64-v2", threads=1)
    assert routines_of(schedule, sse) == {"load", "store", "gather", "scatter"}
    assert_right(schedule)


@pytest.mark.parametrize("width", [17, 23, 49])
def test_a_load_of_several_registers_reads_none_that_lies_past_the_end(width):
    narrow, wide = (ms.placeholder((8, width), dtype) for dtype in ("int8", "int32"))
    choice = ms.placeholder((), "int32")

    def element(i, j):
        return ms.where(choice[()] > 0, narrow[i, j], wide[(i + 1) % 8, j]).astype("int8")

    workload = ms.Workload([narrow, wide, choice], [ms.compute(narrow.shape, element, "y")])
    schedule = ms.Schedule(workload)
    schedule.vectorize(schedule.get_loops("y")[1])
    assert_right(schedule)
