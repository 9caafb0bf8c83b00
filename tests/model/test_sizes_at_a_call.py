"""Finding a call's dims, refusing those that do not fit, and planning memory for the others."""

import itertools
import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import metasched as ms
from metasched.errors import OutOfMemoryError
from metasched.ir.nodes import Const
from metasched.ir.open_sizes import open_size
from metasched.ir.sizes import tensor_shape
from metasched.model.model import layers_of
from metasched.runtime.engine.memory import Need, place
from metasched.runtime.engine.network import Network
from metasched.runtime.engine.plan import plan_network
from metasched.runtime.engine.signature import Signature
from metasched.runtime.size_table import SizeTable
from support import networks
from support.models import perceptron
from support.networks import Running, assert_scores, floats, scorer, scorer_inputs

m, n = open_size("m", 5), open_size("n", 7)


@pytest.fixture(scope="module")
def model():
    return Running(scorer())


@pytest.fixture(scope="module")
def square():
    return Running(networks.square())


@pytest.mark.large
def test_one_model_serves_all_sizes_in_any_order(model):
    assert model.dims == ("batch", "new", "past")
    for sizes in [(2, 6, 9), (1, 1, 0), (5, 40, 77), (1, 3, 2), (0, 4, 1), (3, 0, 2), (2, 0, 0)]:
        inputs = scorer_inputs(*sizes)
        assert_scores(model.run(inputs), inputs)


def test_threads_run_it_at_different_sizes(model):
    feeds = [scorer_inputs(1 + step % 3, 1 + step % 7, step) for step in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for outputs, inputs in zip(pool.map(model.run, feeds), feeds, strict=True):
            assert_scores(outputs, inputs)


def test_a_broken_condition_names_its_dims_and_their_inputs(model):
    cause = r"only 40 rows, where new = 41 \(from axis 1 of 'ids'\)$"
    with pytest.raises(ms.ArgumentError, match=cause):
        model.run(scorer_inputs(1, 41, 0))


def test_a_bad_index_is_found_at_the_sizes_of_its_call(model):
    inputs = scorer_inputs(3, 5, 1)
    inputs["ids"][2, 4] = 99
    with pytest.raises(ms.BoundsError, match=r"in layer 'lookup'.*99.*14"):
        model.run(inputs)


@pytest.mark.parametrize(
    ("sizes", "shapes", "given", "dims"),
    [
        ([2 * n + 1], [7], None, {"n": 3}),
        ([m + n, m], [9, 4], None, {"m": 4, "n": 5}),
        ([m + n], [9], {"n": 9}, {"m": 0, "n": 9}),
        ([m * n, n], [12, 3], None, {"m": 4, "n": 3}),
        ([n * n], [49], None, {"n": 7}),
        ([10 - n], [4], None, {"n": 6}),
        ([n // 2, n + 1], [3, 8], None, {"n": 7}),
    ],
)
def test_dims_follow_from_expressions(sizes, shapes, given, dims):
    signature = Signature("net", {f"x{at}": floats(size) for at, size in enumerate(sizes)}, [])
    solved = signature.solve([(size,) for size in shapes], given).dims
    assert dict(zip(signature.dims, solved, strict=True)) == dims


@pytest.mark.parametrize(
    ("sizes", "shapes", "given", "cause"),
    [
        ([n, n], [3, 4], None, r"'x1'.*axis 0 is 4 and not 3, where n = 3 \(from axis 0 of 'x0'"),
        ([2 * n], [7], None, "no n makes its axis 0 7"),
        ([m + n, m], [3, 4], None, r"no n makes its axis 0 3, where m = 4 \(from axis 0 of 'x1'"),
        ([n], [3], {"n": 4}, r"n = 4 \(as given\)"),
        ([n // 2], [3], None, "dim 'n' does not follow"),
        ([m * n, n], [0, 0], None, "dim 'm' does not follow"),
        ([n], [3], {"k": 4}, "unknown dim 'k'"),
        ([n], [3], {"n": -3}, "must be an integer in 0"),
    ],
)
def test_shapes_that_do_not_fit_are_named(sizes, shapes, given, cause):
    signature = Signature("net", {f"x{at}": floats(size) for at, size in enumerate(sizes)}, [])
    with pytest.raises(ms.ArgumentError, match=cause):
        signature.solve([(size,) for size in shapes], given)


@pytest.mark.parametrize(
    ("dims", "error", "cause"),
    [
        ({"n": 1, "m": 1}, ms.ArgumentError, r"in layer 'spread' .*\(-1\), .*n = 1 \(as given"),
        ({"n": 1 << 40, "m": 1 << 40}, ms.ArgumentError, "bytes of a result in layer 'spread'"),
        ({"n": (1 << 32) + 2, "m": 1}, ms.ArgumentError, "bytes of a result"),  # It wraps to 0.
        ({"n": 1 << 19, "m": 1}, OutOfMemoryError, "it needs 1,099.5 GB"),
    ],
)
def test_sizes_beyond_the_limits_are_refused_and_the_model_goes_on(square, dims, error, cause):
    with pytest.raises(error, match=cause):
        square.run({"x": 1.0}, dims=dims)
    assert square.run({"x": 1.0}, dims={"n": 5, "m": 4}) == [36]


def test_a_chain_of_layers_takes_the_memory_of_two(model):
    fixed = ms.load_onnx(perceptron([64] * 9), {"batch": 4})
    chain = Network("chain", fixed.inputs, fixed.outputs, layers_of(fixed), {}, ms.Target())
    plan = plan_network(chain, [Const(0)] * len(chain.layers))
    assert plan.table.known(plan.size) == 2 * 4 * 64 * 4
    plan = plan_network(model.network, [Const(0)] * len(model.network.layers))
    scores, dims = model.network.layers[1].workload, {"b": 4, "n": 32, "total": 1024}
    largest = 4 * math.prod(tensor_shape(scores, scores.outputs[0], dims))
    assert plan.table.values([4, 32, 992])[plan.size] == 2 * largest


def test_buffers_that_are_alive_together_overlap_at_no_size():
    rng, table = random.Random(0), SizeTable(["m", "n"])
    sizes = [0, 100, 5000, 64 * m, 90 * n, m * n * 8, n * n, 1000 * (m // 4)]
    needs = [
        Need(table.of_size(rng.choice(sizes)), step // 2, step // 2 + rng.choice([0, 1, 1, 2, 9]))
        for step in range(120)
    ]
    offsets, whole = place(table, needs, [5, 7])
    for dims in itertools.product([0, 1, 7, 300], repeat=2):
        values = table.values(dims)
        for step in range(70):
            spans = [
                (values[offset], values[need.size])
                for offset, need in zip(offsets, needs, strict=True)
                if need.first <= step <= need.last and values[need.size]
            ]
            pairs = itertools.pairwise([*sorted(spans), (values[whole], 0)])
            assert all(start + size <= after for (start, size), (after, _) in pairs)
        assert not np.any(np.array(values)[offsets] % 64)
