from contextlib import nullcontext

import numpy as np
import pytest

import metasched as ms
from support.checking import assert_right
from support.workloads import dense_relu, dividing_softmax, opened, two_stages

READS = {
    "window": (lambda b, i: b[ms.maximum(i - 1, 0)] + b[ms.minimum(i + 1, 49)], 10),
    "halved": (lambda b, i: b[i // 2], 4),
    "thirds": (lambda b, i: b[(i + 1) // 3], 4),
    "reversed": (lambda b, i: b[49 - i], 8),
    "aligned modulo": (lambda b, i: b[i % 16], 8),
    "modulo": (lambda b, i: b[i % 11], 11),
    "padded": (lambda b, i: ms.where(i >= 3, b[i - 3], 0), 8),
    "both ends": (lambda b, i: b[i] + b[49 - i], 50),
    "from data": (lambda b, i: b[b[i].astype("int64") % 50], 50),
}


@pytest.mark.parametrize("pattern", READS)
def test_a_producer_computes_a_tight_region(pattern):
    read, widest = READS[pattern]
    schedule, producer, (own,) = opened(two_stages(50, read), "B")
    outer, _ = schedule.split(*schedule.get_loops(schedule.get_stage("C")), [None, 8])
    schedule.parallel(outer)
    schedule.compute_at(producer, outer)
    assert schedule.get_extent(own) <= widest
    assert_right(schedule)


def test_a_length_that_could_be_any_int64_takes_the_whole_axis():
    a, lengths = ms.placeholder((8,)), ms.placeholder((3,), "int64")
    b = ms.compute((8,), lambda i: a[i] * 2, "B")

    def total(i, j):
        k = ms.reduce_axis(lengths[i])
        return ms.sum(b[(2 * j + k + 1) // 3], k)

    schedule, _, (i, *_) = opened(ms.Workload([a, lengths], [ms.compute((3, 4), total, "C")]), "C")
    schedule.compute_at(schedule.get_stage("B"), i)
    assert_right(schedule, np.arange(8, dtype="float32"), np.array([0, 5, 12]))


def test_a_stage_with_several_consumers_lists_the_loops_around_all():
    schedule, powers, _ = opened(dividing_softmax(9, 21), "softmax_exp")
    rows, columns = schedule.get_loops(schedule.get_stage("softmax"))
    with pytest.raises(
        ms.ScheduleError, match=r"'softmax_sum' reads .* outside.*\nLegal loops: none"
    ):
        schedule.compute_at(powers, rows)
    schedule.compute_at(schedule.get_stage("softmax_sum"), rows)
    with pytest.raises(ms.ScheduleError, match=r"Legal loops: 'i0' of 'softmax'\.$"):
        schedule.compute_at(powers, columns)
    schedule.compute_at(powers, rows)
    assert_right(schedule)


def test_an_attached_output_is_still_written_whole():
    a = ms.placeholder((40,))
    b = ms.compute((40,), lambda i: a[i] * 2, "B")
    c = ms.compute((9,), lambda i: b[3 * i] + b[3 * i + 4], "C")
    schedule, _, (i,) = opened(ms.Workload([a], [b, c]), "C")
    schedule.parallel(i)
    schedule.compute_at(schedule.get_stage("B"), i)
    assert_right(schedule)


def tiled_product():
    schedule, product, (i, j, k) = opened(dense_relu(), "C")
    (io, ii), (jo, ji) = schedule.split(i, [None, 4]), schedule.split(j, [None, 16])
    schedule.reorder(io, jo, k, ii, ji)
    return schedule, product, schedule.get_stage("Y"), (io, jo, k, ii, ji)


def test_a_follower_takes_the_finished_tile_and_shrinks_the_buffer():
    schedule, _, relu, (io, jo, k, *_) = tiled_product()
    with pytest.raises(
        ms.ScheduleError, match=r"unfinished.*\nLegal loops: 'i_0' of 'C', 'j_0' of 'C'"
    ):
        schedule.reverse_compute_at(relu, k)
    schedule.parallel(io)
    schedule.reverse_compute_at(relu, jo)
    assert "C: global [4, 16]" in str(schedule)
    assert_right(schedule)


def test_cached_reads_and_writes_with_a_chain_of_followers():
    schedule, product, relu, (io, jo, k, _, ji) = tiled_product()
    copy, panel = (
        schedule.cache_write(product, 0, "local"),
        schedule.cache_read(product, 1, "local"),
    )
    schedule.reverse_compute_at(copy, jo)
    schedule.reverse_compute_at(relu, io)
    schedule.compute_at(panel, k)
    schedule.set_layout(panel, [(1, 8), (0, 1), (1, 1)])
    schedule.vectorize(ji)
    assert_right(schedule)


@pytest.mark.parametrize(
    ("stretch", "tile"), [(4, "1, 4"), (12, "1, 12"), (36, "3, 12"), (5, None)]
)
def test_a_stretch_of_a_fused_loop_is_a_tile_if_it_is_aligned(stretch, tile):
    schedule, _, (i, j, _) = opened(dense_relu(7, 12, 5), "C")
    outer, _ = schedule.split(schedule.fuse(i, j), [None, stretch])
    with nullcontext() if tile else pytest.raises(ms.ScheduleError, match="not one solid tile"):
        schedule.reverse_compute_at("Y", outer)
    assert f"C: global [{tile or '7, 12'}]" in str(schedule)
    assert_right(schedule)


def test_a_follower_that_reads_beyond_the_tile_is_refused():
    schedule, _, (i,) = opened(two_stages(50, lambda b, i: b[49 - i]), "B")
    with pytest.raises(ms.ScheduleError, match="outside the tile"):
        schedule.reverse_compute_at(schedule.get_stage("C"), i)


def test_a_follower_is_refused_in_a_loop_that_never_runs():
    a, k = ms.placeholder((0,)), ms.reduce_axis(0)
    b = ms.compute((0,), lambda i: a[i], "B")
    schedule, _, (i,) = opened(
        ms.Workload([a], [ms.compute((), lambda: ms.sum(b[k], k), "C")]), "B"
    )
    outer, *_ = schedule.split(i, [32, None, 16])
    with pytest.raises(ms.ScheduleError, match="never runs"):
        schedule.reverse_compute_at("C", outer)


def test_an_inlined_stage_names_the_step():
    schedule, product, relu, _ = tiled_product()
    schedule.reverse_compute_inline(relu)
    assert schedule.get_stages() == [product]
    assert_right(schedule)
    for use in (lambda: schedule.get_loops(relu), lambda: schedule.get_stage("Y")):
        with pytest.raises(ms.ScheduleError, match=r"step 4, reverse_compute_inline\(Y\)"):
            use()


def test_a_trace_is_strict():
    schedule = tiled_product()[0]
    with pytest.raises(ms.ScheduleError, match="another workload"):
        schedule.trace.replay(dense_relu(m=14))
    text = schedule.trace.to_json().replace('"reorder"', '"__class__"')
    with pytest.raises(ms.ScheduleError, match="step 3 of the trace: unknown primitive"):
        ms.Trace.from_json(text, schedule.workload).replay()
