"""Each operator's definition, against NumPy formulations that share nothing with it."""

import itertools
import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import metasched as ms


def run(name, **params):
    workload, rng = ms.Workload.from_op(name, **params), np.random.default_rng(0)
    arrays = [rng.normal(size=tensor.shape).astype("float32") for tensor in workload.inputs]
    return workload.reference(*arrays), *(array.astype(float) for array in arrays)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def image(rank):
    names = [["length"], ["height", "width"], ["depth", "height", "width"]][rank - 1]
    return dict(zip(names, (7, 6, 8), strict=False))


def windows(x, kernel, stride, padding, dilation=1, fill=0):
    """`[batch, *output, channel, *kernel]` of a channels-last image."""
    rank, span = x.ndim - 2, dilation * (kernel - 1) + 1
    padded = np.pad(x, [(0, 0), *[(padding, padding)] * rank, (0, 0)], constant_values=fill)
    every = sliding_window_view(padded, (span,) * rank, tuple(range(1, rank + 1)))
    return every[(slice(None), *[np.s_[::stride]] * rank, slice(None), *[np.s_[::dilation]] * rank)]


def as_dense(weight, groups):
    """Grouped `[*kernel, in / groups, out]` weights as block-diagonal ones."""
    *_, inputs, outputs = weight.shape
    own = np.arange(inputs * groups)[:, None] // inputs == np.arange(outputs) // (outputs // groups)
    return np.concatenate([weight] * groups, -2) * own


WINDOWS = list(
    itertools.product([1, 2, 3], [(1, 0, 1, 1), (2, 1, 1, 2), (3, 2, 2, 1), (2, 1, 2, 2)])
)


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
@pytest.mark.parametrize(("rank", "window"), WINDOWS)
def test_convolution(rank, window, layout):
    stride, padding, dilation, groups = window
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    y, x, w, bias = run(
        f"conv{rank}d",
        **image(rank),
        **options,
        batch=2,
        in_channels=4,
        out_channels=6,
        bias=True,
        layout=layout,
    )
    if layout == "channels_first":
        x, y, w = np.moveaxis(x, 1, -1), np.moveaxis(y, 1, -1), np.moveaxis(w, (1, 0), (-2, -1))
    patches = windows(x, 3, stride, padding, dilation)
    assert_close(y, np.tensordot(patches, np.moveaxis(as_dense(w, groups), -2, 0), rank + 1) + bias)


@pytest.mark.parametrize("kernel", [1, 3, 4])
@pytest.mark.parametrize(("rank", "window"), WINDOWS)
def test_transposed_convolution(rank, window, kernel):
    stride, padding, dilation, groups = window
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    y, x, w = run(
        f"conv_transpose{rank}d",
        **image(rank),
        **options,
        in_channels=4,
        out_channels=6,
        kernel=kernel,
        output_padding=stride - 1,
    )
    sizes = x.shape[1:-1]
    full = np.zeros((1, *(n * stride + dilation * (kernel - 1) for n in sizes), 6))
    for taps in np.ndindex(*w.shape[:-2]):
        places = [
            np.s_[t * dilation : t * dilation + n * stride : stride]
            for t, n in zip(taps, sizes, strict=True)
        ]
        full[(slice(None), *places)] += x @ as_dense(w[taps], groups)
    assert_close(y, full[(slice(None), *[np.s_[padding : -padding or None]] * rank)])


def test_depthwise_convolution():
    y, x, w = run("depthwise_conv2d", **image(2), channels=3, multiplier=2, padding="same")
    assert_close(y, np.tensordot(windows(x, 3, 1, 1), np.moveaxis(as_dense(w, 3), -2, 0), 3))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pooling(rank):
    options = {**image(rank), "channels": 3, "kernel": 3, "stride": 2, "padding": 1}
    taps = tuple(range(-rank, 0))
    y, x = run(f"max_pool{rank}d", **options)
    assert_close(y, windows(x, 3, 2, 1, fill=-np.inf).max(taps))
    for counts_padding, fill in ((True, 0), (False, np.nan)):
        y, x = run(f"avg_pool{rank}d", **options, count_include_pad=counts_padding)
        assert_close(y, np.nanmean(windows(x, 3, 2, 1, fill=fill), taps))


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def attention(q, k, v):
    return softmax(np.where(np.tri(5), q @ k.mT / math.sqrt(3), -np.inf)) @ v


