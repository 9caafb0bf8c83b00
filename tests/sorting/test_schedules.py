"""Each way to rank gives the reference's indices, and the values with their very bits."""

import numpy as np
import pytest

import metasched as ms
from metasched.schedule.forms.ranking import RADIX_PART
from support.checking import assert_right, assert_right_on_gpu, small_integers
from support.guarded import GPU

METHODS = ["insertion", "counting", "radix"]


def top_k(shape, k, dtype="float32", axis=-1, largest=True):
    x = ms.placeholder(shape, dtype, "x")
    return ms.Workload([x], ms.top_k(x.shape, lambda *at: x[at], k, axis, largest, "y"))


def awkward(shape, dtype="float32"):
    """Random bits, and in every other place one of a few values at which orders go wrong."""
    rng, dtype = np.random.default_rng(0), ms.placeholder((), dtype).dtype
    ends = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0] if dtype.is_float else [*dtype.limits, 1]
    spread = rng.standard_normal(shape) if dtype.is_float else rng.integers(0, 1 << 63, shape) * 3
    array = spread.astype(dtype.numpy)
    array[..., ::2] = rng.choice(np.array(ends, dtype.numpy), array[..., ::2].shape)
    return array


def assert_same_bits(schedule, array, **dims):
    expected = schedule.workload.reference(array, dims=dims)
    for got, wanted in zip(ms.build(schedule)(array, dims=dims), expected, strict=True):
        assert got.tobytes() == wanted.tobytes()


def by(method, workload):
    schedule = ms.Schedule(workload)
    schedule.rank_by("y", method)
    schedule.vectorize(schedule.get_loops("y")[-1])
    return schedule


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("largest", [True, False])
def test_a_method_on_awkward_floats(method, largest):
    assert_same_bits(by(method, top_k((2, 901), 130, largest=largest)), awkward((2, 901)))


@pytest.mark.large
@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "bool", "int8", "uint32", "int64"])
def test_every_method_on_other_types(dtype):
    for method, largest in zip(METHODS * 2, [True, False] * 3, strict=True):
        workload = top_k((700,), 90, dtype, largest=largest)
        assert_same_bits(by(method, workload), awkward((700,), dtype))


@pytest.mark.parametrize("method", ["insertion", "radix"])
def test_rows_in_which_every_term_or_none_passes_the_threshold(method):
    rising = np.arange(2000, dtype=np.float32)
    constant = np.full_like(rising, -np.inf), rising * np.nan
    rows = np.stack([rising, -rising, rising // 100, np.roll(rising, -5), *constant])
    assert_same_bits(by(method, top_k(rows.shape, 20)), rows)


@pytest.mark.parametrize("axis", [0, 1])
def test_lanes_across_rows(axis):
    schedule = ms.Schedule(top_k((13, 11), 3, axis=axis))
    schedule.vectorize(schedule.get_loops("y")[1 - axis])
    assert_right(schedule, awkward((13, 11)))


def test_parts_at_any_length_and_k():
    schedule = ms.Schedule(top_k((ms.dim("n"),), ms.dim("k")))
    schedule.parallel(schedule.get_loops(schedule.rank_parts("y", 50))[0])
    kernel = ms.build(schedule)
    for length, k in [(0, 3), (7, 0), (50, 50), (103, 7), (103, 70), (900, 1000)]:
        array = awkward((length,))
        assert np.array_equal(
            kernel(array, dims={"k": k})[1], schedule.workload.reference(array, dims={"k": k})[1]
        )


def test_threads_share_the_passes_of_a_sort():
    schedule = by("radix", top_k((2, ms.dim("n")), None))
    schedule.parallel(schedule.get_loops("y")[1])
    kernel = ms.build(schedule, ms.Target("cpu", threads=3))
    for length in (0, 5, RADIX_PART, 2 * RADIX_PART + 77):
        array = awkward((2, length))
        array[1] = np.round(array[1])  # Some passes then change nothing.
        for got, wanted in zip(kernel(array), schedule.workload.reference(array), strict=True):
            assert got.tobytes() == wanted.tobytes()


def test_two_levels_of_merges():
    schedule = ms.Schedule(top_k((101, 2), 30, axis=0))
    schedule.rank_parts("y", 6)
    schedule.merge_parts(schedule.rank_parts("y", 4))
    schedule.merge_parts("y")
    assert "largest" not in str(schedule).partition("# y_parts_")[2]
    assert_same_bits(schedule, awkward((101, 2)))


def test_a_merge_prefetches_nothing_by_the_term_that_it_has_yet_to_find():
    schedule = ms.Schedule(top_k((2, 9), 3))
    schedule.rank_parts("y", 4)
    schedule.merge_parts("y")
    schedule.prefetch("y", 1, 0, 1)
    assert_same_bits(schedule, awkward((2, 9)))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s, i, r, j: s.split(j, [None, 2]), "cannot be split or fused"),
        (lambda s, i, r, j: s.fuse(i, r), "cannot be split or fused"),
        (lambda s, i, r, j: s.parallel(r), "one thread finds all ranks"),
        (lambda s, i, r, j: s.bind(j, "threadIdx.x"), "one thread finds all ranks"),
        (lambda s, i, r, j: s.vectorize(i), "at most 32 ranks"),
        (lambda s, i, r, j: s.rfactor(j), "it is a ranking"),
        (lambda s, i, r, j: s.compute_at(s.cache_read("y", 0), j), "among the terms"),
        (lambda s, i, r, j: s.reverse_compute_at(s.cache_write("y"), r), "among the terms"),
        (lambda s, i, r, j: s.rank_by("y", "bubble"), "unknown method"),
        (lambda s, i, r, j: s.rank_parts("y", 0), "between 1 and"),
        (lambda s, i, r, j: s.rank_parts(s.cache_read("y", 0), 4), "no top-k or sort"),
        (lambda s, i, r, j: s.merge_parts("y"), "call rank_parts first"),
    ],
)
def test_a_refusal_says_why(step, message):
    schedule = ms.Schedule(top_k((4, 100), 40))
    with pytest.raises(ms.ScheduleError, match=message):
        step(schedule, *schedule.get_loops("y"))


