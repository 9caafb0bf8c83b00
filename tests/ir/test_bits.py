"""Unsigned integers and bit casts. Each formula runs on NumPy's arrays and on our expressions."""

import operator

import numpy as np
import pytest

import metasched as ms
from metasched.ir.dtypes import DType
from metasched.runner.checker import Expectation
from metasched.runner.data import make_example
from support.checking import assert_gives
from support.elementwise import edge_values, operand_sets, random_bits
from support.workloads import elementwise, over_rows

COUNT = 203


def view(x, dtype):
    return x.view(DType(dtype).numpy) if isinstance(x, np.ndarray) else ms.bitcast(x, dtype)


def murmur3(key):
    """Of one 32-bit word, with the seed 0."""
    k = key * 0xCC9E2D51
    h = ((k << 15) | (k >> 17)) * 0x1B873593
    h = (((h << 13) | (h >> 19)) * 5 + 0xE6546B64) ^ 4
    h = (h ^ (h >> 16)) * 0x85EBCA6B
    h = (h ^ (h >> 13)) * 0xC2B2AE35
    return h ^ (h >> 16)


def xorshift16(x):
    x = x ^ (x << 7)
    x = x ^ (x >> 9)
    return x ^ (x << 8)


def splitmix64(state):
    z = state + 0x9E3779B97F4A7C15
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


def sortable_key(x):
    bits = view(x, "uint32")
    return bits ^ (view(view(x, "int32") >> 31, "uint32") | 0x80000000)


