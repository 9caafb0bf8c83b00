"""`stream`, and the rule that uses it."""

import math

import numpy as np
import pytest

import metasched as ms
from metasched.codegen.pipeline import generate
from metasched.search.untuned import likeliest_schedule, untuned_schedule
from support.checking import assert_right, assert_right_on_gpu, small_integers
from support.guarded import Judge, first_problem
from support.single_nodes import Single

AVX2 = ms.Target("cpu/x86-64-v3", threads=2)


def attention(queries, keys, heads=2, groups=2, width=8, dtype="float32", **options):
    q = ms.placeholder((heads, queries, width), dtype, "q")
    k, v = (ms.placeholder((groups, keys, width), dtype, name) for name in "kv")
    return ms.Workload([q, k, v], [ms.ops.attention(q, k, v, **options)])


def log_sum_exp(columns):
    x, k = ms.placeholder((7, columns), name="x"), ms.reduce_axis(columns)
    peak = ms.compute((7,), lambda i: ms.max(x[i, k], k), "peak")
    shift = ms.compute((7,), lambda i: ms.where(ms.abs(peak[i]) == math.inf, 0, peak[i]))
    total = ms.compute((7,), lambda i: ms.sum(ms.exp(x[i, k] - shift[i]), k), "total")
    return ms.Workload([x], [ms.compute((7,), lambda i: ms.log(total[i]) + shift[i], "lse")])


def over_some_keys(rows, keys, length=None, where=None):
    """Attention on given scores. `length` and `where` see the row and its entry in `lengths`."""
    x, v = ms.placeholder((rows, keys), name="x"), ms.placeholder((keys, 8), name="v")
    lengths = ms.placeholder((rows,), "int32", "lengths")

    def over(reduce, i, term):
        k = ms.reduce_axis(length(i, lengths[i]) if length else keys)
        return reduce(term(k), k, where=where(i, k, lengths[i]) if where else None)

    peak = ms.compute((rows,), lambda i: over(ms.max, i, lambda k: x[i, k]), "peak")
    powers = ms.compute(x.shape, lambda i, k: ms.exp(x[i, k] - peak[i]))
    total = ms.compute((rows,), lambda i: over(ms.sum, i, lambda k: powers[i, k]))
    weights = ms.compute(x.shape, lambda i, k: powers[i, k] / total[i])
    y = ms.compute((rows, 8), lambda i, d: over(ms.sum, i, lambda k: weights[i, k] * v[k, d]), "y")
    return ms.Workload([x, v, lengths], [y])


def cross_entropy(rows, classes):
    """The sum over the rows whose label is not -1."""
    x, w = ms.placeholder((rows, 16), name="x"), ms.placeholder((16, classes), name="w")
    labels = ms.placeholder((rows,), "int32", "labels")
    logs, i = ms.ops.log_softmax(ms.ops.matmul(x, w, name="logits")), ms.reduce_axis(rows)
    loss = ms.compute((), lambda: ms.sum(-logs[i, labels[i]], i, where=labels[i] >= 0), "loss")
    return ms.Workload([x, w, labels], [loss])


SOME_KEYS = {
    "length": {"length": lambda i, length: length},
    "where": {"where": lambda i, k, length: (k < length) & (k != i)},
}


def normal(workload, scale=1):
    rng = np.random.default_rng(0)
    return [(scale * rng.standard_normal(x.shape)).astype(x.dtype.numpy) for x in workload.inputs]


def streamed(workload, name, block):
    schedule = ms.Schedule(workload)
    schedule.stream(name, block)
    return schedule


def primitives(schedule):
    return [step.primitive for step in schedule.trace.steps]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("block", [1, 5, 64])
def test_streamed_attention_stays_within_the_tolerance(block, dtype):
    workload = attention(9, 23, dtype=dtype)
    product = "attention_sum" if dtype == "float16" else "attention"  # A later stage rounds it.
    assert_right(streamed(workload, product, block), *normal(workload, scale=4))


