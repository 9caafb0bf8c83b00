"""Scans: their meaning, the loops that may carry them, and the triangles that become them."""

import json

import numpy as np
import pytest

import metasched as ms
from metasched.runner.checker import Expectation
from metasched.runner.sampling import cell_shapes
from support.checking import assert_right, small_integers

AFFINE = ms.reducer(lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1]), (1, 0), commutative=False)
TARGET = ms.Target("cpu", threads=8)


def large(*values):
    return pytest.param(*values, marks=pytest.mark.large)


def cumsum(shape, dtype="float32", **options):
    x = ms.placeholder(shape, dtype)
    return ms.Workload([x], [ms.ops.cumsum(x, name="y", **options)])


def triangle(size, bounds, where=lambda i, k: None, term=lambda x, i, k: x[k], reducer=ms.sum):
    x = ms.placeholder(size, "int32")

    def point(i):
        k = ms.reduce_axis(bounds(i))
        return reducer(term(x, i, k), k, where(i, k))

    return ms.Workload([x], ms.compute(size, point, "y"))


def likeliest(workload):
    return ms.design_space(workload, TARGET).derive({})


def untuned(workload):
    return ms.build(likeliest(workload))


def primitives(schedule):
    return [step.primitive for step in schedule.trace.steps]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("operator", "ufunc"),
    [("cumsum", np.add), ("cumprod", np.multiply), ("cummax", np.maximum), ("cummin", np.minimum)],
)
def test_the_operators_are_numpys(operator, ufunc, reverse):
    x = ms.placeholder((5, 19))
    workload = ms.Workload([x], [getattr(ms.ops, operator)(x, a, reverse=reverse) for a in (0, 1)])
    array = np.random.default_rng(0).choice(np.float32([-2, 0.5, 1, 4]), (5, 19))
    array[2, 9] = np.nan
    order = (slice(None, None, -1 if reverse else 1),) * 2
    expected = tuple(ufunc.accumulate(array[order], axis)[order] for axis in (0, 1))
    np.testing.assert_equal(workload.reference(array), expected)
    np.testing.assert_equal(untuned(workload)(array), expected)


def test_an_exclusive_scan_turns_counts_into_offsets():
    n = ms.dim("n")
    counts = ms.placeholder(n, "uint8")
    kernel = untuned(ms.Workload([counts], [ms.scan(n + 1, lambda i: counts[i], exclusive=True)]))
    for size in (0, 1, 70):
        offsets = kernel(np.full(size, 200, "uint8"))
        assert (offsets.dtype, offsets.tolist()) == ("int32", list(range(0, 200 * size + 1, 200)))


@pytest.mark.parametrize("reverse", [False, True])
def test_a_linear_recurrence_keeps_its_order_in_lanes_and_blocks(reverse):
    a, b = (ms.placeholder(45, "int32") for _ in "ab")
    _, h = ms.scan(45, lambda t: (a[t], b[t]), reducer=AFFINE, reverse=reverse, name="h")
    workload = ms.Workload([a, b], [h])
    factors, addends = np.random.default_rng(0).integers(1, 100, (2, 45), "int32") | 1
    expected, state = np.zeros(45, "int32"), np.zeros(1, "int32")
    for t in range(45)[:: -1 if reverse else 1]:
        expected[t : t + 1] = state = factors[t] * state + addends[t]
    sch = ms.Schedule(workload)
    sch.vectorize(sch.get_loops(sch.split_scan("h", 19)[2])[1])
    np.testing.assert_equal(workload.reference(factors, addends), expected)
    np.testing.assert_equal(ms.build(sch)(factors, addends), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ms.scan(4, lambda i: x[i], axis=1), "has no axis 1"),
        (lambda x: ms.scan((), lambda: x[0]), "has rank 0"),
        (lambda x: ms.scan(4, lambda i: x[i], reducer=ms.argmax), "not 'argmax'"),
        (lambda x: ms.scan(4, lambda i: x[i], reducer=AFFINE), "its identity has 2"),
        (lambda x: ms.scan(4, lambda i: (x[i], x[i])), "tuple"),
        (lambda x: ms.scan(5, lambda i: x[i]), "outside axis 0"),
        (lambda x: ms.ops.cumsum(ms.placeholder((2, 2)), None), "along one axis"),
    ],
)
def test_a_bad_scan_is_refused(call, message):
    with pytest.raises(ms.WorkloadError, match=message):
        call(ms.placeholder(4))


