"""Several schedules in one kernel: which of them runs, and what they share."""

import pickle

import numpy as np
import pytest

import metasched as ms
from metasched.codegen import pipeline
from metasched.codegen.cuda import pipeline as cuda_pipeline
from metasched.codegen.cuda.program import size_at
from metasched.codegen.dispatch import switches
from metasched.schedule.variants import Variants, checked_variants, last_fitting
from support.checking import small_integers
from support.guarded import GPU, Judge, first_problem, runnable_targets
from support.workloads import gather, weighted_rows

WORKLOAD = weighted_rows(12, 16, 32)
AROUND_THE_BORDERS = (0, 1, 2, 3, 7, 8, 9, 21)


def packed(width, rows, workload=WORKLOAD):
    """It reads the weights in panels of that width, for so many rows at once."""
    schedule = ms.Schedule(workload)
    schedule.set_layout(schedule.cache_read("y", 1, "global"), [(1, width), (0, 1), (1, 1)])
    i, j, k = schedule.get_loops("y")
    tiles, inside = schedule.split(i, [None, rows])
    panels, lanes = schedule.split(j, [None, width])
    schedule.reorder(tiles, panels, k, inside, lanes)
    schedule.unroll(inside)
    schedule.vectorize(lanes)
    return schedule


def with_variants(*, widths=(8, 8, 8)):
    main, few, many = map(packed, widths, (2, 1, 4))
    return main, [(few, {"rows": (0, 2)}), (many, {"rows": (8, None)})]


def assert_right_around_the_borders(kernel):
    for rows in AROUND_THE_BORDERS:
        x, w = small_integers(WORKLOAD, rows=rows)
        np.testing.assert_array_equal(kernel(x, w), x @ w)
        np.testing.assert_array_equal(kernel.bind(w=w)(x), x @ w)


@pytest.mark.parametrize(
    ("widths", "copies"), [((8, 8, 8), 1), ((8, 16, 8), 2), ((8, 16, 16), 2), ((4, 8, 16), 3)]
)
def test_equal_packings_are_one(widths, copies):
    main, others = with_variants(widths=widths)
    variants = checked_variants(main, others)
    assert pipeline.generate(variants, ms.Target()).prepared_bytes == (16 * 32 * 4,) * copies
    judges = [Judge(WORKLOAD, small_integers(WORKLOAD, rows=n)) for n in AROUND_THE_BORDERS]
    assert first_problem(variants, judges, runnable_targets()[0]) is None


def test_two_weights_of_one_shape_stay_apart():
    rows, k = ms.dim("rows", 4), ms.reduce_axis(8)
    x = ms.placeholder((rows, 8), name="x")
    a, b = (ms.placeholder((8, 8), name=name, constant=True) for name in "ab")
    y = ms.compute((rows, 8), lambda i, j: ms.sum(x[i, k] * (a[k, j] - b[k, j]), k), "y")
    workload = ms.Workload([x, a, b], [y])
    first, second = ms.Schedule(workload), ms.Schedule(workload)
    first.set_layout(first.cache_read("y", 1, "global"), [(1, 1), (0, 1)])
    second.set_layout(second.cache_read("y", 2, "global"), [(1, 1), (0, 1)])
    kernel = ms.build(first, variants=[(second, {"rows": (0, 2)})])
    for count in (2, 3):
        arrays = small_integers(workload, rows=count)
        np.testing.assert_array_equal(kernel(*arrays), workload.reference(*arrays))


def test_the_last_variant_that_fits_runs():
    main, others = with_variants()
    aside = packed(8, 3)
    aside.cache_read("y", 0, "global")
    kernel = ms.build(main, variants=[*others, (aside, {"rows": (2, 8)})])
    assert kernel.schedule.trace == main.trace
    expected = {0: others[0][0], 1: others[0][0], 2: aside, 8: aside, 9: others[1][0]}
    for rows, schedule in expected.items():
        assert kernel.schedule_at(rows=rows).trace == schedule.trace
    # Only that one has a copy of x, whose timer tells whether it has run.
    timed, timers = kernel._with_timers()
    for rows, schedule in expected.items():
        timed(*small_integers(WORKLOAD, rows=rows))
        ran = sum(seconds > 0 for id, seconds in timers.take().items() if id >= 0)
        assert ran == (3 if schedule is aside else 2)


