"""Small models with state, and ONNX Runtime as the judge of their steps."""

import itertools
import math

import numpy as np
from onnx import TensorProto, helper

import metasched as ms
from metasched.ir.open_sizes import typical_of
from metasched.ir.sizes import tensor_shape
from metasched.model.model import layers_of
from networks import Builder
from support.models import in_onnx_runtime

HEADS, GROUPS, WIDTH, WORDS = 4, 2, 8, 50
PARTS = ("key", "value")
_BRANCHES = itertools.count()


def named(net, name, value):
    """The value as an output of that name."""
    net._graph.node.append(helper.make_node("Identity", [value], [name]))
    return name


def _by_head(net, x, heads):
    return net.Transpose(net.Reshape(x, [0, 0, heads, WIDTH]), perm=[0, 2, 1, 3])


def _repeated(net, x):
    """As PyTorch's exporters repeat grouped heads."""
    members = net.Expand(net.Unsqueeze(x, [2]), [1, 1, HEADS // GROUPS, 1, 1])
    return net.Reshape(members, [0, HEADS, -1, WIDTH])


def spelled_out(net, q, k, v, past):
    q, k, v = _by_head(net, q, HEADS), _by_head(net, k, GROUPS), _by_head(net, v, GROUPS)
    if past:
        k, v = (net.Concat(old, new, axis=2) for old, new in zip(past, (k, v), strict=True))
    new, total = (net.Gather(net.Shape(x), 2) for x in (q, k))
    own = net.Unsqueeze(net.Range(net.Sub(total, new), total, 1), [1])
    columns = net.Mul(net.Transpose(_repeated(net, k), perm=[0, 1, 3, 2]), 0.6)
    scores = net.MatMul(net.Mul(q, 0.6), columns)
    scores = net.Where(net.LessOrEqual(net.Range(0, total, 1), own), scores, -np.inf)
    mixed = net.MatMul(net.Softmax(scores), _repeated(net, v))
    return net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, HEADS * WIDTH]), k, v


def standard(net, q, k, v, past):
    heads = {"q_num_heads": HEADS, "kv_num_heads": GROUPS}
    return net.Attention(q, k, v, "", *past, is_causal=1, outputs=3, **heads)


def multi_head(net, q, k, v, past):
    """It has no groups, so only a part of the queries is used."""
    q = net.Slice(q, [0], [GROUPS * WIDTH], [2])
    settings = {"num_heads": GROUPS, "unidirectional": 1, "domain": "com.microsoft"}
    y, k, v = net.MultiHeadAttention(q, k, v, "", "", "", *past, outputs=3, **settings)
    return net.Concat(y, y, axis=2), k, v


def grouped_query(net, q, k, v, past):
    """Its lengths come from the mask, as in the files that ONNX Runtime's builder writes."""
    if all(each.name != "attention_mask" for each in net._graph.input):
        net.input("attention_mask", ("batch", "total"), "int64")
    last = net.Sub(net.ReduceSum("attention_mask", [1], keepdims=0), 1)
    total = net.Gather(net.Shape("attention_mask"), 1)
    lengths = (net.Cast(x, to=TensorProto.INT32) for x in (last, total))
    settings = {"num_heads": HEADS, "kv_num_heads": GROUPS, "domain": "com.microsoft"}
    return net.GroupQueryAttention(q, k, v, *past, *lengths, outputs=3, **settings)


def _weights(net, layers):
    width = HEADS * WIDTH
    columns = (width, GROUPS * WIDTH, GROUPS * WIDTH)
    products = [[net.random(width, n, scale=0.3) for n in columns] for _ in range(layers)]
    return net.random(WORDS, width, scale=1), products, net.random(width, WORDS)


def _layers(net, attend, weights, pasts):
    """The logits, then the keys and values of each layer."""
    table, products, last = weights
    x, presents = net.Gather(table, "input_ids"), []
    for matrices, past in zip(products, pasts, strict=True):
        mixed, *present = attend(net, *(net.MatMul(x, each) for each in matrices), past)
        x, presents = net.Add(x, mixed), presents + present
    return [net.MatMul(x, last), *presents]


def _inputs(net, layers):
    net.input("input_ids", ("batch", "tokens"), "int64")
    shape = ("batch", GROUPS, "past", WIDTH)
    return [[net.input(f"past.{n}.{part}", shape) for part in PARTS] for n in range(layers)]


def _model(net, results, layers):
    names = ["logits", *(f"present.{n}.{part}" for n in range(layers) for part in PARTS)]
    return net.model("decoder", *(named(net, *pair) for pair in zip(names, results, strict=True)))


def decoder(attend=spelled_out, layers=2):
    net = Builder(23)
    pasts = _inputs(net, layers)
    return _model(net, _layers(net, attend, _weights(net, layers), pasts), layers)


def branch(net, build):
    """A graph of the nodes that `build` adds. Their weights stay in the outer graph."""
    nodes, first = net._graph.node, len(net._graph.node)
    results = [net.Identity(each) for each in build()]
    prefix = f"branch_{next(_BRANCHES)}/"
    own = {name: prefix + name for node in nodes[first:] for name in node.output}
    for node in nodes[first:]:
        node.name = prefix + node.name
        node.input[:], node.output[:] = (
            [own.get(x, x) for x in y] for y in (node.input, node.output)
        )
    outputs = [helper.make_empty_tensor_value_info(own[each]) for each in results]
    graph = helper.make_graph(nodes[first:], prefix, [], outputs)
    del nodes[first:]
    return graph


