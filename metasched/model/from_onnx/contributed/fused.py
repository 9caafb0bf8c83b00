"""Activations, products and convolutions that ONNX Runtime has fused. Our own fusion joins them."""

import operator
from collections.abc import Sequence
from dataclasses import replace

from metasched.errors import ModelError
from metasched.model.builder.fitting import fits
from metasched.model.builder.operations import broadcast, cast, pointwise
from metasched.model.builder.products import matmul
from metasched.model.builder.views import matrix_transpose, transpose
from metasched.model.from_onnx.contributed.table import WINDOW, contributes
from metasched.model.from_onnx.images import convolve
from metasched.model.from_onnx.node import CONVERTERS, OnnxNode
from metasched.model.from_onnx.products import general_product
from metasched.model.graph.buffers import TensorView
from metasched.ops.formulas import activations

# The standard's operators that may follow, each with its attributes in the order of a node's list.
_ACTIVATIONS = {
    "Clip": ("min", "max"),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}


@contributes("BiasGelu", most_inputs=2)
@contributes("FastGelu", most_inputs=2)
@contributes("Gelu", most_inputs=1)
def _gelu(node: OnnxNode) -> TensorView:
    bias = node[1] if node.operator == "BiasGelu" else node.optional(1)
    approximate = node.operator == "FastGelu"
    return pointwise(lambda v: activations.gelu(v, approximate), plus_bias(node[0], bias))


@contributes("QuickGelu", most_inputs=1, alpha=1.702)
def _quick_gelu(node: OnnxNode) -> TensorView:
    steepness = None if node("alpha") == 1 else node("alpha")
    return pointwise(lambda v: activations.swish(v, steepness), node[0])


@contributes(
    "FusedMatMul", most_inputs=2, alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0
)
def _scaled_product(node: OnnxNode) -> TensorView:
    a, b, alpha = _factor(node, node[0], "A"), _factor(node, node[1], "B"), node("alpha")
    if alpha == 1:
        return matmul(a, b)
    return cast(pointwise(lambda v: v * alpha, matmul(a, b, a.dtype.computed_as)), a.dtype)


def _factor(node: OnnxNode, x: TensorView, letter: str) -> TensorView:
    if node(f"transBatch{letter}"):
        if x.rank < 3:
            raise ModelError(f"its transBatch{letter} needs 3 axes or more, not {x.shape}")
        x = transpose(x, [*range(1, x.rank - 1), 0, x.rank - 1])
    return matrix_transpose(x) if node(f"trans{letter}") else x


@contributes(
    "FusedGemm",
    most_inputs=3,
    alpha=1.0,
    beta=1.0,
    transA=0,
    transB=0,
    activation=None,
    activation_alpha=None,
    activation_beta=None,
    activation_gamma=None,
)
def _general_product(node: OnnxNode) -> TensorView:
    stated = [node(f"activation_{name}") for name in _parameters_of(node)]
    return _activated(node, general_product(node), [each for each in stated if each is not None])


@contributes(
    "FusedConv",
    most_inputs=4,
    **WINDOW,
    activation=None,
    activation_params=None,
    dilations=None,
    group=1,
    kernel_shape=None,
)
def _convolution(node: OnnxNode) -> TensorView:
    result = convolve(node)
    if addend := node.optional(3):
        result = pointwise(operator.add, result, broadcast(addend, result.shape))
    return _activated(node, result, node("activation_params", []))


def _parameters_of(node: OnnxNode) -> Sequence[str]:
    return _ACTIVATIONS.get(node.choice("activation", "", *_ACTIVATIONS), ())


def _activated(node: OnnxNode, x: TensorView, values: Sequence[float]) -> TensorView:
    name, parameters = node("activation"), _parameters_of(node)
    if not name:
        return x
    if len(values) != len(parameters):
        wanted = " and ".join(parameters) or "nothing"
        raise ModelError(f"its activation {name} takes {wanted}, but is given {values}")
    attributes = dict(zip(parameters, values, strict=True))
    alone = replace(node, operator=name, inputs=[x], attributes=attributes, defaults={})
    result = CONVERTERS[name](alone)
    assert isinstance(result, TensorView)
    return result


def plus_bias(x: TensorView, bias: TensorView | None) -> TensorView:
    """The bias is a vector along the last axis."""
    if bias and not fits(bias.shape, x.shape[-1:]):
        raise ModelError(f"a bias of {bias.shape} does not suit the shape {x.shape}")
    return pointwise(operator.add, x, bias) if bias else x
