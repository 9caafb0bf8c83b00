import re
from collections import Counter

import numpy as np
import pytest

import metasched as ms
from metasched.codegen.pipeline import generate
from metasched.runtime.roofline import roofline_at
from support.checking import small_integers
from support.workloads import dense_relu, gather, opened, over_rows, ragged_rows, two_stages


def work(row):
    return round(row.flops_per_second * row.seconds), round(row.bytes_per_second * row.seconds)


def profile_of(schedule):
    return ms.build(schedule).profile(*small_integers(schedule.workload), runs=1)


def packed():
    schedule, stage, (rows, _, _) = opened(dense_relu(8, 16, 4), "C")
    schedule.cache_read(stage, 1, "global")
    schedule.parallel(rows)
    return schedule


def test_each_root_stage_has_a_row_with_its_work():
    product, relu = profile_of(ms.Schedule(dense_relu(8, 16, 4)))
    assert (product.name, work(product)) == ("C", (2 * 8 * 16 * 4, 4 * (8 * 4 + 4 * 16 + 8 * 16)))
    assert (relu.name, work(relu)) == ("Y", (8 * 16, 4 * 2 * 8 * 16))


def test_a_stage_inside_another_adds_its_arithmetic_and_no_traffic():
    schedule, _, (rows, _) = opened(dense_relu(8, 16, 4), "Y")
    schedule.compute_at("C", rows)
    (row,) = profile_of(schedule)
    assert (row.name, row.inside) == ("Y", ("C",))
    assert work(row) == (9 * 8 * 16, 4 * (8 * 4 + 4 * 16 + 8 * 16))


def test_a_stage_that_is_needed_in_part_counts_in_part():
    a = ms.placeholder((64,), name="A")
    b = ms.compute((64,), lambda i: a[i] * 2, "B")
    schedule, _, (i,) = opened(ms.Workload([a], ms.compute((8,), lambda i: b[i] + 1, "C")), "C")
    schedule.compute_at("B", i)
    assert work(profile_of(schedule)[0]) == (16, 4 * 16)


def test_the_share_is_of_the_limit_that_is_nearer():
    for row in profile_of(ms.Schedule(dense_relu(8, 16, 4))):
        peak, bandwidth, _ = roofline_at(ms.Target(), work(row)[1])
        shares = {"arithmetic": row.flops_per_second / peak}
        shares["memory"] = row.bytes_per_second / bandwidth
        assert row.share == shares[row.limit] == max(shares.values())


def test_packing_has_a_row_until_the_constants_are_bound():
    kernel = ms.build(packed())
    a, w = small_integers(kernel.workload)
    assert [row.constant for row in kernel.profile(a, W=w)] == [True, False, False]
    out = np.empty((8, 16), "float32")
    assert [row.name for row in kernel.bind(W=w).profile(a, out=out)] == ["C", "Y"]
    np.testing.assert_equal(out, np.maximum(a @ w, 0))


@pytest.mark.parametrize("length", [0, 5])
def test_work_is_counted_at_the_calls_dims(length):
    a, n = ms.placeholder((1,), name="A"), ms.dim("n", 100)
    kernel = ms.build(ms.Schedule(ms.Workload([a], ms.compute((n,), lambda i: a[0] + 1))))
    (row,) = kernel.profile(np.ones(1, "float32"), dims={"n": length})
    assert not row.seconds or work(row) == (length, 4 * length + 4 * bool(length))


def test_a_gather_counts_the_rows_that_it_reads_and_checks_its_bounds():
    kernel, table = ms.compile(gather(1000, 6)), np.ones((1000, 3), "float32")
    checks, row = kernel.profile(table, np.arange(6))
    assert (checks.name, checks.share) == ("bounds checks", None)
    assert work(row) == (0, 2 * 6 * 3 * 4 + 6 * 8)
    with pytest.raises(ms.BoundsError):
        kernel.profile(table, np.arange(6) + 999)


def test_work_that_depends_on_data_has_no_rate():
    kernel = ms.build(ms.Schedule(ragged_rows()))
    profile = kernel.profile(np.ones((3, 9), "float32"), np.array([1, 9, 0], "int32"))
    assert (profile[-1].name, profile[-1].flops_per_second, profile[-1].share) == ("B", None, None)
    assert re.search(r"^B .*s +- +- +- +-$", str(profile), re.MULTILINE)


def test_a_kernel_with_nothing_to_compute_has_no_rows():
    assert not profile_of(ms.Schedule(over_rows(ms.sum, (0, 4))))


def test_timers_add_only_readings_of_the_clock():
    def opcodes(timed):
        source = generate(packed(), ms.Target("cpu", threads=2), timed=timed).source
        return Counter(re.findall(r"^  (?:%\S+ = )?(\w+) ", source, re.MULTILINE))

    assert opcodes(True) == opcodes(False) + Counter(load=6, getelementptr=6, call=6)


def test_the_kernel_itself_gets_no_timers():
    kernel = ms.compile(two_stages(8))
    kernel.profile(np.ones(8, "float32"))
    assert "clock_gettime" not in kernel.assembly


def test_names_stay_text_in_the_table():
    a = ms.placeholder((4,))
    schedule = ms.Schedule(ms.Workload([a], ms.compute((4,), lambda i: a[i] + 1, "<b>"), "<i>"))
    profile = profile_of(schedule)
    assert [line.split("  ")[0] for line in repr(profile).splitlines()[1:]] == [
        "STAGE", "<b>", "all stages", "whole call",
    ]  # fmt: skip
    assert "<b>" not in profile._repr_html_() and "<i>" not in profile._repr_html_()


def test_what_cannot_be_profiled_says_why(tmp_path):
    schedule, a = ms.Schedule(two_stages(8)), np.ones(8, "float32")
    kernel = ms.build(schedule)
    with pytest.raises(ms.ArgumentError, match="runs must be"):
        kernel.profile(a, runs=0)
    with pytest.raises(ms.ArgumentError, match="has shape"):
        kernel.profile(a[:4])
    foreign = next(x for x in ("cpu/neoverse-v2", "cpu/x86-64-v3") if not ms.Target(x).runs_here)
    with pytest.raises(ms.TargetError, match="cannot run on this machine"):
        ms.build(schedule, foreign).profile(a)
    kernel.export(tmp_path / "k.so")
    with pytest.raises(ms.ExportError, match="has no timers"):
        ms.load(tmp_path / "k.so").profile(a)


def test_an_emulated_kernel_has_no_profile():
    kernel = ms.testing.emulate(ms.Schedule(two_stages(8)))
    with pytest.raises(ms.TargetError, match="emulated kernel's times say nothing"):
        kernel.profile(np.ones(8, "float32"))
