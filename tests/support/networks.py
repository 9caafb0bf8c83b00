"""Networks with open sizes, put together from workloads, and what runs them."""

import numpy as np

import metasched as ms
from metasched.backends.table import backend_for
from metasched.ir.open_sizes import open_size
from metasched.model.runnable import Runnable
from metasched.runtime.engine.layer import Condition, Layer, TensorType
from metasched.runtime.engine.network import Network

WIDTH, WORDS, LONGEST = 8, 11, 40
TABLE = np.random.default_rng(0).normal(size=(WORDS, WIDTH)).astype("float32")
batch, new, past = open_size("batch", 2), open_size("new", 6), open_size("past", 9)


class Running(Runnable):
    def __init__(self, network):
        super().__init__(network.signature)
        self.network = network
        target = network.target
        self.engine = backend_for(target).engine(network) if target.runs_here else None

    def export(self, path, name=None):
        backend_for(self.network.target).export_network(self.network, self.engine, path, name)

    def _run(self, ends, dims):
        self.engine.run(ends, dims)


def network_of(inputs, outputs, layers, conditions=(), target="cpu"):
    workloads = dict.fromkeys(layer.workload for layer in layers)
    kernels = {each: ms.compile(each, target, database=":memory:") for each in workloads}
    return Network("net", inputs, outputs, layers, kernels, ms.Target(target), conditions)


def floats(*shape):
    return TensorType(shape, "float32")


def _lookup():
    rows = ms.dim("rows", 12)
    ids = ms.placeholder((rows,), "int64", name="ids")
    table = ms.placeholder((WORDS, WIDTH), name="table", constant=True)
    return ms.Workload([ids, table], ms.compute((rows, WIDTH), lambda i, j: table[ids[i], j]))


def _scores():
    b, n, total = ms.dim("b", 2), ms.dim("n", 6), ms.dim("total", 15)
    x, keys = ms.placeholder((b, n, WIDTH), name="x"), ms.placeholder((total, WIDTH), name="keys")
    k = ms.reduce_axis(WIDTH)
    y = ms.compute((b, n, total), lambda h, i, j: ms.sum(x[h, i, k] * keys[j, k], k))
    return ms.Workload([x, keys], y)


def _centred():
    rows, total = ms.dim("rows", 12), ms.dim("total", 15)
    x, k = ms.placeholder((rows, total), name="x"), ms.reduce_axis(total)
    sums = ms.compute((rows,), lambda i: ms.sum(x[i, k], k))
    return ms.Workload([x], ms.compute((rows, total), lambda i, j: x[i, j] - sums[i] / 64))


def scorer(target="cpu", repeats=3):
    """Its `keys` have `past + new` rows, which is all that shows `past`."""
    rows, total, centred = batch * new, past + new, _centred()
    stored = [*range(4, 4 + repeats), 2]
    layers = [
        Layer("lookup", _lookup(), [0, TABLE], [3], [rows]),
        Layer("scores", _scores(), [3, 1], [4], [batch, new, total]),
        *(Layer("centre", centred, [n], [stored[n - 3]], [rows, total]) for n in stored[:-1]),
    ]
    inputs = {"ids": TensorType((batch, new), "int64"), "keys": floats(total, WIDTH)}
    conditions = [Condition(LONGEST - new, f"node 'positions' has only {LONGEST} rows")]
    return network_of(inputs, [("y", floats(batch, new, total))], layers, conditions, target)


def scorer_inputs(batch, new, past):
    rng = np.random.default_rng(1)
    keys = rng.normal(size=(past + new, WIDTH)).astype("float32")
    return {"ids": rng.integers(0, WORDS, (batch, new)), "keys": keys}


def assert_scores(outputs, inputs, repeats=3):
    expected = TABLE[inputs["ids"]] @ inputs["keys"].T
    for _ in range(repeats):
        expected = expected - expected.sum(-1, keepdims=True) / 64
    [result] = outputs
    np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-3, strict=True)


def square(target="cpu"):
    """Its small ends hide a buffer of `(n - 2) ** 2 * m` numbers."""
    m, n = open_size("m", 5), open_size("n", 7)
    k, depth = ms.dim("k", 5), ms.dim("depth", 5)
    x = ms.placeholder((), name="x")
    spread = ms.Workload([x], ms.compute((k, k, depth), lambda i, j, d: x[()] + 0))
    y, axes = ms.placeholder((k,), name="y"), ms.reduce_axis(k)
    total = ms.Workload([y], ms.compute((), lambda: ms.sum(y[axes], axes)))
    layers = [
        Layer("spread", spread, [0], [2], [n - 2, m]),
        Layer("total", total, [2], [1], [(n - 2) * (n - 2) * m]),
    ]
    return network_of({"x": floats()}, [("y", floats())], layers, target=target)
