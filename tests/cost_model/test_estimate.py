"""The analytic estimate orders schedules whose order is beyond doubt."""

import metasched as ms
from metasched.cost_model.cpu_costs import cpu_costs
from metasched.cost_model.cpu_features import stage_counts
from metasched.schedule.analysis.summary import summarize
from metasched.schedule.core import state_of
from metasched.search.candidate import as_candidate
from support.workloads import opened

TARGET = ms.Target("cpu/x86-64-v3", threads=4)


def estimate(schedule):
    return as_candidate(schedule, TARGET).features.estimate


def test_each_classic_step_on_a_matmul_lowers_the_estimate():
    schedule, stage, (i, j, k) = opened(ms.Workload.from_op("matmul", m=768, n=1024, k=1024), "C")
    estimates = [estimate(schedule)]
    (io, ii), (jo, ji) = schedule.split(i, [None, 6]), schedule.split(j, [None, 16])
    schedule.reorder(jo, io, k, ii, ji)

    def pack():
        panel = schedule.cache_read(stage, 1)
        schedule.compute_at(panel, jo)
        schedule.vectorize(schedule.get_loops(panel)[1])

    for step in (
        lambda: schedule.vectorize(ji),
        lambda: schedule.unroll(ii),
        pack,
        lambda: schedule.parallel(jo),
    ):
        step()
        estimates.append(estimate(schedule))
    assert estimates == sorted(set(estimates), reverse=True)


def test_threads_do_not_pay_on_a_tiny_loop():
    schedule, _, (i, _) = opened(ms.Workload.from_op("relu", rows=8, cols=8), "relu")
    before = estimate(schedule)
    schedule.parallel(i)
    assert estimate(schedule) > before


def test_inlined_padding_costs_more_the_more_tiles_lie_at_the_border():
    def penalty(size):
        shape = {"height": size, "width": size, "in_channels": 32, "out_channels": 32}
        space = ms.design_space(ms.Workload.from_op("conv2d", **shape, padding=1), TARGET)
        apart, inlined = (space.derive({("0.inline", 0): each}) for each in (False, True))
        return estimate(inlined) / estimate(apart)

    assert penalty(12) > max(penalty(192), 1)


def test_a_few_rows_that_share_a_cache_set_do_not_miss_at_each_step():
    def l1_bytes(pitch):
        x, w = ms.placeholder((64, pitch)), ms.placeholder((1024, 96), constant=True)
        k = ms.reduce_axis(1024)
        y = ms.compute((64, 96), lambda i, j: ms.sum(x[i, k] * w[k, j], k))
        target = ms.Target("cpu/x86-64-v3", threads=1)
        schedule = ms.design_space(ms.Workload([x, w], [y]), target).derive({("0.vectors", 0): 3})
        groups = summarize(state_of(schedule))
        counts = stage_counts(groups, schedule.workload, target, cpu_costs(target))
        return max(each.l1_bytes for each in counts)

    assert l1_bytes(2048) < 2 * l1_bytes(2064)
