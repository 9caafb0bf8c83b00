import math

import numpy as np
import pytest

import metasched as ms
from support.checking import assert_gives
from support.workloads import elementwise, over_rows

NUMERIC = ["int8", "uint8", "int16", "int32", "int64", "float16", "float32", "float64"]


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


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", *NUMERIC])
def test_reductions_of_every_type(dtype):
    array = (
        np.random.default_rng(0)
        .integers(0, 3, (3, 41))
        .astype(ms.placeholder((), dtype).dtype.numpy)
    )
    summed_as = "int32" if dtype in ("bool", "int8", "uint8", "int16") else dtype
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