def test_a_profile_has_the_stages_of_the_variant_that_ran():
    aside = packed(8, 1)
    aside.cache_read("y", 0, "global")
    kernel = ms.build(packed(8, 2), variants=[(aside, {"rows": (0, 2)})])
    assert "x_global" in str(kernel.profile(*small_integers(WORKLOAD, rows=2)))
    assert "x_global" not in str(kernel.profile(*small_integers(WORKLOAD, rows=3)))
    assert "run where rows <= 2" in kernel.lowered


def test_every_variant_checks_its_indices():
    table, picks = ms.placeholder((10,), name="t"), ms.placeholder((ms.dim("n"),), "int32", "p")
    workload = ms.Workload([table, picks], [ms.compute(picks.shape, lambda i: table[picks[i]])])
    kernel = ms.build(ms.Schedule(workload), variants=[(ms.Schedule(workload), {"n": (0, 1)})])
    for count in (1, 2):
        with pytest.raises(ms.BoundsError):
            kernel(np.zeros(10, np.float32), np.full(count, 10, np.int32))


def test_variants_travel_in_pickles_and_exports(tmp_path):
    main, others = with_variants(widths=(8, 16, 8))
    kernel = ms.build(main, variants=others)
    kernel.export(tmp_path / "plain.so")
    for each in (kernel, pickle.loads(pickle.dumps(kernel)), ms.load(tmp_path / "plain.so")):
        assert [(x.trace.to_json(), at) for x, at in each.variants] == [
            (x.trace.to_json(), at) for x, at in others
        ]
        assert_right_around_the_borders(each)
    w = small_integers(WORKLOAD)[1]
    kernel.bind(w=w).export(tmp_path / "bound.so")
    bound = ms.load(tmp_path / "bound.so")
    for rows in AROUND_THE_BORDERS:
        x = small_integers(WORKLOAD, rows=rows)[0]
        np.testing.assert_array_equal(bound(x), x @ w)


def on_gpu(threads):
    schedule = ms.Schedule(WORKLOAD)
    copies = [schedule.cache_read("y", operand, "global") for operand in (0, 1)]
    schedule.set_layout(copies[1], [(1, 1), (0, 1)])
    for stage in (*copies, "y"):
        points = schedule.fuse(*schedule.get_loops(stage)[:2])
        blocks, inside = schedule.split(points, [None, threads])
        schedule.bind(blocks, "blockIdx.x")
        schedule.bind(inside, "threadIdx.x")
    return schedule


def test_a_gpu_launches_one_variant_and_gives_the_others_no_scratch():
    others = [(on_gpu(32), {"rows": (0, 2)}), (on_gpu(128), {"rows": (8, None)})]
    variants = checked_variants(on_gpu(64), others)
    program = cuda_pipeline.generate(variants, GPU)
    assert program.prepared_bytes == (16 * 32 * 4,)
    for rows, threads in [(1, 32), (2, 32), (3, 64), (7, 64), (8, 128)]:
        launched = [x for x in program.run if size_at(x.grid[0], {"rows": rows})]
        assert [each.block[0] for each in launched] == [threads] * 2
        assert sum(size_at(x, {"rows": rows}) for x in program.scratch_bytes) == rows * 16 * 4
    assert_right_around_the_borders(ms.testing.emulate(variants.main, variants=others))


def test_switches_agree_with_the_ranges_of_two_dims():
    x = ms.placeholder((ms.dim("a"), ms.dim("b")))
    trace = ms.Schedule(ms.Workload([x], [ms.compute(x.shape, lambda i, j: -x[i, j])])).trace
    ranges = [{}, {"a": (2, None)}, {"a": (0, 3), "b": (1, 2)}, {"b": (2, 2)}]
    nodes = switches(Variants([trace] * len(ranges), ranges))
    for dims in ({"a": a, "b": b} for a in range(6) for b in range(5)):
        running = last_fitting(ranges, dims)
        assert [size_at(x, dims) for x in nodes] == [int(n == running) for n in range(4)]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (packed(8, 1), "must be a list"),
        ([packed(8, 1)], "a variant is a pair"),
        ([(packed(8, 1), {})], "a variant is a pair"),
        ([(packed(8, 1), {"row": (0, 1)})], "'row'.*rows"),
        ([(packed(8, 1), {"rows": 4})], "its least and its most"),
        ([(packed(8, 1), {"rows": (4, 3)})], "its least and its most"),
        ([(packed(8, 1), {"rows": (-1, None)})], "its least and its most"),
        ([(ms.Schedule(gather()), {"rows": (0, 1)})], "must be a schedule of"),
    ],
)
def test_bad_variants_are_refused(given, message):
    with pytest.raises(ms.ArgumentError, match=message):
        ms.build(packed(8, 2), variants=given)