def merged_decoder(by_flag=True, layers=2):
    """As Optimum joins a decoder without a past and one with it."""
    net = Builder(23)
    pasts, weights = _inputs(net, layers), _weights(net, layers)
    if by_flag:
        has_past = net.input("use_cache_branch", (1,), "bool")
    else:
        has_past = net.Greater(net.Gather(net.Shape(pasts[0][0]), 2), 0)
    results = net.If(
        has_past,
        then_branch=branch(net, lambda: _layers(net, spelled_out, weights, pasts)),
        else_branch=branch(net, lambda: _layers(net, spelled_out, weights, [[]] * layers)),
        outputs=1 + 2 * layers,
    )
    return _model(net, results, layers)


def lstm(batch="batch", steps="steps"):
    net = Builder()
    x = net.input("x", (steps, batch, 6))
    starts = [net.input(name, (1, batch, 5)) for name in ("h0", "c0")]
    weights = net.random(1, 20, 6, scale=1), net.random(1, 20, 5, scale=1)
    y, h, c = net.LSTM(x, *weights, "", "", *starts, hidden_size=5, outputs=3)
    return net.model("lstm", named(net, "hn", h), named(net, "y", y), named(net, "cn", c))


def window(size=4):
    """The sum of the rows that it still has, and of the new ones."""
    net = Builder()
    past, x = net.input("past", ("batch", "kept", 3)), net.input("x", ("batch", "rows", 3))
    rows = net.Concat(past, x, axis=1)
    kept = named(net, "present", net.Slice(rows, [-size], [2**62], [1]))
    return net.model("window", named(net, "sum", net.ReduceSum(rows, [1])), kept)


def log():
    """Twice the sum of all rows so far. A row's 12 bytes suit no alignment."""
    net = Builder()
    past, x = net.input("past", ("kept", 3)), net.input("x", ("rows", 3))
    rows = net.Concat(past, net.Add(x, x), axis=0)
    total = net.ReduceSum(rows, [0], keepdims=0)
    return net.model("log", named(net, "sum", total), named(net, "present", rows))


def flagged_log():
    """The sum of all rows since `goes_on` was last false."""
    net = Builder()
    past, x = net.input("past", ("kept", 3)), net.input("x", ("rows", 3))
    rows = net.If(
        net.input("goes_on", (1,), "bool"),
        then_branch=branch(net, lambda: [net.Concat(past, x, axis=0)]),
        else_branch=branch(net, lambda: [x]),
    )
    total = net.ReduceSum(rows, [0], keepdims=0)
    return net.model("flagged", named(net, "sum", total), named(net, "present", rows))


def positions(longest):
    """The sum of all rows so far, each times its position from a table, which starts at 1."""
    net = Builder()
    rows = net.Concat(net.input("past", ("kept", 3)), net.input("x", ("rows", 3)), axis=0)
    table = np.arange(1, longest + 1, dtype="float32").repeat(3).reshape(-1, 3)
    weighted = net.Mul(rows, net.Slice(table, [0], net.Shape(rows, end=1), [0]))
    total = net.ReduceSum(weighted, [0], keepdims=0)
    return net.model("positions", named(net, "sum", total), named(net, "present", rows))


def counter():
    """The number of its runs, times 10, 20 or 30."""
    net = Builder()
    more = net.Add(net.input("count", (1,), "int64"), 1)
    y = net.Mul(more, net.Gather([10, 20, 30], net.input("index", (1,), "int64")))
    return net.model("counter", named(net, "more", more), named(net, "y", y))


def compiled_with(proto, state=True, **options):
    return ms.compile_model(ms.load_onnx(proto, state=state, **options), database=":memory:")


def tokens(batch, count, seed=0):
    return {"input_ids": np.random.default_rng(seed).integers(0, WORDS, (batch, count))}


def floats(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype("float32")


def most_stored(model):
    """The elements of the largest result of any layer, at the typical sizes."""
    shapes = []
    for layer in layers_of(model):
        dims = dict(zip(layer.workload.dims, map(typical_of, layer.dims), strict=True))
        shapes += [tensor_shape(layer.workload, each, dims) for each in layer.workload.outputs]
    return max(map(math.prod, shapes))


def step_inputs(state, batch, tokens, seen, rng):
    offered = {
        "input_ids": rng.integers(0, WORDS, (batch, tokens)),
        "attention_mask": np.ones((batch, seen + tokens), np.int64),
        "use_cache_branch": np.array([seen > 0]),
    }
    return {name: offered[name] for name in state.inputs}


class Judge:
    """ONNX Runtime, with the state passed back by hand."""

    def __init__(self, proto, pairs, first):
        self.proto, self.pairs, self.values = proto, pairs, dict(first)

    @classmethod
    def of_decoder(cls, proto, batch):
        pasts = [each.name for each in proto.graph.input if each.name.startswith("past")]
        empty = np.zeros((batch, GROUPS, 0, WIDTH), np.float32)
        pairs = {name: name.replace("past", "present") for name in pasts}
        return cls(proto, pairs, dict.fromkeys(pasts, empty))

    def run(self, inputs):
        names = [each.name for each in self.proto.graph.output]
        results = dict(zip(names, in_onnx_runtime(self.proto, inputs | self.values), strict=True))
        self.values = {name: results.pop(output) for name, output in self.pairs.items()}
        return list(results.values())

    def check(self, state, inputs):
        assert_same(state.run(inputs), self.run(inputs))


def assert_same(ours, theirs):
    for own, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-4, atol=1e-4, strict=True)


def check_steps(proto, compiled, batch=2, counts=(3, 1, 1, 2)):
    state, judge = compiled.start(), Judge.of_decoder(proto, batch)
    rng, seen = np.random.default_rng(0), 0
    for tokens in counts:
        judge.check(state, step_inputs(state, batch, tokens, seen, rng))
        seen += tokens
    return state, judge