def test_streamed_attention_runs_on_a_gpu():
    workload = attention(9, 23, causal=True)
    schedule = streamed(workload, "attention", 8)
    schedule.skip_masked("attention_block_peak")
    assert_right_on_gpu(schedule, *normal(workload))


def test_the_chain_is_replaced_by_stages_of_blocks():
    schedule = streamed(attention(9, 23), "attention", 8)
    names = [stage.name.removeprefix("attention") for stage in schedule.get_stages()]
    blocks = ["_block_peak", "_block_weights", "_block_sum", "_block_sum_"]
    assert names == ["_scores", "_logits", *blocks, ""]


def test_special_values_in_one_block_keep_their_meaning():
    x = np.random.default_rng(0).standard_normal((7, 12)).astype("float32")
    x[0], x[1, :4], x[2, 4:8], x[3, 5], x[4, 9] = -np.inf, -np.inf, -np.inf, np.inf, np.nan
    x[5, :4], x[6, :4], x[6, 4:] = np.finfo("float32").min, -3e38, 3e38
    assert_right(streamed(log_sum_exp(12), "total", 4), x)
    softmax = ms.Workload.from_op("softmax", rows=7, cols=12)
    assert_right(streamed(softmax, "softmax_sum", 4), x)


def test_the_streamed_sum_stores_the_maximum_for_its_other_readers():
    names = [stage.name for stage in streamed(log_sum_exp(12), "total", 4).get_stages()]
    assert "peak" not in names


@pytest.mark.parametrize("form", SOME_KEYS)
def test_a_row_without_terms_is_zero_and_one_of_masked_terms_is_nan(form):
    workload = over_some_keys(4, 11, **SOME_KEYS[form])
    x, v, _ = normal(workload)
    x[1], x[2, 6:], lengths = -np.inf, np.nan, np.array([0, 5, 6, 11], "int32")
    schedule = streamed(workload, "y", 4)
    assert_right(schedule, x, v, lengths)
    y = ms.build(schedule)(x, v, lengths)
    assert not y[0].any()
    assert np.isnan(y).all(axis=1).tolist() == [False, True, False, False]


@pytest.mark.large
@pytest.mark.parametrize("form", SOME_KEYS)
def test_the_rule_streams_reductions_over_some_keys(form):
    workload = over_some_keys(20, 600, **SOME_KEYS[form])
    schedule = likeliest_schedule(ms.design_space(workload, AVX2))
    assert {"stream", "skip_masked"} <= set(primitives(schedule))
    assert_right(schedule, *normal(workload)[:2], np.arange(0, 600, 30, "int32"))


def test_a_maximum_of_other_terms_is_refused():
    x, k = ms.placeholder((4, 9)), ms.reduce_axis(9)
    peak = ms.compute((4,), lambda i: ms.max(x[i, k], k, where=k <= i), "peak")
    total = ms.compute((4,), lambda i: ms.sum(ms.exp(x[i, k] - peak[i]), k), "total")
    with pytest.raises(ms.ScheduleError, match="'peak' has another length, or another `where`"):
        streamed(ms.Workload([x], [total]), "total", 4)


def test_a_row_is_rescaled_by_one_exponential():
    schedule = streamed(attention(9, 23, width=20), "attention", 8)
    *rows, columns, blocks = schedule.get_loops("attention")
    schedule.reorder(blocks, *rows, columns)
    schedule.vectorize(columns)
    lines = str(ms.build(schedule).passes["loop_nests"]).splitlines()
    assert not any("exp(" in line for line in lines if line.strip().startswith("total0["))
    assert_right(schedule, *normal(schedule.workload, scale=4))


