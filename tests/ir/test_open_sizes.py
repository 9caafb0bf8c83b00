import json
import operator
import pickle
import random

import pytest

import metasched as ms
from metasched.ir import open_sizes as sizes
from metasched.ir.open_sizes import open_size

B, N = open_size("b", 2), open_size("n", 100)


def test_products_divide_exactly_in_any_order():
    assert B * N * 384 == 12 * N * (B * 32)
    assert B * (N + 1) * 384 // (N * 12 + 12) == B * 32
    assert (B * N * 6) % (N * 3) == 0
    assert sizes.exact_quotient(B * 6, N) is None


def test_what_turns_out_constant_is_an_int():
    assert [type(each) for each in (N - N, N * 4 // N, N * 0, (N * 2 + 1) % 2)] == [int] * 4


def test_a_comparison_is_answered_only_if_it_holds_at_all_sizes():
    assert (N + 1 > N) is True
    assert (N // 2 > N) is False
    with pytest.raises(ms.ModelError, match="depends on whether"):
        bool(N < 512)
    with pytest.raises(ms.ModelError, match="fixed size in place of n"):
        range(N)


def test_a_product_is_one_dim_of_a_workload():
    x = ms.placeholder((B * N, 4))
    workload = ms.Workload([x], [ms.compute(x.shape, lambda i, j: x[i, j] + 1)])
    assert list(workload.typical.values()) == [200]
    assert sizes.size_of(x.shape[0]) == N * B


@pytest.mark.parametrize("seed", range(200))
def test_arithmetic_agrees_with_whole_numbers_and_survives_encoding(seed):
    rng = random.Random(seed)
    dims = {"b": rng.randrange(1, 9), "n": rng.randrange(1, 99)}
    pool = [(B, dims["b"]), (N, dims["n"]), (2, 2), (3, 3), (12, 12)]
    for _ in range(5):
        (a, x), (b, y) = rng.choices(pool, k=2)
        op = rng.choice([operator.add, operator.mul, operator.floordiv, operator.mod])
        if y:
            pool.append((op(a, b), op(x, y)))
    for size, value in pool:
        assert sizes.value_of(size, dims) == value
        assert sizes.decoded_size(json.loads(json.dumps(sizes.encoded_size(size)))) == size
        assert pickle.loads(pickle.dumps(size)) == size
