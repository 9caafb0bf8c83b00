import math

import numpy as np
import pytest

import metasched as ms
from support.checking import assert_gives, assert_samples_right
from support.workloads import elementwise, over_rows

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
NUMERIC = [*INTEGERS, "float16", "float32", "float64"]


def scalar(dtype):
    return ms.placeholder((), dtype)[()]


@pytest.mark.parametrize("a", ["bool", *NUMERIC])
@pytest.mark.parametrize("b", NUMERIC)
def test_types_promote_as_in_numpy_but_integers_never_widen_floats(a, b):
    floats = [each for each in (a, b) if "float" in each]
    assert (scalar(a) * scalar(b)).dtype == np.result_type(*(floats or (a, b))).name


def test_numbers_are_weak_and_nothing_becomes_float64_unasked():
    assert (scalar("int8") + 1).dtype == "int8"
    assert (scalar("float16") * 2.5).dtype == "float16"
    assert (scalar("bfloat16") + scalar("float16")).dtype == "float32"
    for result in (scalar("int64") * 0.5, scalar("int64") / 2, ms.exp(scalar("int32"))):
        assert result.dtype == "float32"
    assert (ms.dim("n") + scalar("int8")).dtype == "int64"
    with pytest.raises(ms.WorkloadError, match="outside the range of int8"):
        scalar("int8") + 300


@pytest.mark.large
@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "uint64", *NUMERIC])
def test_reductions_of_every_type(dtype):
    array = (
        np.random.default_rng(0)
        .integers(0, 3, (3, 41))
        .astype(ms.placeholder((), dtype).dtype.numpy)
    )
    summed_as = "int32" if dtype in ("bool", "int8", "uint8", "int16", "uint16") else dtype
    assert over_rows(ms.sum, array.shape, dtype).outputs[0].dtype == summed_as
    for ours, expected in [
        (ms.sum, array.astype(int).sum(1)),
        (ms.min, array.min(1)),
        (ms.argmax, (array.argmax(1), array.max(1))),
    ]:
        assert_gives(over_rows(ours, array.shape, dtype), [array], expected, count=3)


@pytest.mark.parametrize(
    ("reduce", "dtype", "expected"),
    [
        (ms.prod, "float32", [1]),
        (ms.max, "float32", [-math.inf]),
        (ms.min, "int8", [127]),
        (ms.argmin, "float16", ([-1], [math.inf])),
    ],
)
def test_an_empty_reduction_gives_its_identity(reduce, dtype, expected):
    workload = over_rows(reduce, (1, ms.dim("m")), dtype)
    assert_gives(workload, [np.zeros((1, 0), dtype)], expected, count=3)


