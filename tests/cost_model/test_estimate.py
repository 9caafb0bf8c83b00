"""The analytic estimate orders schedules whose order is beyond doubt."""

import metasched as ms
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
