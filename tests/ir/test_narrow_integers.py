"""8- and 16-bit integers widen in sums and products, and what wraps before that is reported."""

import warnings

import numpy as np
import pytest

import metasched as ms
from support.checking import assert_gives
from support.workloads import over_rows

# The product of two uint8 values, as the first release wrote it.
NARROW_PRODUCT = (
    '{"format":1,"name":"workload","dims":[],"inputs":[{"name":null,"dtype":"uint8","nodes":[["'
    'const","int64",2]],"shape":[0],"constant":false,"values":null,"sorted":false}],"stages":[{'
    '"name":null,"nodes":[["const","int64",0],["const","int64",2],["axis","k",0,1],["load",0,2]'
    '],"axes":[],"reduction":{"kind":"prod","axes":[2],"conditions":[],"values":[3],"dtypes":["'
    'uint8"],"combiner":null}}],"outputs":[1]}'
)
NARROW_PRODUCT_KEY = "d4ea0c7a5b313c1d52e751b579dc7da2f5b61962b9fd718e20ed8e05f43516d8"


@pytest.mark.parametrize(
    ("dtype", "factors", "product"),
    [("uint8", [16, 16], 256), ("int8", [20, -10], -200), ("int16", [300, 300], 90_000)],
)
def test_a_product_is_widened(dtype, factors, product):
    array = np.array([factors], dtype)
    assert_gives(over_rows(ms.prod, (1, 2), dtype), [array], [product], count=1)
    result = ms.Workload.from_op("prod", rows=1, cols=2, dtype=dtype).reference(array)
    assert (result.dtype, result.tolist()) == ("int32", [product])


def test_a_product_of_conditions_is_a_condition():
    assert over_rows(ms.prod, (1, 2), "bool").outputs[0].dtype == "bool"


def test_a_stored_narrow_product_keeps_its_meaning_and_key():
    workload = ms.Workload.from_json(NARROW_PRODUCT)
    assert workload.key == NARROW_PRODUCT_KEY
    result = ms.compile(workload)(np.uint8([16, 17]))
    assert (result.dtype, result) == ("uint8", 16)


def reduced(reduce, term, dtype):
    a, b, k = ms.placeholder((9,), dtype), ms.placeholder((9,), dtype), ms.reduce_axis(9)
    return ms.Workload([a, b], [ms.compute((), lambda: reduce(term(a[k], b[k]), k))])


@pytest.mark.parametrize("reduce", [ms.sum, ms.prod])
@pytest.mark.parametrize(
    ("dtype", "term"),
    [
        ("int8", lambda a, b: a * b),
        ("uint8", lambda a, b: abs(a - b)),
        ("int16", lambda a, b: a**2),
        ("int8", lambda a, b: ms.where(a > 0, a + b, 0)),
        ("uint8", lambda a, b: (a << 1) // 2),
        ("uint8", lambda a, b: a.astype("int16") * b),
    ],
)
def test_arithmetic_that_may_wrap_gets_one_warning_at_the_users_line(reduce, dtype, term):
    with pytest.warns(ms.TuningWarning, match=r"may wrap.*astype\('int32'\)") as caught:
        workload = reduced(reduce, term, dtype)
        ms.Workload.from_json(workload.to_json())
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize(
    ("reduce", "dtype", "term"),
    [
        (ms.sum, "int8", lambda a, b: a.astype("int32") * b),
        (ms.sum, "int8", lambda a, b: a.astype("int16") * b),
        (ms.sum, "int8", lambda a, b: (a * b).astype("int32")),
        (ms.sum, "uint8", lambda a, b: (a >> 4) * (b & 15)),
        (ms.sum, "uint8", lambda a, b: (a * b) & 15),
        (ms.sum, "int8", lambda a, b: a * (b > 0)),
        (ms.sum, "int8", lambda a, b: ms.maximum(a, b)),
        (ms.sum, "int32", lambda a, b: a * b),
        (ms.max, "int8", lambda a, b: a * b),
    ],
)
def test_what_cannot_wrap_or_is_meant_to_gets_no_warning(reduce, dtype, term):
    with warnings.catch_warnings(action="error"):
        reduced(reduce, term, dtype)
