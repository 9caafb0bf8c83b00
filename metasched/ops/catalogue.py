"""Workloads by name, for `Workload.from_op` and the command line.

The names, parameters and defaults here are public, and stored records depend on the workloads
that they give: add to them, and change none.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from metasched import ops
from metasched.errors import WorkloadError, unknown_choice
from metasched.ir.tensor import Tensor
from metasched.ops import builders
from metasched.ops.parameters import ACTIVATIONS, read_parameter


@dataclass(frozen=True, slots=True)
class Operator:
    """`defaults` holds every parameter, as the text that would follow its `=`."""

    name: str
    summary: str
    defaults: Mapping[str, str]
    build: Callable[..., builders.Ends]


def _operator(name: str, summary: str, defaults: str, build: Callable[..., Any]) -> Operator:
    pairs = (pair.split("=") for pair in f"{defaults} dtype=float32".split())
    return Operator(name, summary, dict(pairs), build)


_PRODUCT = "m={0} n={0} k={0} transpose_a=false transpose_b=false"
_IMAGES = {
    1: "batch=1 length=256",
    2: "batch=1 height=56 width=56",
    3: "batch=1 depth=16 height=28 width=28",
}
_CHANNELS = "in_channels=64 out_channels=64 groups=1"
_WINDOW = "kernel=3 stride=1 padding=0 dilation=1 layout=channels_last"
_POOL = "channels=64 kernel=2 stride=kernel padding=0 layout=channels_last"
_EPILOGUE = "bias=false activation=none"
_MATRIX = "rows=1024 cols=1024"
_HEADS = "batch=1 heads=12 tokens=256 head_dim=64"


def _linear_operators() -> Iterator[Operator]:
    yield _operator("matmul", "[m, k] @ [k, n]", _PRODUCT.format(1024), builders.matmul)
    yield _operator(
        "batch_matmul",
        "[batch, m, k] @ [batch, k, n]",
        f"batch=16 {_PRODUCT.format(128)}",
        builders.matmul,
    )
    yield _operator(
        "dense",
        "X @ W.T with constant weights, then a bias and an activation",
        f"batch=128 in_features=1024 out_features=1024 {_EPILOGUE}",
        builders.dense,
    )
    yield _operator(
        "quantized_dense",
        "dense, with weights of a few bits and a scale for each group",
        "batch=1 in_features=4096 out_features=4096 bits=4 group_size=32 zero_points=false "
        f"scale_dtype=float32 int8_activations=false {_EPILOGUE}",
        builders.quantized_dense,
    )
    yield _operator(
        "attention", "scaled dot-product attention", f"{_HEADS} causal=false", builders.attention
    )
    yield _operator(
        "attention_scores",
        "Q @ K.T for each head, from [batch, tokens, heads, head_dim]",
        _HEADS,
        builders.attention_scores,
    )
    for name, gates in (("lstm", 4), ("gru", 3)):
        yield _operator(
            name,
            f"one {name.upper()} layer over [length, batch, in_features], and its last state",
            "length=128 batch=1 in_features=256 units=256 bidirectional=false bias=false",
            partial(builders.recurrent, getattr(ops, name), gates),
        )


def _image_operators() -> Iterator[Operator]:
    families = (
        (
            "conv",
            "convolution",
            builders.convolution,
            f"{_CHANNELS} {_WINDOW} {_EPILOGUE} winograd=false",
        ),
        (
            "conv_transpose",
            "transposed convolution",
            builders.convolution,
            f"{_CHANNELS} {_WINDOW} output_padding=0 {_EPILOGUE}",
        ),
        ("max_pool", "max pooling", builders.on_image, f"{_POOL} dilation=1"),
        ("avg_pool", "average pooling", builders.on_image, f"{_POOL} count_include_pad=true"),
    )
    for family, summary, builder, defaults in families:
        for rank, image in _IMAGES.items():
            name = f"{family}{rank}d"
            build = partial(builder, getattr(ops, name))
            yield _operator(name, f"{rank}-D {summary}", f"{image} {defaults}", build)
    yield _operator(
        "depthwise_conv2d",
        "2-D convolution of each channel on its own",
        f"{_IMAGES[2]} channels=64 multiplier=1 {_WINDOW} {_EPILOGUE}",
        builders.depthwise_conv2d,
    )
    yield _operator(
        "conv2d_bn_relu",
        "relu((conv2d + bias) * scale + offset), with one of each per channel",
        f"{_IMAGES[2]} {_CHANNELS} {_WINDOW} winograd=false",
        builders.conv2d_bn_relu,
    )


def _matrix_operators() -> Iterator[Operator]:
    def on_matrix(name: str, summary: str, defaults: str = "") -> Operator:
        build = partial(builders.on_matrix, getattr(ops, name))
        return _operator(name, summary, f"{_MATRIX} {defaults}", build)

    yield on_matrix("softmax", "exp(X) / sum(exp(X)) along an axis", "axis=1")
    yield on_matrix("log_softmax", "the logarithm of softmax", "axis=1")
    yield _operator(
        "layer_norm",
        "each row at mean 0 and variance 1, scaled and shifted",
        f"{_MATRIX} eps=1e-5",
        partial(builders.row_norm, ops.layer_norm, ("weight", "bias")),
    )
    yield _operator(
        "rms_norm",
        "each row over its root mean square, scaled",
        f"{_MATRIX} eps=1e-6",
        partial(builders.row_norm, ops.rms_norm, ("weight",)),
    )
    yield on_matrix("norm", "the vector p-norm", "axis=all p=2")
    for name in ("sum", "mean", "prod", "max", "min"):
        yield on_matrix(name, f"the {name} along an axis", "axis=1")
    for name in ("sum", "prod", "max", "min"):
        options = "axis=1 reverse=false exclusive=false"
        yield on_matrix(f"cum{name}", f"the running {name} along an axis", options)
    for name in ("argmax", "argmin"):
        yield on_matrix(name, f"index and value of the {name[3:]} along an axis", "axis=1")
    yield on_matrix("top_k", "values and indices of the k best", "k=8 axis=1 largest=true")
    yield on_matrix("sort", "the elements in order", "axis=1 descending=false")
    yield on_matrix("argsort", "the indices that sort them", "axis=1 descending=false")
    yield _operator(
        "argmax_exp", "index and value of each row's largest exp", _MATRIX, builders.argmax_exp
    )
    yield _operator(
        "ragged_sum", "the sum of the first lengths[i] of row i", _MATRIX, builders.ragged_sum
    )
    for name in ACTIVATIONS:
        yield on_matrix(name, f"{name} of every element")


def _scattering_operators() -> Iterator[Operator]:
    values, rows = "length=1000000 bins=256", "rows=65536 cols=64 segments=4096"
    yield _operator(
        "bincount", "how often each integer occurs", f"{values} weighted=false", builders.bincount
    )
    yield _operator("histogram", "equal bins from 0 to 100", values, builders.histogram)
    yield _operator("segment_sum", "the sum of the rows with each id", rows, builders.segment_sum)
    yield _operator("scatter_add", "a target, plus that segment_sum", rows, builders.scatter_add)


OPERATORS: Mapping[str, Operator] = {
    operator.name: operator
    for operator in (
        *_linear_operators(),
        *_image_operators(),
        *_matrix_operators(),
        *_scattering_operators(),
    )
}


def _canonical(word: object) -> str:
    return str(word).strip().lower().replace("-", "_")


def find_operator(name: str) -> Operator:
    operator = OPERATORS.get(_canonical(name))
    if operator is None:
        raise WorkloadError(unknown_choice("operator", str(name), OPERATORS))
    return operator


def build_operator(
    name: str, params: Mapping[str, Any]
) -> tuple[list[Tensor], Tensor | tuple[Tensor, ...], str, bool]:
    """The arguments of an operator's `Workload`. A parameter is a value or its text."""
    operator = find_operator(name)
    given: dict[str, Any] = {}
    for written, value in params.items():
        parameter = _canonical(written)
        if parameter not in operator.defaults:
            problem = unknown_choice("parameter", str(written), operator.defaults)
            raise WorkloadError(f"{operator.name}: {problem}")
        if parameter in given:
            raise WorkloadError(f"{operator.name}: parameter {parameter!r} is given twice")
        given[parameter] = value
    values = {**operator.defaults, **given}
    if isinstance(values.get("stride"), str) and values["stride"] == "kernel":
        values["stride"] = values["kernel"]
    read = {key: read_parameter(operator.name, key, value) for key, value in values.items()}
    winograd = read.pop("winograd", False)
    return *operator.build(**read), operator.name, winograd
