"""`LSTM`, `GRU` and `RNN`."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from metasched.errors import ModelError
from metasched.ir.expr import Expr
from metasched.ir.language.elementwise import sigmoid, tanh
from metasched.model.builder.fitting import fits
from metasched.model.builder.recurrent import Recurrent
from metasched.model.builder.views import split, transpose
from metasched.model.from_onnx.node import OnnxNode, converts
from metasched.model.graph.buffers import TensorView
from metasched.ops.formulas import activations
from metasched.ops.formulas.recurrent import Activation

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class _Function(NamedTuple):
    """`defaults` are those of the alpha and the beta, as far as it takes them."""

    apply: Callable[..., Expr]
    defaults: Sequence[float] = ()


_FUNCTIONS = {
    "affine": _Function(lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "elu": _Function(activations.elu, (1.0,)),
    "hardsigmoid": _Function(activations.hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": _Function(activations.leaky_relu, (0.01,)),
    "relu": _Function(activations.relu),
    "scaledtanh": _Function(lambda x, alpha, beta: alpha * tanh(beta * x), (1.0, 1.0)),
    "sigmoid": _Function(sigmoid),
    "softplus": _Function(activations.softplus),
    "softsign": _Function(activations.softsign),
    "tanh": _Function(tanh),
    "thresholdedrelu": _Function(activations.thresholded_relu, (1.0,)),
}


@converts("LSTM")
def _lstm(node: OnnxNode) -> Sequence[TensorView]:
    layer = _layer(node, ["Sigmoid", "Tanh", "Tanh"], state_parts=2)
    results = layer.lstm("iofc", node.optional(7), couples_gates=bool(node("input_forget")))
    return _in_layout(node, results)


@converts("GRU")
def _gru(node: OnnxNode) -> Sequence[TensorView]:
    layer = _layer(node, ["Sigmoid", "Tanh"], state_parts=1)
    return _in_layout(node, layer.gru("zr", resets_sums=bool(node("linear_before_reset"))))


@converts("RNN")
def _plain(node: OnnxNode) -> Sequence[TensorView]:
    return _in_layout(node, _layer(node, ["Tanh"], state_parts=1).plain())


def _layer(node: OnnxNode, usual_activations: list[str], state_parts: int) -> Recurrent:
    backwards = _BACKWARDS[node.choice("direction", *_BACKWARDS)]
    if any(node[position].rank != 3 for position in range(3)):
        raise ModelError("its input and both its weights must have 3 axes")
    units, limit = node[2].shape[-1], node("clip")
    if not fits([units], [node("hidden_size", units)]):
        raise ModelError(f"its hidden_size is {node('hidden_size')}, but its weights have {units}")
    if limit is not None and not limit > 0:
        raise ModelError(f"its clip is {limit}, but must be positive")
    bias = node.optional(3)
    rows = node[2].shape[1]
    if bias and not fits(bias.shape, (len(backwards), 2 * rows)):
        raise ModelError(f"the shape of its bias is {bias.shape}, but it has {rows} rows")
    input_bias, state_bias = split(bias, -1, [rows, rows]) if bias else (None, None)
    initial = [node.optional(5 + part) for part in range(state_parts)]
    return Recurrent(
        _swapped(node, node[0]),
        node[1],
        node[2],
        input_bias,
        state_bias,
        [each and _swapped(node, each) for each in initial],
        node.optional(4),
        backwards,
        _activations(node, usual_activations, len(backwards)),
        limit,
    )


def _swapped(node: OnnxNode, x: TensorView) -> TensorView:
    """With `layout`, the batch is the first axis of the input and of each state."""
    return transpose(x, (1, 0, 2)) if node.choice("layout", 0, 1) else x


def _in_layout(node: OnnxNode, results: Sequence[TensorView]) -> list[TensorView]:
    outputs, *finals = results
    axes = (1, 0, 2, 3) if node("layout") else (0, 2, 1, 3)
    return [transpose(outputs, axes), *(_swapped(node, each) for each in finals)]


def _activations(node: OnnxNode, usual: list[str], directions: int) -> list[list[Activation]]:
    """For each direction. Only the functions that take an alpha or a beta use one up."""
    given = [each.decode() for each in node.attributes.get("activations", ())]
    names = given or usual * directions
    # The default of `RNN` has two names even for one direction, and exporters write it out.
    if len(names) not in (len(usual) * directions, len(usual) * 2):
        raise ModelError(f"it has {len(names)} activations, not {len(usual) * directions}")
    numbers = [iter(node(f"activation_{each}", ())) for each in ("alpha", "beta")]
    functions = iter([_activation(name, numbers) for name in names])
    return [[next(functions) for _ in usual] for _ in range(directions)]


def _activation(name: str, numbers: Sequence[Iterator[float]]) -> Activation:
    if not (function := _FUNCTIONS.get(name.lower())):
        raise ModelError(f"its activation {name!r} is not supported")
    parameters = [next(numbers[n], default) for n, default in enumerate(function.defaults)]
    return lambda x: function.apply(x, *parameters)