def test_attention_over_no_keys_is_zero():
    schedule = streamed(attention(3, ms.dim("n", 9)), "attention", 4)
    empty = np.zeros((2, 0, 8), "float32")
    assert not ms.build(schedule)(np.ones((2, 3, 8), "float32"), empty, empty).any()


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        (lambda x, y, peak: ms.exp(y - peak), "not the maximum of the exponents"),
        (lambda x, y, peak: ms.exp(x - peak) + y, "must be one exp"),
        (lambda x, y, peak: ms.exp(x - peak) * (y - peak), "must be one exp"),
        (lambda x, y, peak: y / ms.exp(x - peak), "must be one exp"),
        (lambda x, y, peak: ms.where(y > 0, ms.exp(x - peak), 0), "must be one exp"),
        (lambda x, y, peak: ms.where(peak > 0, ms.exp(x - peak), 1), "must be one exp"),
        (lambda x, y, peak: ms.where(peak > 0, ms.exp(x - peak) * y, 0), "must be one exp"),
        (lambda x, y, peak: ms.exp(x), "depend on no maximum"),
    ],
)
def test_other_sums_are_refused(term, cause):
    x, y, k = ms.placeholder((4, 9)), ms.placeholder((4, 9)), ms.reduce_axis(9)
    peak = ms.compute((4,), lambda i: ms.max(x[i, k], k))
    total = ms.compute((4,), lambda i: ms.sum(term(x[i, k], y[i, k], peak[i]), k), "total")
    with pytest.raises(ms.ScheduleError, match=f"cannot stream stage 'total'.*{cause}"):
        streamed(ms.Workload([x, y], [total, peak]), "total", 4)


@pytest.mark.parametrize(
    "weight",
    [
        lambda power, peak, total: ms.where(peak == -math.inf, 0, power / total),
        lambda power, peak, total: ms.where(total > 2, power / total, 0) * 3,
        lambda power, peak, total: ms.where(peak > 1, power, 0) / total,
    ],
)
def test_a_where_may_make_a_whole_row_zero(weight):
    x, v, k = ms.placeholder((7, 12)), ms.placeholder((12,)), ms.reduce_axis(12)
    peak = ms.compute((7,), lambda i: ms.max(x[i, k], k))
    powers = ms.compute(x.shape, lambda i, j: ms.exp(x[i, j] - peak[i]))
    total = ms.compute((7,), lambda i: ms.sum(powers[i, k], k))
    y = ms.compute((7,), lambda i: ms.sum(weight(powers[i, k], peak[i], total[i]) * v[k], k), "y")
    workload = ms.Workload([x, v], [y])
    logits, values = normal(workload)
    logits[0], logits[1, 1:], logits[2] = -np.inf, -np.inf, logits[2] - 9
    result = ms.build(streamed(workload, "y", 5))(logits, values)
    np.testing.assert_allclose(result, workload.reference(logits, values), atol=1e-5)


@pytest.mark.large
def test_the_attention_of_onnx_streams():
    arrays = [np.zeros((1, 2, 512, 8), "float32")] * 3
    *_, layer = ms.load_onnx(Single("Attention", 23, arrays, {"is_causal": 1}).proto).workloads
    schedule = likeliest_schedule(ms.design_space(layer, AVX2))
    assert "stream" in primitives(schedule)
    assert_right(schedule)


def test_a_sum_without_points_reads_nothing():
    """Its reads are then not checked, so `v` may be shorter than the rows of `x`."""
    x, k = ms.placeholder((3, 20)), ms.reduce_axis(20)
    v, scales = ms.placeholder((ms.dim("m"),)), ms.placeholder((ms.dim("n"),))
    peak = ms.compute((3,), lambda i: ms.max(x[i, k], k))

    def total(b, i):
        return ms.sum(ms.exp(x[i, k] - peak[i]) * v[k] * scales[b], k)

    workload = ms.Workload([x, v, scales], [ms.compute((*scales.shape, 3), total, "y"), peak])
    for sizes in ({"m": 1, "n": 0}, {"m": 20, "n": 1}):
        assert_right(streamed(workload, "y", 8), *small_integers(workload, **sizes))


def test_a_refusal_names_the_stages_that_can_stream():
    with pytest.raises(
        ms.ScheduleError, match="streamed: 'attention_softmax_sum', 'attention_sum'"
    ):
        streamed(attention(3, 9, dtype="float16"), "attention", 4)


def test_a_block_holds_at_least_one_term():
    with pytest.raises(ms.ScheduleError, match="a block must hold 1 to"):
        streamed(attention(3, 9), "attention", 0)