def test_json_holds_the_direction():
    workloads = [cumsum((4, 4), axis=a, reverse=r) for a in (0, 1) for r in (False, True)]
    twins = [ms.Workload.from_json(each.to_json()) for each in workloads]
    assert [(x.key, str(x)) for x in twins] == [(x.key, str(x)) for x in workloads]
    assert len({each.key for each in twins}) == len({str(each) for each in twins}) == 4
    document = json.loads(workloads[0].to_json())
    document["stages"][0]["reduction"]["scan"]["axis"] = 2
    with pytest.raises(ms.WorkloadError, match=r"reduction\.scan\.axis"):
        ms.Workload.from_json(json.dumps(document))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda sch, row, outer, inner: sch.parallel(outer), "split_scan"),
        (lambda sch, row, outer, inner: sch.reorder(inner, outer), "keep their order"),
        (lambda sch, row, outer, inner: sch.vectorize(outer), "only the innermost"),
        (lambda sch, row, outer, inner: sch.fuse(row, outer), "cannot be fused"),
        (lambda sch, *loops: sch.scan("y"), "it is a scan"),
        (lambda sch, *loops: sch.split_scan("y", 0), "size of a block"),
    ],
)
def test_the_loops_along_a_scan_stay_in_order(step, message):
    sch = ms.Schedule(cumsum((4, 32)))
    row, along = sch.get_loops("y")
    loops = sch.split(along, [None, 8])
    with pytest.raises(ms.ScheduleError, match=message):
        step(sch, row, *loops)


def test_a_consumer_follows_a_scan_but_a_scan_takes_whole_rows():
    x = ms.placeholder((3, 21))
    doubled = ms.compute(x.shape, lambda *i: x[i] * 2, "doubled")
    y = ms.ops.cumsum(doubled, reverse=True, name="y")
    sch = ms.Schedule(ms.Workload([x], [ms.compute(x.shape, lambda *i: y[i] + x[i], "z")]))
    with pytest.raises(ms.ScheduleError, match="cut apart"):
        sch.reverse_compute_at("y", sch.get_loops("doubled")[1])
    chunks, lanes = sch.split(sch.get_loops("y")[1], [None, 9])
    sch.vectorize(lanes)
    sch.reverse_compute_at("z", chunks)
    sch.compute_at("doubled", chunks)
    with pytest.raises(ms.ScheduleError, match="backwards"):
        sch.slide("doubled")
    assert_right(sch)


@pytest.mark.parametrize(
    ("bounds", "where", "counts"),
    [
        (lambda i: (0, i + 1), lambda i, k: None, lambda i, k: k <= i),
        (lambda i: (2, i), lambda i, k: k % 3 > 0, lambda i, k: (k >= 2) & (k < i) & (k % 3 > 0)),
        (lambda i: (i, 21), lambda i, k: None, lambda i, k: k >= i),
        (lambda i: (i + 1, 21), lambda i, k: None, lambda i, k: k > i),
        (lambda i: 21, lambda i, k: k <= i, lambda i, k: k <= i),
        (lambda i: 21, lambda i, k: k > i, lambda i, k: k > i),
    ],
)
def test_a_triangle_becomes_a_scan(bounds, where, counts):
    workload = triangle(21, bounds, where)
    (x,), kernel = small_integers(workload), untuned(workload)
    assert "scan" in primitives(kernel.schedule)
    expected = counts(*np.ogrid[:21, :21]) @ x
    np.testing.assert_equal(kernel(x), expected)
    np.testing.assert_equal(workload.reference(x), expected)


@pytest.mark.parametrize(
    "options",
    [
        {
            "term": lambda x, i, k: x[i - k],
            "bounds": lambda i: (0, i),
            "where": lambda i, k: k > i / 2,
        },
        {"term": lambda x, i, k: x[k] * x[i], "bounds": lambda i: (0, i + 1)},
        {"bounds": lambda i: 21, "where": lambda i, k: k <= i + 1},
        {"bounds": lambda i: 21, "term": lambda x, i, k: ms.where(k <= i, x[k], 1)},
        {"bounds": lambda i: 21, "where": lambda i, k: (k <= i) & (k > i - 4)},
    ],
)
def test_other_reductions_do_not(options):
    with pytest.raises(ms.ScheduleError, match="terms of its neighbour"):
        ms.Schedule(triangle(21, **options)).scan("y")


@pytest.mark.parametrize(
    ("term", "reducer"),
    [
        (lambda x, i, k: ms.where(k <= i, x[k], 0), ms.sum),
        (lambda x, i, k: ms.where(k <= i, 1, x[k]), ms.prod),
        (lambda x, i, k: (k < i) & (x[k] > 0), ms.sum),
    ],
)
def test_a_term_may_be_the_identity_outside_the_triangle(term, reducer):
    workload = triangle(21, lambda i: 21, term=term, reducer=reducer)
    x, kernel = np.int32([2, -1, 3] * 7), untuned(workload)
    assert "scan" in primitives(kernel.schedule)
    np.testing.assert_equal(kernel(x), workload.reference(x))


def test_a_triangle_keeps_the_order_of_its_terms_from_the_far_end():
    def term(x, i, k):
        return 10 + 0 * x[k], x[k]

    workload = triangle(4, lambda i: (i, 4), term=term, reducer=AFFINE)
    digits = np.int32([1, 2, 3, 4])
    assert workload.reference(digits)[1].tolist() == [1234, 234, 34, 4]
    assert untuned(workload)(digits)[1].tolist() == [1234, 234, 34, 4]


