"""The emulator counts bank conflicts and sectors, and the estimate agrees with it."""

import pytest

import metasched as ms
from metasched.cost_model.features import homes_of
from metasched.cost_model.gpu_estimate import kernel_cost
from metasched.schedule.analysis.summary import summarize
from metasched.schedule.core import state_of
from support.guarded import GPU
from support.products import pipelined_matmul


def counted_and_estimated(schedule):
    (traffic,) = ms.testing.count_traffic(schedule, GPU)
    groups = summarize(state_of(schedule))
    cost = kernel_cost(groups[0], homes_of(groups), schedule.workload, GPU.gpu)
    assert cost.bank_conflicts == traffic.bank_conflicts
    assert cost.global_requests * traffic.warps == traffic.global_requests
    assert cost.sectors_per_request == pytest.approx(traffic.sectors / traffic.global_requests)
    return traffic


def transpose(*, staged, padding=0):
    x = ms.placeholder((32, 32))
    schedule = ms.Schedule(ms.Workload([x], [ms.compute((32, 32), lambda i, j: x[j, i], "T")]))
    i, j = schedule.get_loops("T")
    block, _ = schedule.split(i, [1, None])
    schedule.bind(block, "blockIdx.x")
    schedule.bind(j, "threadIdx.x")
    if staged:
        cache = schedule.cache_read("T", 0, "shared")
        schedule.compute_at(cache, block)
        schedule.bind(schedule.get_loops(cache)[1], "threadIdx.x")
        schedule.storage_align(cache, 0, 0, 32, padding)
    return schedule


def test_each_lane_that_reads_down_a_column_takes_a_sector_of_its_own():
    traffic = counted_and_estimated(transpose(staged=False))
    assert (traffic.sectors, traffic.wasted_sectors) == (32 * (32 + 4), 32 * (32 - 4))


@pytest.mark.parametrize(("padding", "lanes_in_a_bank"), [(0, 32), (4, 4), (1, 1)])
def test_padding_spreads_a_column_over_the_banks(padding, lanes_in_a_bank):
    traffic = counted_and_estimated(transpose(staged=True, padding=padding))
    assert (traffic.bank_conflicts, traffic.wasted_sectors) == (32 * (lanes_in_a_bank - 1), 0)


def test_a_swizzle_frees_ldmatrix_of_conflicts():
    assert counted_and_estimated(pipelined_matmul(swizzled=False)).bank_conflicts > 100
    assert counted_and_estimated(pipelined_matmul()).bank_conflicts == 0