FORMULAS = {
    "murmur3": (murmur3, "uint32"),
    "xorshift": (xorshift16, "uint16"),
    "splitmix64": (splitmix64, "uint64"),
    "uniform": (lambda x: view(splitmix64(x) >> 12 | 0x3FF << 52, "float64") - 1, "uint64"),
    "high half": (lambda x: (x.astype("uint64") * 0xCCCCCCCD >> 35).astype("uint32"), "uint32"),
    "sortable key": (sortable_key, "float32"),
    "half's bits": (lambda x: view(x, "uint16") ^ 0x8000, "float16"),
    "half as bfloat16": (lambda x: view(view(x, "bfloat16"), "int16"), "float16"),
    "truncated": (lambda x: view((x >> 18).astype("uint16"), "bfloat16"), "uint32"),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_formulas_on_bits_give_numpys_results(name):
    formula, dtype = FORMULAS[name]
    x = random_bits(DType(dtype), COUNT)
    workload = ms.Workload.from_json(elementwise(formula, x.shape, dtype).to_json())
    assert_gives(workload, [x], formula(x), count=2)
    assert Expectation(workload, [x]).sharpness == 1


def test_hashes_give_their_published_values():
    zero = {dtype: np.zeros(1, dtype) for dtype in ("uint32", "uint64")}
    assert ms.compile(elementwise(murmur3, (1,), "uint32"))(zero["uint32"]) == 0x2362F9DE
    assert ms.compile(elementwise(splitmix64, (1,), "uint64"))(zero["uint64"]) == 0xE220A8397B1DCDAF


@pytest.mark.parametrize("target", ["cpu", "cuda/sm_80"])
def test_a_hash_serves_as_an_index(target):
    keys, table = ms.placeholder((COUNT,), "uint64"), ms.placeholder((37,))
    found = ms.compute((COUNT,), lambda i: table[splitmix64(keys[i] + i.astype("uint64")) % 37])
    schedule = ms.compile(ms.Workload([keys, table], [found]), target).schedule
    kernel = ms.build(schedule) if target == "cpu" else ms.testing.emulate(schedule, target)
    x = random_bits(DType.UINT64, COUNT)
    expected = splitmix64(x + np.arange(COUNT, dtype="uint64")) % 37
    np.testing.assert_array_equal(kernel(x, np.arange(37, dtype="float32")), expected)


@pytest.mark.parametrize("huge", [2**63, 2**64 - 1])
def test_a_huge_index_or_length_is_out_of_bounds(huge):
    n, table = ms.placeholder((), "uint64"), ms.placeholder((5,))
    k = ms.reduce_axis(n[()])
    for read in (lambda: table[n[()]], lambda: ms.sum(table[k], k)):
        kernel = ms.compile(ms.Workload([n, table], [ms.compute((), read)]))
        assert kernel(1, np.ones(5, "float32")) == 1
        with pytest.raises(ms.BoundsError):
            kernel(huge, np.ones(5, "float32"))


def test_uint64_compares_exactly_with_signed_integers():
    u, s = np.meshgrid(edge_values(DType.UINT64), edge_values(DType.INT64))
    tests = [
        lambda a, b, f=f, order=order: f(*(a, b)[::order])
        for f in (operator.lt, operator.le, operator.eq, operator.ne)
        for order in (1, -1)
    ]
    tests += [lambda a, b: a > -1, lambda a, b: a >= 2**63, lambda a, b: b < 2**63]
    a, b = ms.placeholder(u.shape, "uint64"), ms.placeholder(u.shape, "int64")
    outputs = [ms.compute(u.shape, lambda i, j, f=f: f(a[i, j], b[i, j])) for f in tests]
    expected = tuple(f(u.astype(object), s.astype(object)) for f in tests)
    assert_gives(ms.Workload([a, b], outputs), [u, s], expected, count=1)


def test_uint64_does_not_mix_with_signed_integers():
    a = ms.placeholder((4,), "uint64")
    with pytest.raises(ms.WorkloadError, match=r"both uint64 and int64.*astype\('uint64'\)"):
        ms.compute((4,), lambda i: a[i] + i)
    assert ms.compute((4,), lambda i: a[i] / i).dtype == "float32"


def test_reductions_order_uint64_above_the_greatest_int64():
    x = random_bits(DType.UINT64, 3 * 41).reshape(3, 41)
    for reduction, expected in [
        (ms.sum, x.sum(1)),
        (ms.argmax, (x.argmax(1), x.max(1))),
        (ms.argmin, (x.argmin(1), x.min(1))),
        (ms.reducer(operator.and_, 2**64 - 1), np.bitwise_and.reduce(x, 1)),
    ]:
        assert_gives(over_rows(reduction, x.shape, "uint64"), [x], expected, count=2)


@pytest.mark.parametrize("dtype", [DType.UINT16, DType.UINT32, DType.UINT64])
def test_a_matmul_of_unsigned_integers_wraps(dtype):
    a, b = (x[-35:].reshape(5, 7) for x in operand_sets(dtype, 2))
    workload = ms.Workload.from_op("matmul", m=5, n=5, k=7, dtype=dtype)
    wide = workload.outputs[0].dtype.numpy
    assert wide == ("int32" if dtype is DType.UINT16 else dtype.numpy)
    assert_gives(workload, [a, b.T.copy()], a.astype(wide) @ b.T.astype(wide), count=2)


def test_tuning_draws_from_the_upper_half_of_uint64_if_asked():
    a = ms.placeholder((COUNT,), "uint64", values=(2**63, 2**64))
    workload = ms.Workload([a], [ms.compute((COUNT,), lambda i: a[i] // 3)])
    read_back = ms.Workload.from_json(workload.to_json())
    assert read_back.key == workload.key
    assert make_example(read_back, None, {}, 0).inputs[0].min() >= 2**63


def test_the_checker_allows_the_bits_of_every_allowed_float_and_no_others():
    workload = elementwise(lambda x: ms.bitcast(ms.exp(x) * x, "int32"), (3,))
    x = np.float32([1, -2, np.nan])
    expectation, bits = Expectation(workload, [x]), workload.reference(x)
    assert expectation.mismatch(bits + np.int32([2, -2, 5])) is None
    assert "1 of 3" in expectation.mismatch(bits + np.int32([0, 100, 0]))


def test_a_bit_cast_rounds_a_16_bit_float_first():
    x = np.float16([1, 3, 1000])
    workload = elementwise(lambda v: ms.bitcast(v / 7, "uint16"), x.shape, "float16")
    assert_gives(workload, [x], (x / 7).view("uint16"), count=1)


def test_a_bit_cast_needs_one_width():
    with pytest.raises(ms.WorkloadError, match="float32, of 32 bits, and uint16 has 16"):
        elementwise(lambda x: ms.bitcast(x, "uint16"), (1,))
    text = elementwise(lambda x: ms.bitcast(x, "uint32"), (1,)).to_json()
    with pytest.raises(ms.WorkloadError, match="one width, not float32 and uint64"):
        ms.Workload.from_json(text.replace("uint32", "uint64"))