def test_an_integral_image_becomes_two_scans():
    x = ms.placeholder((700, 900), "uint8")

    def corner(i, j):
        above, left = ms.reduce_axis((0, i + 1)), ms.reduce_axis((0, j + 1))
        return ms.sum(x[above, left], [above, left])

    workload = ms.Workload([x], [ms.compute(x.shape, corner)])
    image, kernel = (
        np.random.default_rng(0).integers(0, 256, (700, 900), "uint8"),
        untuned(workload),
    )
    assert primitives(kernel.schedule).count("scan") == 2
    np.testing.assert_equal(kernel(image), image.cumsum(0).cumsum(1))
    np.testing.assert_equal(workload.reference(image), image.cumsum(0).cumsum(1))


@pytest.mark.large
def test_indices_from_a_triangle_of_gathers_are_checked_in_one_pass():
    """In quadratic time, these checks would take minutes."""
    size = 1 << 20
    steps, picks = ms.placeholder(2, "int32"), ms.placeholder(size, "int32", name="picks")

    def place(i):
        k = ms.reduce_axis((0, i))
        return ms.sum(steps[picks[k]], k)

    places = ms.compute(size, place)
    kernel = untuned(ms.Workload([steps, picks], [ms.compute(size, lambda i: picks[places[i]])]))
    chosen = np.ones(size, "int32")
    chosen[-1] = 7  # No sum takes it.
    assert kernel(np.int32([0, 1]), chosen)[-1] == 7
    with pytest.raises(ms.BoundsError, match="the index is 1048576"):
        kernel(np.int32([0, 2]), chosen)


@pytest.mark.parametrize(
    ("shape", "reverse"), [((30_000,), False), large((1_100_000,), True), large((20_000, 3), False)]
)
def test_a_long_sum_keeps_small_terms_that_one_total_would_lose(shape, reverse):
    workload = cumsum((ms.dim("n", shape[0]), *shape[1:]), axis=0, reverse=reverse)
    x, order = np.ones(shape, "float32"), slice(None, None, -1 if reverse else 1)
    x[order][0] = 2**25
    expectation = Expectation(workload, [x])
    for kernel in (untuned(workload), ms.build(ms.Schedule(workload))):
        assert expectation.mismatch(kernel(x)) is None
    assert "elements wrong" in expectation.mismatch(x[order].cumsum(0)[order])


def test_the_checker_pins_a_long_recurrence_that_fades():
    a, b = ms.placeholder(100_000), ms.placeholder(100_000)
    workload = ms.Workload([a, b], ms.scan(a.shape, lambda t: (a[t], b[t]), reducer=AFFINE)[1])
    arrays = np.random.default_rng(0).uniform(0.1, 0.99, (2, 100_000)).astype("float32")
    expectation, result = Expectation(workload, list(arrays)), untuned(workload)(*arrays)
    assert expectation.mismatch(result) is None
    result[-1] *= 1.002
    assert "1 of 100000 elements wrong" in expectation.mismatch(result)


def test_a_cell_of_the_reference_takes_the_terms_before_it():
    workload = cumsum((8, 40), "int32", reverse=True)
    (x,) = small_integers(workload)
    expectation, right = Expectation(workload, [x], cells=[(2, 8)]), workload.reference(x)
    assert expectation.mismatch(right) is expectation.mismatch_elsewhere([right]) is None
    assert expectation.mismatch(right + 1)
    # No cell saves work along the scan.
    assert cell_shapes(cumsum((4096, 8192)), {})[0][1] == 8192


def test_many_threads_share_one_long_row_but_not_many_rows():
    assert "split_scan" not in primitives(likeliest(cumsum((300, 1001))))
    kernel, x = untuned(cumsum(300_001)), np.ones(300_001, "float32")
    assert "split_scan" in primitives(kernel.schedule)
    np.testing.assert_equal(kernel(x), x.cumsum())


def test_threads_share_only_wide_rows_across_a_scan():
    def is_shared(columns):
        schedule = likeliest(cumsum((500, columns), axis=0))
        return "parallel" in primitives(schedule) and "split_scan" not in primitives(schedule)

    assert is_shared(400_000)
    assert not is_shared(1000)


@pytest.mark.large
def test_an_export_scans_at_any_size(tmp_path):
    untuned(cumsum((3, ms.dim("n")), reverse=True)).export(tmp_path / "scan.so")
    assert ms.load(tmp_path / "scan.so")(np.ones((3, 11), "float32"))[2].tolist() == [
        *range(11, 0, -1)
    ]


@pytest.mark.parametrize("exclusive", [False, True])
def test_a_scan_in_place_needs_no_copy_unless_it_reads_its_neighbour(exclusive):
    x = ms.placeholder(37, "int32")
    y = ms.ops.cumsum(x, exclusive=exclusive)
    kernel, array = untuned(ms.Workload([x], [y], in_place={y: x})), np.ones(37, "int32")
    assert ("_old" in str(kernel.schedule)) == exclusive
    kernel(array)
    assert array.tolist() == list(range(1 - exclusive, 38 - exclusive))


def test_producers_and_consumers_join_the_scan():
    x = ms.placeholder((16, 100))
    totals = ms.ops.cumsum(ms.ops.relu(x))
    mean = ms.compute(x.shape, lambda r, i: totals[r, i] / (i + 1))
    schedule = untuned(ms.Workload([x], [mean])).schedule
    assert len(schedule.get_stages()) == 1