def test_a_sort_and_a_sum_with_one_update_their_inputs_in_place():
    x, total = ms.placeholder((2, 100)), ms.placeholder((2, 100))
    ordered, again = ms.ops.sort(x), ms.ops.sort(x, descending=True)
    added = ms.compute(x.shape, lambda i, r: total[i, r] + again[i, r] + 1)
    workload = ms.Workload([x, total], [ordered, added], in_place={ordered: x, added: total})
    assert_right(ms.design_space(workload).derive({}))


def test_the_rules_fuse_a_producer_and_a_consumer():
    x = ms.placeholder((3, 5000))
    scores = ms.ops.sigmoid(x)
    values, _ = ms.ops.top_k(scores, 10)
    workload = ms.Workload([x], [ms.compute(values.shape, lambda i, r: values[i, r] * 2)])
    schedule = ms.design_space(workload, ms.Target("cpu", threads=1)).derive({})
    assert len(schedule.get_stages()) == 1
    assert_right(schedule)


@pytest.mark.parametrize(
    ("shape", "k", "wanted"),
    [
        ((50_000,), 50, "by insertion"),
        ((1_000_000,), 10, "for part_0 in parallel"),
        ((50_000,), ms.dim("k", 50), "by radix"),
        ((50_000,), None, "for rank in parallel"),
        ((10_000, 32), None, "by counting"),
        ((10_000, 8), 2, "i0_1 in vectorized(8)"),
    ],
)
def test_the_likeliest_choice_follows_the_shape(shape, k, wanted):
    space = ms.design_space(top_k(shape, k), ms.Target("cpu/x86-64-v3", threads=2))
    assert wanted in str(space.derive({}))


@pytest.mark.large
def test_a_gpu_gives_a_long_row_many_threads():
    schedule = ms.design_space(top_k((1000,), 20), GPU).derive({})
    assert [step.primitive for step in schedule.trace.steps].count("merge_parts") == 2
    assert_right_on_gpu(schedule, awkward((1000,)))


def test_a_gpu_refuses_more_ranks_than_a_thread_holds():
    with pytest.raises(ms.ScheduleError, match="use rank_parts"):
        ms.testing.emulate(ms.Schedule(top_k((100_000,), None)), GPU)


@pytest.mark.parametrize("target", ["cpu", pytest.param(GPU, marks=pytest.mark.large)])
def test_a_bounds_check_ranks_for_itself(target):
    x, ids, table = ms.placeholder((90,)), ms.placeholder((90,), "int32"), ms.placeholder((5,))
    _, best = ms.ops.top_k(x, 70)
    workload = ms.Workload([x, ids, table], [ms.compute((70,), lambda r: table[ids[best[r]]])])
    build = ms.build if target == "cpu" else ms.testing.emulate
    kernel, terms = build(ms.Schedule(workload), target), np.arange(90, dtype=np.float32)
    assert kernel(terms, np.where(terms < 20, 9, 1).astype(np.int32), terms[:5]).sum() == 70
    with pytest.raises(ms.BoundsError):
        kernel(terms, np.where(terms < 21, 9, 1).astype(np.int32), terms[:5])


def test_a_beam_is_ranked_in_each_step_of_a_recurrence():
    scores, start = ms.placeholder((5, 4, 9)), ms.placeholder((4,))

    def step(t, beam):
        best, origin = ms.top_k((36,), lambda c: beam[c // 9] + scores[t, c // 9, c % 9], 4)
        return best, origin

    workload = ms.Workload([scores, start], ms.recurrence(5, step, start))
    arrays = small_integers(workload)
    beam = arrays[1]
    for added in arrays[0]:
        beam = np.sort(beam[:, None] + added, None)[::-1][:4]
    assert np.array_equal(workload.reference(*arrays)[0], beam)
    assert_right(ms.design_space(workload).derive({}), *arrays)


def test_the_rules_take_a_ranking_that_keeps_nothing():
    x = ms.placeholder((3, 9))
    workload = ms.Workload([x], [ms.ops.sum(ms.ops.top_k(x, 0)[0], 1)])
    assert_right(ms.design_space(workload).derive({}))


@pytest.mark.large
def test_a_tuned_ranking_of_inexact_terms_is_exported(tmp_path):
    x = ms.placeholder((2, ms.dim("n", 3000)))
    workload = ms.Workload([x], ms.ops.top_k(ms.ops.softmax(x), 10))
    result = ms.tune(workload, trials=4, database=":memory:")
    assert not [record.error for record in result.records if record.error]
    result.kernel.export(tmp_path / "best.so")
    for length in (4, 700):
        array = np.random.default_rng(0).standard_normal((2, length), np.float32)
        assert np.array_equal(ms.load(tmp_path / "best.so")(array)[1], np.argsort(-array)[:, :10])