def test_integers_wrap_divide_by_zero_and_saturate():
    a, b = np.int8([127, -128, 5, -128]), np.int8([1, -1, 0, 0])
    for fn, expected in [
        (lambda a, b: a + b, [-128, 127, 5, -128]),
        (lambda a, b: a // b, [127, -128, 0, 0]),
    ]:
        assert_gives(elementwise(fn, (4,), "int8", "int8"), [a, b], expected, count=3)
    floats = np.float32([np.nan, 1e10, -1e10, -2.9])
    assert_gives(
        elementwise(lambda x: x.astype("int8"), (4,)), [floats], [0, 127, -128, -2], count=3
    )


def test_16_bit_floats_round_at_each_stage_and_accumulate_in_float32():
    a = ms.placeholder((2,), "float16")
    b = ms.compute((2,), lambda i: a[i] + 1)
    staged, direct = (
        ms.compute((2,), lambda i: b[i] - a[i]),
        ms.compute((2,), lambda i: a[i] + 1 - a[i]),
    )
    assert_gives(
        ms.Workload([a], [staged, direct]), [np.float16([2048, 1])], ([0, 1], [1, 1]), count=3
    )
    assert_gives(
        over_rows(ms.sum, (1, 4096), "float16"), [np.ones((1, 4096), "float16")], [4096], count=3
    )


def test_argmax_gives_the_axis_value_and_flattens_several_axes():
    a, values = ms.placeholder((3, 9)), np.zeros((3, 9), "float32")
    values[1, [1, 6]] = 2, 1
    i, j, late = ms.reduce_axis(3), ms.reduce_axis(9), ms.reduce_axis((4, 9))
    flat = ms.compute((), lambda: ms.argmax(a[i, j], [i, j])[0])
    shifted = ms.compute((3,), lambda row: ms.argmax(a[row, late], late)[0])
    assert_gives(ms.Workload([a], [flat, shifted]), [values], (10, [4, 6, 4]), count=6)


def test_a_reduction_may_stand_anywhere():
    a, k, j = ms.placeholder((4, 6)), ms.reduce_axis(6), ms.reduce_axis(4)
    norm = ms.compute((), lambda: ms.max(ms.sqrt(ms.sum(a[j, k] ** 2, k)), j) + 1)
    assert_gives(
        ms.Workload([a], [norm]), [np.tile(np.float32([3, 4, 0, 0, 0, 0]), (4, 1))], 6, count=3
    )


@pytest.mark.parametrize(
    ("combine", "identity", "message"),
    [
        (lambda x, y: (x + y) / 2, 0.0, "not associative"),
        (lambda x, y: x * y, 0, "wrong identity"),
        (lambda x, y: (x[0] + y[0],), (0, 0), "combines to 1 values"),
        (lambda x, y: x + y + ms.dim("n"), 0, "only its two arguments"),
        (lambda x, y: x + y, "zero", "number"),
    ],
)
def test_a_lawless_reducer_is_refused(combine, identity, message):
    with pytest.raises(ms.WorkloadError, match=message):
        ms.reducer(combine, identity)


def online_softmax(a, b):
    peak = ms.maximum(a[0], b[0])
    return peak, a[1] * ms.exp(a[0] - peak) + b[1] * ms.exp(b[0] - peak)


def running_mean(a, b):
    return a[0] + (b[0] - a[0]) * b[1] / (a[1] + b[1]), a[1] + b[1]


@pytest.mark.parametrize(
    ("combine", "identity", "in_numpy"),
    [
        (online_softmax, (-math.inf, 0), lambda x: (x.max(1), np.exp(x.T - x.max(1)).sum(0))),
        (running_mean, (0, 0), lambda x: (x.mean(1), [x.shape[1]] * 3)),
    ],
)
def test_a_reducer_whose_identities_combine_to_nan(combine, identity, in_numpy):
    reducer = ms.reducer(combine, identity)
    workload = over_rows(lambda x, k: reducer((x, 1.0), k), (3, ms.dim("m", 70)))
    arrays = [np.random.default_rng(0).normal(size=(3, m)).astype("float32") for m in (1, 5, 70)]
    assert_samples_right(workload, *([array] for array in arrays), count=6)
    kernel = ms.compile(workload)
    for array in arrays:
        np.testing.assert_allclose(kernel(array), in_numpy(array), rtol=1e-5, atol=1e-6)


def test_equal_shapes_are_equal_with_dims_too():
    n, m = ms.dim("n"), ms.dim("m")
    assert ms.placeholder((n + 1, 3)).shape == (1 + n, 3)
    with pytest.raises(ms.WorkloadError, match="no truth value"):
        bool(n == m)


def test_literals_act_as_in_numpy():
    tenth = np.float16([0.1])
    assert_gives(elementwise(lambda x: x == 0.1, (1,), "float16"), [tenth], [True], count=1)
    assert_gives(
        elementwise(lambda x: x**0.5, (2,)), [np.float32([4, -np.inf])], [2, np.nan], count=1
    )


def test_lawful_reducers_pass_and_the_check_can_be_skipped():
    either = ms.reducer(lambda x, y: x | y, 0)
    assert_gives(over_rows(either, (1, 3), "uint8"), [np.uint8([[1, 4, 128]])], [133], count=3)
    assert ms.reducer(lambda x, y: x - y, 0, check=False).identity == (0,)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda a: bool(a[0] > 0), "ms.where.*ms.maximum"),
        (lambda a: a[0, 1], "takes 1 indices"),
        (lambda a: a[0.5], "must be an integer"),
        (lambda a: ms.compute((4,), lambda i: a[i - 1]), "Negative indices do not wrap"),
        (lambda a: ms.compute((4,), lambda i, j: 0), "has rank 1"),
        (lambda a: ms.compute((), lambda: a[ms.reduce_axis(4)]), "neither one of its indices"),
        (
            lambda a: ms.Workload([], [ms.compute((4,), lambda i: a[i])]),
            "not among the workload's inputs",
        ),
        (lambda a: ms.placeholder((4,), "flaot32"), "did you mean 'float32'"),
        (lambda a: ms.placeholder((1,) * 17), "rank 17; the limit is 16"),
        (lambda a: ms.placeholder((1 << 20, 1 << 20)), "bytes; the limit"),
    ],
)
def test_a_mistake_is_explained(mistake, message):
    with pytest.raises(ms.WorkloadError, match=message):
        mistake(ms.placeholder((4,)))