@pytest.mark.large
def test_untuned_attention_needs_no_array_of_scores():
    def scratch(tokens):
        workload = attention(tokens, tokens, width=64, causal=True)
        return generate(untuned_schedule(ms.design_space(workload, AVX2)), AVX2).scratch_at({})

    assert scratch(8192) <= 4 * scratch(2048) < 2048 * 2048 * 4


@pytest.mark.large
def test_attention_over_an_open_length_needs_no_array_of_scores_in_a_long_call():
    tokens = ms.dim("tokens", 64)
    workload = attention(tokens, tokens, width=32)
    schedule = untuned_schedule(ms.design_space(workload, AVX2))
    assert generate(schedule, AVX2).scratch_at({"tokens": 4096}) < 4096 * 4096
    judges = [Judge(workload, small_integers(workload, tokens=n)) for n in (1, 9, 64, 131)]
    assert first_problem(schedule, judges) is None


def test_cross_entropy_needs_no_row_of_logits():
    def scratch(classes):
        schedule = likeliest_schedule(ms.design_space(cross_entropy(512, classes), AVX2))
        packed_weights = 16 * (classes + 64) * 4
        return generate(schedule, AVX2).scratch_at({}) - packed_weights

    assert scratch(1 << 17) <= scratch(1 << 13) + 4096


@pytest.mark.large
def test_cross_entropy_recomputes_the_logit_of_each_label():
    workload = cross_entropy(20, 600)
    schedule = likeliest_schedule(ms.design_space(workload, AVX2))
    assert {"stream", "recompute"} <= set(primitives(schedule))
    assert_right(schedule, *normal(workload)[:2], np.arange(-1, 599, 30, "int32"))


def test_a_logit_that_is_compared_with_the_maximum_is_not_recomputed():
    x, w = ms.placeholder((20, 16)), ms.placeholder((16, 600))
    labels, k = ms.placeholder((20,), "int32", values=(0, 600)), ms.reduce_axis(600)
    logits = ms.ops.matmul(x, w)
    peak = ms.compute((20,), lambda i: ms.max(logits[i, k], k))
    total = ms.compute((20,), lambda i: ms.sum(ms.exp(logits[i, k] - peak[i]), k))
    is_right = ms.compute((20,), lambda i: logits[i, labels[i]] == peak[i])
    workload = ms.Workload([x, w, labels], [total, is_right])
    assert "recompute" not in primitives(likeliest_schedule(ms.design_space(workload, AVX2)))


@pytest.mark.large
def test_pages_that_many_queries_read_are_copied_once():
    q, table = ms.placeholder((40, 8)), ms.placeholder((19,), "int32", values=(0, 5))
    pages, c, k = ms.placeholder((5, 16, 8)), ms.reduce_axis(8), ms.reduce_axis(300)

    def key(j, column):
        return pages[table[j // 16], j % 16, column]

    weights = ms.ops.softmax(ms.compute((40, 300), lambda i, j: ms.sum(q[i, c] * key(j, c), c)))
    y = ms.compute(q.shape, lambda i, d: ms.sum(weights[i, k] * key(k, d), k))
    workload = ms.Workload([q, pages, table], [y])
    schedule = likeliest_schedule(ms.design_space(workload, AVX2))
    assert primitives(schedule).count("precompute") == 2
    assert_right(schedule, *normal(workload)[:2], np.arange(19, dtype="int32") % 5)


def test_threads_share_the_keys_of_a_single_query():
    workload = attention(1, 4096, heads=1, groups=1, width=64)
    schedule = likeliest_schedule(ms.design_space(workload, AVX2))
    assert {"stream", "rfactor", "parallel"} <= set(primitives(schedule))
    assert_right(schedule, *normal(workload))


@pytest.mark.large
@pytest.mark.parametrize("seed", range(4))
def test_sampled_schedules_of_grouped_causal_attention_are_right(seed):
    workload = attention(270, 300, heads=4, causal=True)
    space = ms.design_space(workload, AVX2)
    assert_right(space.sample(seed), *normal(workload))