MATRIX, HEADS = {"rows": 5, "cols": 7}, {"heads": 2, "tokens": 5, "head_dim": 3}
FORMULAS = [
    ("matmul", {"m": 3, "n": 4, "k": 5, "transpose_a": True}, lambda a, b: a.T @ b),
    ("batch_matmul", {"m": 3, "n": 4, "k": 5, "transpose_b": True}, lambda a, b: a @ b.mT),
    (
        "dense",
        {"batch": 2, "in_features": 5, "bias": True, "activation": "tanh"},
        lambda x, w, b: np.tanh(x @ w.T + b),
    ),
    ("attention", {**HEADS, "causal": True}, attention),
    ("attention_scores", HEADS, lambda q, k: np.einsum("bihd,bjhd->bhij", q, k)),
    ("softmax", {**MATRIX, "axis": 0}, lambda x: softmax(x, 0)),
    ("log_softmax", MATRIX, lambda x: np.log(softmax(x))),
    (
        "layer_norm",
        MATRIX,
        lambda x, w, b: (x - x.mean(1)[:, None]) / np.sqrt(x.var(1) + 1e-5)[:, None] * w + b,
    ),
    ("rms_norm", MATRIX, lambda x, w: x / np.sqrt((x * x).mean(1) + 1e-6)[:, None] * w),
    ("norm", MATRIX, np.linalg.norm),
    *[
        ("norm", {**MATRIX, "axis": 1, "p": p}, lambda x, p=p: np.linalg.norm(x, p, 1))
        for p in (1, 3, np.inf)
    ],
    *[
        (name, MATRIX, lambda x, name=name: getattr(x, name)(1))
        for name in ("sum", "mean", "prod", "max", "min")
    ],
    ("argmin", MATRIX, lambda x: (x.argmin(1), x.min(1))),
    ("argmax_exp", MATRIX, lambda x: (x.argmax(1), np.exp(x.max(1)))),
    ("relu", MATRIX, lambda x: x * (x > 0)),
    ("leaky_relu", MATRIX, lambda x: np.maximum(x, x / 100)),
    ("elu", MATRIX, lambda x: np.where(x > 0, x, np.expm1(x))),
    ("gelu", MATRIX, lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2),
    ("silu", MATRIX, lambda x: x / (1 + np.exp(-x))),
    ("hardswish", MATRIX, lambda x: x * np.clip(x + 3, 0, 6) / 6),
    ("sigmoid", MATRIX, lambda x: 1 / (1 + np.exp(-x))),
]


@pytest.mark.parametrize(("name", "params", "formula"), FORMULAS)
def test_formula(name, params, formula):
    result, *arrays = run(name, **params)
    assert_close(result, formula(*arrays))


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("matmull", {}, "operator 'matmull'; did you mean 'matmul'"),
        ("conv2d", {"strid": 2}, "parameter 'strid'; did you mean 'stride'"),
        ("matmul", {"m": "1e3"}, "parameter 'm' of matmul must be an integer"),
        ("matmul", {"m": -1}, "parameter 'm'"),
        ("conv2d", {"groups": 5}, "5 groups do not divide 64 channels"),
        ("conv2d", {"kernel": 99}, "conv2d"),
    ],
)
def test_a_bad_parameter_is_named(name, params, message):
    with pytest.raises(ms.WorkloadError, match=message):
        ms.Workload.from_op(name, **params)


def test_names_and_values_may_be_typed_loosely():
    loose = ms.Workload.from_op(" Batch-MatMul", M=" 8 ", transpose_b="Yes", dtype="Float16")
    assert (
        loose.key == ms.Workload.from_op("batch_matmul", m=8, transpose_b=True, dtype="float16").key
    )


def test_a_flag_may_be_anything_true_or_false():
    a, b = ms.placeholder((4, 3)), ms.placeholder((4, 5))
    assert ms.ops.matmul(a, b, transpose_a="yes", transpose_b=None).shape == (3, 5)
