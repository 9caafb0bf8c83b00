"""Prefetches, and transposes in registers."""

import numpy as np
import pytest

import metasched as ms
from metasched.codegen.llvm.machine import assembly
from metasched.codegen.pipeline import generate
from support.checking import assert_right, assert_samples_right
from support.workloads import dense_relu, gather, opened

TARGETS = [ms.Target(spec, threads=2) for spec in ("cpu/x86-64-v3", "cpu/x86-64-v4")]


def machine_code(schedule, target):
    return assembly(generate(schedule, target).source, target)


def likeliest(workload, target):
    return ms.design_space(workload, target).derive({})


def transposed_sum(rows, columns, dtype="float32"):
    a, b = ms.placeholder((rows, columns), dtype), ms.placeholder((columns, rows), dtype)
    return ms.Workload([a, b], [ms.compute(a.shape, lambda i, j: a[i, j] + b[j, i])])


def test_a_prefetch_past_the_end_of_a_buffer_is_harmless():
    schedule, stage, (_, j, k) = opened(dense_relu(), "C")
    schedule.reorder(k, j)
    schedule.vectorize(j)
    assert "prefetch" not in machine_code(schedule, TARGETS[0])
    schedule.prefetch(stage, 1, 2, 64)
    assert "prefetcht0" in machine_code(schedule, TARGETS[0])
    assert_right(schedule)


def test_tiles_that_read_one_panel_each_ask_for_a_share_of_the_next():
    schedule, stage, (i, j, k) = opened(ms.Workload.from_op("matmul", m=8, n=64, k=32), "C")
    (tiles, rows), (panels, lanes) = schedule.split(i, [4, 2]), schedule.split(j, [4, 16])
    steps, terms = schedule.split(k, [8, 4])
    schedule.reorder(panels, tiles, steps, terms, rows, lanes)
    schedule.unroll(terms)
    schedule.unroll(rows)
    schedule.vectorize(lanes)
    schedule.set_layout(schedule.cache_read(stage, 1), [(1, 16), (0, 1), (1, 1)])
    for distance, lines_in_a_step in {31: 4, 32: 1}.items():
        schedule.prefetch(stage, 1, 2, distance)
        assert machine_code(schedule, TARGETS[0]).count("prefetcht0") == lines_in_a_step
        assert_right(schedule)


def test_the_rules_ask_for_the_next_panel_of_large_weights():
    workload = ms.Workload.from_op("dense", batch=48, in_features=200, out_features=4096)
    assert " 200 ahead" in str(likeliest(workload, TARGETS[0]))


def test_the_rules_do_not_take_scattered_weights_for_a_panel():
    sizes = {"height": 4, "width": 4, "in_channels": 512, "out_channels": 256}
    workload = ms.Workload.from_op("conv_transpose2d", **sizes, kernel=4, stride=2, padding=1)
    assert " 32 ahead" in str(likeliest(workload, TARGETS[0]))


def test_prefetching_a_looked_up_row_reads_no_index_past_the_last():
    schedule = ms.Schedule(workload := gather())
    (stage,) = schedule.get_stages()
    for position in range(2):
        schedule.prefetch(stage, position, 0, 4)
    table = np.arange(30, dtype="float32").reshape(workload.inputs[0].shape)
    assert_right(schedule, table, np.array([9, 0, 3, 3, 8, 1]))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((2, 0, 1), "no buffer 2"), ((0, 3, 1), "no axis 3"), ((0, 0, 0), "distance must lie")],
)
def test_a_bad_prefetch_is_refused(arguments, cause):
    with pytest.raises(ms.ScheduleError, match=cause):
        ms.Schedule(dense_relu()).prefetch("C", *arguments)


@pytest.mark.parametrize(("rows", "expected"), [(100, False), (1_000_000, True)])
def test_the_rules_prefetch_only_from_a_table_that_outgrows_the_cache(rows, expected):
    schedule = likeliest(gather(rows, 500, values=(0, rows)), TARGETS[0])
    assert ("prefetching table" in str(schedule)) == expected


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.cpu_name)
def test_a_transpose_needs_no_gather(target):
    code = machine_code(likeliest(transposed_sum(256, 512), target), target)
    assert "gather" not in code and "vinsertps" not in code
    assert "vunpcklps" in code


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_a_transpose_with_tails_is_right(dtype):
    assert_samples_right(transposed_sum(37, 83, dtype), count=4, on_gpu=0)
