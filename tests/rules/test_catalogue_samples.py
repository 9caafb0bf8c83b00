"""Every sample of every operator's design space builds and is right."""

import pytest

import metasched as ms
from metasched.ops.catalogue import OPERATORS
from metasched.runner.data import make_example
from support.checking import assert_samples_right

# For each parameter that is a size: 1, a prime, a power of two.
SIZES = {
    "m rows in_features tokens length": (1, 37, 64),
    "n cols out_features": (1, 67, 128),
    "k head_dim": (1, 131, 32),
    "batch heads": (1, 3, 2),
    "depth height": (1, 5, 4),
    "width bins segments": (1, 13, 8),
    "in_channels": (1, 3, 8),
    "channels out_channels units": (1, 19, 32),
}
OPTIONS = {"padding": (1, 1, 1), "stride": (1, 2, 1), "bias": (False, True, False)}
OPTIONS |= {"bidirectional": (False, True, True)}
KINDS = ["ones", "primes", "powers of two"]


def check(name, kind, count, on_gpu):
    values = {key: sizes for keys, sizes in (SIZES | OPTIONS).items() for key in keys.split()}
    params = {
        key: values[key][KINDS.index(kind)] for key in OPERATORS[name].defaults if key in values
    }
    if name == "top_k":
        params["k"] = min(params["k"], params["cols"] // 4 + 1)
    workload = ms.Workload.from_op(name, **params)
    assert_samples_right(
        workload, make_example(workload, None, {}, 0).inputs, count=count, on_gpu=on_gpu
    )


@pytest.mark.parametrize("name", OPERATORS)
def test_one_sample(name):
    check(name, "primes", 1, on_gpu=0)


@pytest.mark.large
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", OPERATORS)
def test_a_few_samples(name, kind):
    check(name, kind, 4, on_gpu=kind == "primes")


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", OPERATORS)
def test_fifty_samples(name, kind):
    check(name, kind, 50, on_gpu=6)
