"""Random graphs of reshapes, slices and shape arithmetic at open sizes, judged by NumPy."""

import random

import numpy as np
import pytest

import metasched as ms
from networks import Builder
from support.open_models import evaluated

_SIZES = [(3, 7), (5, 11), (1, 1), (2, 4), (1, 2)]
_END = 2**63 - 1


class Graph:
    """`x` is the newest tensor, and `arrays` are its values at each of the sizes."""

    def __init__(self, seed):
        self.rng, self.net = random.Random(seed), Builder(18)
        draw = np.random.default_rng(seed).standard_normal
        self.feeds = [draw((b, n, 6), np.float32) for b, n in _SIZES]
        self.x, self.arrays = self.net.input("x", ("b", "n", 6)), self.feeds
        self.earlier = [(self.x, self.arrays)]

    @property
    def rank(self):
        return self.arrays[0].ndim

    def then(self, x, fn, *others):
        self.x, self.arrays = x, list(map(fn, self.arrays, *others))
        self.earlier.append((self.x, self.arrays))

    def axis(self):
        return self.rng.randrange(self.rank)

    def size(self, axis):
        return self.net.Gather(self.net.Shape(self.x), [axis])

    def fixed_size(self, axis):
        sizes = {each.shape[axis] for each in self.arrays}
        return sizes.pop() if len(sizes) == 1 else None

    def transpose(self):
        order = self.rng.sample(range(self.rank), self.rank)
        self.then(self.net.Transpose(self.x, perm=order), lambda a: a.transpose(order))

    def merge(self):
        if self.rank < 2:
            return
        n, net = self.rng.randrange(self.rank - 1), self.net
        merged = net.Mul(self.size(n), self.size(n + 1))
        sizes = [merged if x == n else self.size(x) for x in range(self.rank) if x != n + 1]
        self.then(
            net.Reshape(self.x, net.Concat(*sizes, axis=0), allowzero=1),
            lambda a: a.reshape(*a.shape[:n], a.shape[n] * a.shape[n + 1], *a.shape[n + 2 :]),
        )

    def reshape_like(self):
        fits = [x for x in self.earlier if [a.size for a in x[1]] == [a.size for a in self.arrays]]
        other, arrays = self.rng.choice(fits)
        reshaped = self.net.Reshape(self.x, self.net.Shape(other), allowzero=1)
        self.then(self.net.Add(reshaped, other), lambda a, b: a.reshape(b.shape) + b, arrays)

    def pairs(self):
        if all(a.size and a.size % 2 == 0 for a in self.arrays) and self.fixed_size(-1) == 6:
            self.then(self.net.Reshape(self.x, [-1, 2]), lambda a: a.reshape(-1, 2))

    def slice(self):
        axis = self.axis()
        cuts = [(1, _END, 1), (0, -1, 1), (-1, _END, 1), (0, 3, 1), (-3, _END, 1), (0, _END, 2)]
        start, stop, step = self.rng.choice([*cuts, (-1, -_END, -1), (2, -2, 1), (-2, 0, -2)])
        if step < 0 and min(a.shape[axis] for a in self.arrays) < -start:
            return  # There ONNX differs from Python.
        cut = (*[slice(None)] * axis, slice(start, stop, step))
        self.then(self.net.Slice(self.x, [start], [stop], [axis], [step]), lambda a: a[cut])

    def second_half(self):
        axis, net = self.axis(), self.net
        half = net.Slice(self.x, net.Div(self.size(axis), [2]), [_END], [axis])
        self.then(half, lambda a: np.split(a, [a.shape[axis] // 2], axis)[1])

    def concatenate(self):
        axis, net = self.axis(), self.net
        joined = net.Concat(self.x, net.Neg(self.x), axis=axis)
        self.then(joined, lambda a: np.concatenate([a, -a], axis))

    def add_positions(self):
        net = self.net
        steps = net.Range(np.int64(0), net.Squeeze(self.size(self.rank - 1)), np.int64(1))
        self.then(net.Add(self.x, net.Cast(steps, to=1)), lambda a: a + np.arange(a.shape[-1]))

    def centre(self):
        axis, net = self.axis(), self.net
        centred = net.Sub(self.x, net.ReduceSum(self.x, [axis]))
        self.then(centred, lambda a: a - a.sum(axis, keepdims=True))

    def linear(self):
        if width := self.fixed_size(-1):
            weights = np.linspace(-1, 1, width * 6, dtype=np.float32).reshape(width, 6)
            self.then(self.net.MatMul(self.x, weights), lambda a: a @ weights)

    def gram(self):
        if self.rank > 1 and max(a.shape[-2] for a in self.arrays) < 100:
            order = [*range(self.rank - 2), self.rank - 1, self.rank - 2]
            product = self.net.MatMul(self.x, self.net.Transpose(self.x, perm=order))
            self.then(product, lambda a: a @ a.transpose(order))

    def repeat(self):
        if self.rank < 5:
            axis, net = self.axis(), self.net
            counts = [2 if n == axis else 1 for n in range(self.rank + 1)]
            spread = net.Expand(net.Unsqueeze(self.x, [axis]), counts)
            self.then(spread, lambda a: np.stack([a, a], axis))

    def pick(self):
        axis, index = self.axis(), self.rng.choice([0, -1])
        if self.rank > 1 and all(a.shape[axis] for a in self.arrays):
            picked = self.net.Gather(self.x, np.int64(index), axis=axis)
            self.then(picked, lambda a: a.take(index, axis))


_STEPS = [
    *(Graph.transpose, Graph.merge, Graph.reshape_like, Graph.linear) * 2,
    *(Graph.pairs, Graph.slice, Graph.second_half, Graph.concatenate, Graph.add_positions),
    *(Graph.centre, Graph.gram, Graph.repeat, Graph.pick),
]


def check(seed, runner):
    graph = Graph(seed)
    for step in graph.rng.choices(_STEPS, k=7):
        step(graph)
    run = runner(ms.load_onnx(graph.net.model("views", graph.net.Identity(graph.x))))
    for n, (feed, expected) in enumerate(zip(graph.feeds, graph.arrays, strict=True)):
        try:
            (result,) = run({"x": feed})
        except ms.ArgumentError:
            # A slice of the first or the last element needs an axis that has one.
            assert any(not arrays[n].size for _, arrays in graph.earlier)
            continue
        assert result.shape == expected.shape
        scale = max(np.abs(arrays[n]).max(initial=0) for _, arrays in graph.earlier)
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4 * scale)


@pytest.mark.parametrize("seed", range(40))
def test_the_layers_mean_the_graph(seed):
    check(seed, lambda model: lambda feeds: evaluated(model, feeds))


@pytest.mark.large
@pytest.mark.parametrize("seed", range(100, 112))
def test_one_compiled_model_serves_all_sizes(seed):
    check(seed, lambda model: ms.compile_model(model).run)


@pytest.mark.parametrize(
    ("operator", "meaning"),
    [("ReduceProd", np.prod), ("ReduceSum", np.sum), ("ReduceMax", np.max), ("ReduceMin", np.min)],
)
def test_a_reduction_of_a_shape_is_a_size(operator, meaning):
    net = Builder(18)
    count = getattr(net, operator)(net.Shape(net.input("x", ("b", "n", 4))))
    model = ms.load_onnx(net.model("counted", net.Expand(net.input("y", (1,)), count)))
    for shape in _SIZES:
        feeds = {"x": np.zeros((*shape, 4), "float32"), "y": np.ones(1, "float32")}
        assert evaluated(model, feeds)[0].tolist() == [1] * meaning((*shape, 4))


def test_a_default_size_gives_way_to_a_table_that_is_sliced_from_its_end():
    net, table = Builder(18), np.arange(64, dtype="float32")
    x = net.input("x", ("n",))
    last = net.Slice(table, net.Sub([64], net.Shape(x)), [_END])
    model = ms.load_onnx(net.model("biased", net.Add(x, last)))
    for n in (1, 5, 64):
        assert evaluated(model, {"x": np.zeros(n, "float32")})[0].tolist() == list(table[-n:])


def test_a_size_that_must_be_fixed_is_named():
    net = Builder(18)
    x = net.input("x", ("rows",))
    side = net.Cast(net.Sqrt(net.Cast(net.Shape(x), to=1)), to=7)
    with pytest.raises(ms.ModelError, match="depends on rows; fix that in shapes="):
        ms.load_onnx(net.model("square", net.Reshape(x, net.Concat(side, side, axis=0))))


def looked_up(positions):
    net = Builder(18)
    x = net.input("x", ("n",))
    places = positions(net, net.Range(0, net.Size(x), 1))
    return net.model("placed", net.Add(x, net.Gather(np.arange(40, dtype="float32"), places)))


def test_a_table_that_positions_look_up_limits_the_sizes_and_the_default():
    model = ms.load_onnx(looked_up(lambda net, n: net.Add(n, 2)))
    assert ms.tune_model(model, trials=1).latency
    compiled = ms.compile_model(model)
    assert compiled.run({"x": np.zeros(38, "float32")})[0].tolist() == list(range(2, 40))
    assert compiled.run({"x": np.zeros(0, "float32")})[0].size == 0
    with pytest.raises(ms.ArgumentError, match="an axis of 40 to have an element n \\+ 1"):
        compiled.run({"x": np.zeros(39, "float32")})


def test_a_layer_that_cannot_take_the_typical_sizes_is_passed_over_in_tuning():
    model = ms.load_onnx(looked_up(lambda net, n: net.Sub(net.Gather(net.Shape(n), 0), n)))
    with pytest.warns(ms.TuningWarning) as caught:
        ms.tune_model(model, trials=2)
    assert "is passed over: the sizes for tuning" in str(caught[0].message)
