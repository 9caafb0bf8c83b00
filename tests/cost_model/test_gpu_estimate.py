"""The estimate prefers what GPUs are known to prefer."""

import pytest

import metasched as ms
from metasched.cost_model.gpu_estimate import KernelCost
from metasched.search.candidate import as_candidate
from support.guarded import GPU
from support.workloads import elementwise, opened


def cost(schedule):
    values = as_candidate(schedule, GPU).features.values
    return KernelCost(*values[0].tolist())


def copy(threads=256, along_rows=True):
    schedule, _, loops = opened(elementwise(abs, (2048, 2048)), "B")
    other, own = loops if along_rows else loops[::-1]
    blocks, inner = schedule.split(own, [None, threads])
    schedule.reorder(other, blocks, inner)
    schedule.bind(schedule.fuse(other, blocks), "blockIdx.x")
    schedule.bind(inner, "threadIdx.x")
    return cost(schedule)


def test_coalescing():
    good, bad = copy(), copy(along_rows=False)
    assert (good.sectors_per_request, bad.sectors_per_request) == (4, 32)
    assert bad.microseconds > 3 * good.microseconds


def test_occupancy():
    good, bad = copy(), copy(threads=32)
    assert (good.occupancy, bad.occupancy) == (1, 0.5)
    assert bad.microseconds > good.microseconds


def transpose(padding):
    a = ms.placeholder((2048, 2048))
    workload = ms.Workload([a], [ms.compute(a.shape, lambda i, j: a[j, i], "B")])
    schedule, stage, (i, j) = opened(workload, "B")
    (rows, row), (columns, column) = schedule.split(i, [None, 32]), schedule.split(j, [None, 32])
    schedule.reorder(rows, columns, row, column)
    schedule.bind(blocks := schedule.fuse(rows, columns), "blockIdx.x")
    cache = schedule.cache_read(stage, 0, "shared")
    schedule.compute_at(cache, blocks)
    for outer, inner in ((row, column), schedule.get_loops(cache)):
        schedule.bind(outer, "threadIdx.y")
        schedule.bind(inner, "threadIdx.x")
    schedule.storage_align(cache, 0, 0, 32, padding)
    return cost(schedule)


def test_bank_conflicts():
    good, bad = transpose(1), transpose(0)
    assert (good.passes_per_request, bad.passes_per_request) == (1, (1 + 32) / 2)
    assert bad.microseconds > 1.5 * good.microseconds


@pytest.mark.parametrize(
    ("op", "params"),
    [
        ("matmul", {"m": 1, "n": 4096, "k": 4096}),
        ("dense", {"batch": 1, "in_features": 4096, "out_features": 4096}),
        ("sum", {"rows": 8192, "cols": 2048, "axis": 0}),
        ("sum", {"rows": 8192, "cols": 2048, "axis": 1}),
        ("sum", {"rows": 8192, "cols": 2048, "axis": "all"}),
        ("softmax", {"rows": 8192, "cols": 2048}),
        ("gelu", {"rows": 8192, "cols": 2048}),
    ],
)
def test_an_unmeasured_streaming_kernel_fills_the_gpu_and_coalesces(op, params):
    chosen = cost(ms.compile(ms.Workload.from_op(op, **params), GPU).schedule)
    assert chosen.blocks >= 0.9 * GPU.gpu.multiprocessors and chosen.occupancy >= 0.25
    assert chosen.microseconds <= 2 + 2 * chosen.dram_microseconds


def test_a_long_row_gets_enough_threads_to_stay_in_cache_between_passes():
    chosen = cost(ms.compile(ms.Workload.from_op("layer_norm", rows=8192, cols=4096), GPU).schedule)
    once_in_and_out = 2 * 8192 * 4096 * 4 / GPU.gpu.bandwidth * 1e6
    assert chosen.dram_microseconds == pytest.approx(once_in_and_out, 0.01)
