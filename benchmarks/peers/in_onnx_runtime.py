"""The workloads as ONNX graphs, run with all of ONNX Runtime's optimizations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import metasched as ms
from peers.formulation import Formulation, Formulations

_OPSETS = {"": 23, "com.microsoft": 1}


class Graph:
    """`graph.Relu(x)` adds a node and gives its output's name. Arrays become initializers."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self.feeds: dict[str, Any] = {}

    def input(self, array: Any) -> str:
        self.feeds[name := f"input{len(self.feeds)}"] = np.ascontiguousarray(array)
        return name

    def __getattr__(self, operator: str) -> Callable[..., str]:
        def add(*operands: Any, **attributes: Any) -> str:
            return self.with_outputs(1, operator, *operands, **attributes)[0]

        return add

    def with_outputs(
        self, count: int, operator: str, *operands: Any, **attributes: Any
    ) -> list[str]:
        names = [each if isinstance(each, str) else self._constant(each) for each in operands]
        outputs = [f"value{len(self._nodes)}_{n}" for n in range(count)]
        self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def _constant(self, value: Any) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value, order="C"), name))
        return name

    def model(self, *outputs: str) -> bytes:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        results = list(map(helper.make_empty_tensor_value_info, outputs))
        graph = helper.make_graph(self._nodes, "workload", inputs, results, self._constants)
        opsets = [helper.make_opsetid(*each) for each in _OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return bytes(model.SerializeToString())

    def giving(self, *outputs: str, in_our_layout: Any = lambda results: results) -> Formulation:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = ms.Target().threads
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(self.model(*outputs), options)
        return Formulation(partial(session.run, list(outputs), self.feeds), in_our_layout)


def _graph(describe: Callable[..., Any], inputs: int = 1) -> Formulations:
    """Arrays after the first few `inputs` are constants."""

    def formulations(*arrays: Any) -> list[Formulation]:
        graph = Graph()
        outputs = describe(graph, *map(graph.input, arrays[:inputs]), *arrays[inputs:])
        return [graph.giving(*(outputs if isinstance(outputs, tuple) else [outputs]))]

    return formulations


def _on_image(x: Any, layer: Callable[[Graph, str], str]) -> list[Formulation]:
    """Channels first, and channels last, whose transposes merge into its own reordering."""
    planar, last = Graph(), Graph()
    result = layer(planar, planar.input(np.moveaxis(x, -1, 1)))
    spatial = range(1, x.ndim - 1)
    image = last.Transpose(last.input(x), perm=[0, x.ndim - 1, *spatial])
    return [
        planar.giving(result, in_our_layout=lambda results: np.moveaxis(results[0], 1, -1)),
        last.giving(last.Transpose(layer(last, image), perm=[0, *(n + 1 for n in spatial), 1])),
    ]


def _convolution(
    x: Any,
    w: Any,
    *bias: Any,
    stride: int = 1,
    padding: int = 1,
    dilation: int = 1,
    groups: int = 1,
    transposed: bool = False,
    relu: bool = False,
) -> list[Formulation]:
    rank = x.ndim - 2
    window = {
        "strides": [stride] * rank,
        "pads": [padding] * 2 * rank,
        "dilations": [dilation] * rank,
    }
    weights = np.moveaxis(w, (-2, -1) if transposed else (-1, -2), (0, 1))

    def layer(graph: Graph, image: str) -> str:
        convolve = graph.ConvTranspose if transposed else graph.Conv
        result = convolve(image, weights, *bias, group=groups, **window)
        return graph.Relu(result) if relu else result

    return _on_image(x, layer)


def _conv_bn_relu(x: Any, w: Any, bias: Any, scale: Any, offset: Any) -> list[Formulation]:
    return _STEM(x, w * scale, bias * scale + offset, relu=True)


def _max_pool(x: Any) -> list[Formulation]:
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    return _on_image(x, lambda graph, image: graph.MaxPool(image, **window))


def _attention_scores(graph: Graph, q: str, k: str) -> str:
    return graph.MatMul(
        graph.Transpose(q, perm=[0, 2, 1, 3]), graph.Transpose(k, perm=[0, 2, 3, 1])
    )


def _attention(q: Any, k: Any, v: Any) -> list[Formulation]:
    """The standard operator, its parts, and the vendor's own, which takes tokens before heads."""

    def in_parts(graph: Graph, query: str, key: str, value: str) -> str:
        scores = graph.MatMul(query, graph.Transpose(key, perm=[0, 1, 3, 2]))
        logits = graph.Mul(scores, np.float32(q.shape[-1] ** -0.5))
        return graph.MatMul(graph.Softmax(logits), value)

    graph, (batch, heads, tokens, _) = Graph(), q.shape
    merged = [graph.input(each.swapaxes(1, 2).reshape(batch, tokens, -1)) for each in (q, k, v)]
    vendors = graph.giving(
        graph.MultiHeadAttention(*merged, num_heads=heads, domain="com.microsoft"),
        in_our_layout=lambda results: results[0].reshape(batch, tokens, heads, -1).swapaxes(1, 2),
    )
    standard = _graph(lambda graph, *inputs: graph.Attention(*inputs), 3)
    return [*standard(q, k, v), *_graph(in_parts, 3)(q, k, v), vendors]


def _largest_exp(graph: Graph, x: str) -> tuple[str, str]:
    powers = graph.Exp(x)
    return graph.ArgMax(powers, axis=1, keepdims=0), graph.ReduceMax(powers, [1], keepdims=0)


def _ragged_sum(x: Any, lengths: Any) -> list[Formulation]:
    def masked(graph: Graph, values: str, ends: str) -> str:
        inside = graph.Less(np.arange(x.shape[1], dtype="int32"), graph.Unsqueeze(ends, [1]))
        return graph.ReduceSum(graph.Where(inside, values, np.float32(0)), [1], keepdims=0)

    return _graph(masked, 2)(x, lengths)


def _gated_layer(graph: Graph, x: str, gate: Any, up: Any) -> str:
    gates = graph.MatMul(x, gate.T)
    return graph.Mul(graph.Mul(gates, graph.Sigmoid(gates)), graph.MatMul(x, up.T))


def _laplacian(graph: Graph, x: str) -> str:
    stencil = np.array([[[[0, 1, 0], [1, -4, 1], [0, 1, 0]]]], "float32")
    return graph.Squeeze(graph.Conv(graph.Unsqueeze(x, [0, 1]), stencil))


def _column_scores(graph: Graph, x: str) -> str:
    centred = graph.Sub(x, graph.ReduceMean(x, [0]))
    return graph.Div(centred, graph.Sqrt(graph.ReduceMean(graph.Mul(centred, centred), [0])))


_STEM = partial(_convolution, stride=2, padding=3)
_HALVING = partial(_convolution, stride=2)
_MATMUL = _graph(lambda g, a, b: g.MatMul(a, b), 2)

IN_ONNX_RUNTIME: dict[str, Formulations] = {
    "C1D": _HALVING,
    "C2D": _STEM,
    "C3D": _STEM,
    "DEP": partial(_convolution, groups=32),
    "DIL": partial(_STEM, dilation=2),
    "GMM": _MATMUL,
    "GRP": partial(_HALVING, groups=4),
    "T2D": partial(_HALVING, transposed=True),
    "CBR": _conv_bn_relu,
    "TBG": _graph(_attention_scores, 2),
    "NRM": _graph(lambda g, x: g.ReduceL2(x, keepdims=0)),
    "SFM": _graph(lambda g, x: g.Softmax(x)),
    "matmul-1024": _MATMUL,
    "matmul-primes": _MATMUL,
    "gemv": _MATMUL,
    "conv3x3": _convolution,
    "layer-norm": _graph(lambda g, x, weight, bias: g.LayerNormalization(x, weight, bias)),
    "attention": _attention,
    "argmax-exp": _graph(_largest_exp),
    "ragged-sum": _ragged_sum,
    "dense-gelu": _graph(lambda g, x, w, bias: g.Gelu(g.Add(g.MatMul(x, w.T), bias))),
    "matmul-skinny": _graph(lambda g, a, b: g.Gemm(a, b, transB=1), 2),
    "matmul-tiny": _MATMUL,
    "conv-deep": _convolution,
    "winograd-56": _convolution,
    "winograd-28": _convolution,
    "winograd-14": _convolution,
    "conv-planar": _graph(lambda g, x, w: g.Conv(x, w, pads=[1] * 4)),
    "max-pool": _max_pool,
    "distances": _graph(
        lambda g, x, y: g.CDist(x, y, metric="euclidean", domain="com.microsoft"), 2
    ),
    "gated-layer": _graph(_gated_layer),
    "symmetric-part": _graph(lambda g, x: g.Mul(g.Add(x, g.Transpose(x)), np.float32(0.5))),
    "column-scores": _graph(_column_scores),
    "laplacian": _graph(_laplacian),
    "embedding-bags": _graph(
        lambda g, table, ids: g.ReduceSum(g.Gather(table, ids), [1], keepdims=0), 2
    ),
}
