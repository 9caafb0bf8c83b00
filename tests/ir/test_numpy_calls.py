"""NumPy and `math` on expressions and tensors either work, or say what to use."""

import math
import operator

import numpy as np
import pytest

import metasched as ms
from support.workloads import elementwise

TABLE = np.arange(16.0).reshape(4, 4)


def key_of(fn, dtype="float32"):
    return elementwise(fn, (4,), dtype).key


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        *((getattr(np, x), getattr(ms, x)) for x in ("exp", "log", "sqrt", "tanh", "abs", "isnan")),
        (np.rint, ms.round),
        (math.floor, ms.floor),
        (math.ceil, ms.ceil),
        (lambda x: np.maximum(0, x), lambda x: ms.maximum(0, x)),
        (lambda x: np.power(x, 3), lambda x: x**3),
        (lambda x: np.greater(x, 1), lambda x: x > 1),
        (lambda x: np.dot([x, x], [2, 3]), lambda x: x * 2 + x * 3),
    ],
)
def test_a_ufunc_makes_the_same_workload(theirs, ours):
    assert key_of(theirs) == key_of(ours)


@pytest.mark.parametrize("scalar", [np.int8(3), np.float32(3), np.float64(3), np.bool_(True)])
def test_a_scalar_on_the_left_acts_like_the_reflected_operator(scalar):
    arithmetic = {name: f"r{name}" for name in ("add", "sub", "mul", "truediv", "mod", "pow")}
    comparisons = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
    for name, reflected in (arithmetic | comparisons).items():
        written = key_of(lambda x, name=name: getattr(operator, name)(scalar, x), "int16")
        assert written == key_of(lambda x, r=reflected: getattr(x, f"__{r}__")(scalar), "int16")


def test_shapes_with_dims_still_go_through_numpy():
    n = ms.dim("n")
    tensor = ms.placeholder((n, 3))
    assert np.prod(np.shape(tensor)) == 3 * n
    with pytest.raises(ms.WorkloadError):
        TABLE[n]
    assert np.prod([n, 2]) == 2 * n


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda a, i: TABLE[i], r"ms.placeholder.*constant=True"),
        (lambda a, i: TABLE[0, i + 1], r"ms.placeholder.*constant=True"),
        (lambda a, i: [1, 2][i], r"ms.placeholder.*constant=True"),
        (lambda a, i: range(i), "ms.reduce_axis"),
        (lambda a, i: TABLE * a[i], "ms.placeholder"),
        (lambda a, i: np.sum(a[i]), "ms.sum"),
        (lambda a, i: np.argmax(a[i]), "ms.argmax"),
        (lambda a, i: np.amax(a[i], axis=i), "ms.max"),
        (lambda a, i: np.where(a[i] > 0, a[i], 0), "ms.where"),
        (lambda a, i: np.clip(a[i], 0, 1), "ms.clip"),
        (lambda a, i: np.round(a[i]), "ms.round"),
        (lambda a, i: np.arcsin(a[i]), "np.arcsin cannot.*ms.exp"),
        (lambda a, i: np.interp(a[i], [0, 1], [0, 1]), "ms.exp"),
        (lambda a, i: np.take(TABLE, i), "ms\\."),
        (lambda a, i: np.exp(a[i], dtype="float64"), "no dtype"),
        (lambda a, i: math.exp(a[i]), "ms.exp"),
        (lambda a, i: math.trunc(a[i]), "astype"),
        (lambda a, i: round(a[i], 2), "ms.round"),
        (lambda a, i: np.exp(a), "inside ms.compute"),
        (lambda a, i: np.mean(a), "ms.ops.mean"),
        (lambda a, i: np.dot(a, a), "ms.ops.matmul"),
        (lambda a, i: math.exp(a), "inside ms.compute"),
        (lambda a, i: -a, "inside ms.compute"),
        (lambda a, i: a > 0, "inside ms.compute"),
    ],
)
def test_a_refusal_names_the_remedy(mistake, remedy):
    a = ms.placeholder((4,))
    with pytest.raises(ms.WorkloadError, match=remedy):
        ms.compute((3,), lambda i: mistake(a, i))


@pytest.mark.parametrize(
    ("dtype", "advice"),
    [
        ("int4", "no data type 'int4'.*int8"),
        ("u16", "did you mean 'uint16'"),
        ("uint128", "widest integer"),
        ("float8_e4m3fn", "no data type.*bfloat16"),
        (complex, "two tensors"),
        ("double", "did you mean 'float64'"),
        ("text", "choose from 'bool', 'int8'"),
    ],
)
def test_a_missing_type_gets_advice(dtype, advice):
    with pytest.raises(ms.WorkloadError, match=advice):
        ms.placeholder((4,), dtype)


def test_a_missing_type_gets_advice_in_json_and_in_parameters():
    text = ms.Workload.from_op("relu").to_json().replace("float32", "int4")
    with pytest.raises(ms.WorkloadError, match="no data type 'int4'"):
        ms.Workload.from_json(text)
    with pytest.raises(ms.WorkloadError, match="no data type 'int4'"):
        ms.Workload.from_op("relu", dtype="int4")
