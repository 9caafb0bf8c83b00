"""The operators that ONNX Runtime's optimizers write, with ONNX Runtime as their judge."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import pytest

import metasched as ms
from metasched.model.from_onnx.operators import BESIDE_THE_STANDARD, CONTRIBUTED
from networks import Builder
from support.models import (
    TOKENS,
    in_onnx_runtime,
    inputs_for,
    interpreted,
    small_decoder,
    small_resnet,
)

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.normal(size=shape).astype("float32")


def whole(*values):
    return np.array(values, "int32")


class Fixed:
    """An input that is a weight."""

    def __init__(self, array):
        self.array = array


def single(operator, inputs, outputs=1, **attributes):
    """A model of one node, and its feeds. None is an input that is left out."""
    net, feeds, names = Builder(14), {}, []
    for n, each in enumerate(inputs):
        if isinstance(each, np.ndarray):
            feeds[net.input(f"x{n}", each.shape, each.dtype)] = each
            names.append(f"x{n}")
        else:
            names.append(each.array if each else "")
    domain = "" if operator in BESIDE_THE_STANDARD else "com.microsoft"
    made = getattr(net, operator)(*names, outputs=outputs, domain=domain, **attributes)
    proto = net.model("single", *([made] if outputs == 1 else made))
    if operator == "MultiHeadAttention":  # ONNX Runtime cannot infer the type of its scores.
        proto.graph.output[-1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return proto, feeds


def ours(proto, feeds):
    """By the reference. Outputs that are constant come only from a compiled model."""
    model = ms.load_onnx(proto)
    results = interpreted(model, feeds)
    return results if all(x.size for x in results) else ms.compile_model(model).run(feeds)


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        tolerance = 2e-5 if wanted.dtype.itemsize > 2 else 4e-3
        result = result.reshape(wanted.shape)
        np.testing.assert_allclose(result, wanted, tolerance, tolerance, False, strict=True)


class Node(NamedTuple):
    operator: str
    inputs: tuple
    attributes: dict


def node(operator, *inputs, **attributes):
    return Node(operator, inputs, attributes)


def model_of(case):
    return single(case.operator, case.inputs, **case.attributes)


X, ROW, OTHER_ROW = floats(2, 5, 8), floats(8), floats(8)
IMAGE, FILTERS = floats(1, 4, 6, 6), floats(6, 2, 3, 3)
WINDOW = {"group": 2, "pads": [1, 1, 1, 1], "strides": [2, 2]}
WORDS, SEGMENTS = (RNG.integers(0, size, (2, 5), "int32") for size in (7, 2))
TABLES = floats(7, 8), floats(6, 8)
PROJECTION = X, floats(8, 24), floats(24)
FLAGS = whole([0, 1, 1, 1, 1], [1, 1, 0, 1, 0])
KEYS, VALUES, PAST = floats(2, 3, 8), floats(2, 3, 12), floats(2, 2, 2, 3, 4)
ANGLES = floats(12, 2), floats(12, 2)
POSITIONS = RNG.integers(0, 12, (2, 5))

NODES = [
    node("BiasGelu", X, ROW),
    node("FastGelu", X),
    node("FastGelu", X, ROW),
    node("Gelu", X),
    node("QuickGelu", X),
    node("QuickGelu", X, alpha=1.0),
    node("FusedMatMul", X, floats(3, 8), transB=1, alpha=0.3),
    node("FusedMatMul", X, floats(8), transB=1),
    node(
        "FusedMatMul",
        floats(4, 2, 3, 5),
        floats(6, 2, 3, 4),
        transA=1,
        transB=1,
        transBatchA=1,
        transBatchB=1,
    ),
    node("FusedGemm", X[0], X[1], floats(5), transB=1, alpha=0.5, beta=2.0, activation="Relu"),
    node(
        "FusedGemm",
        X[0],
        X[1],
        transA=1,
        activation="Selu",
        activation_alpha=1.5,
        activation_gamma=0.7,
    ),
    node("FusedConv", IMAGE, FILTERS, **WINDOW, activation="Clip", activation_params=[-1.0, 2.0]),
    node("FusedConv", IMAGE, FILTERS, floats(6), floats(1, 6, 3, 3), **WINDOW, activation="Tanh"),
    node(
        "FusedConv", IMAGE, FILTERS, group=2, activation="HardSigmoid", activation_params=[0.3, 0.4]
    ),
    node("LayerNormalization", X, floats(5, 8), floats(5, 8), axis=1, epsilon=0.1, outputs=3),
    node("LayerNormalization", X.astype("float16"), ROW),
    node("SimplifiedLayerNormalization", X, ROW, epsilon=0.1, outputs=2),
    node("SkipLayerNormalization", X, floats(5, 8), ROW),
    node("SkipLayerNormalization", X, floats(2, 5, 8), ROW, OTHER_ROW, floats(8), outputs=4),
    node("SkipSimplifiedLayerNormalization", X, floats(1, 5, 8), ROW, OTHER_ROW, outputs=4),
    node("SkipSimplifiedLayerNormalization", X[0], X[1], ROW, epsilon=0.1),
    node("EmbedLayerNormalization", WORDS, None, *TABLES, None, ROW, OTHER_ROW, outputs=2),
    node(
        "EmbedLayerNormalization",
        WORDS,
        SEGMENTS,
        *TABLES,
        floats(2, 8),
        ROW,
        OTHER_ROW,
        FLAGS,
        whole([5, 0, 2, 2, 1]),
        outputs=3,
    ),
    node("RotaryEmbedding", X, POSITIONS, *ANGLES),
    node("RotaryEmbedding", X, np.array([3]), *ANGLES, interleaved=1),
    node(
        "RotaryEmbedding",
        floats(2, 3, 5, 6),
        POSITIONS,
        *ANGLES,
        num_heads=3,
        rotary_embedding_dim=4,
    ),
    node(
        "RotaryEmbedding", X, POSITIONS, *ANGLES, num_heads=1, rotary_embedding_dim=4, interleaved=1
    ),
    node("Attention", *PROJECTION, num_heads=2, unidirectional=1, outputs=2),
    node("Attention", *PROJECTION, whole(3, 5), num_heads=2, qkv_hidden_sizes=[6, 6, 12]),
    node("Attention", *PROJECTION, whole(3, 5, 1, 2), num_heads=2, mask_filter_value=-2.0),
    node("Attention", *PROJECTION, whole([0], [1]), num_heads=2, scale=0.1),
    node("Attention", *PROJECTION, FLAGS, None, floats(1, 2, 5, 5), num_heads=2),
    node("Attention", *PROJECTION, FLAGS, num_heads=2, unidirectional=1, mask_filter_value=-9.0),
    node(
        "Attention",
        *PROJECTION,
        RNG.integers(0, 2, (2, 5, 8), "int32"),
        PAST,
        num_heads=2,
        unidirectional=1,
        mask_filter_value=-3.0,
        outputs=2,
    ),
    node("MultiHeadAttention", X, KEYS, VALUES, floats(28), whole(2, 3), num_heads=2),
    node("MultiHeadAttention", X, KEYS, VALUES, None, whole(2, 3, 0, 5, 10, 0, 2, 5), num_heads=2),
    node("MultiHeadAttention", X, *PAST, floats(24), FLAGS[:, :3], num_heads=2, scale=0.3),
    node(
        "MultiHeadAttention",
        X,
        KEYS,
        VALUES,
        None,
        None,
        floats(2, 1, 5, 3),
        num_heads=2,
        outputs=4,
    ),
    node(
        "MultiHeadAttention",
        X,
        -X,
        X * X,
        None,
        None,
        None,
        *PAST,
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    node("MultiHeadAttention", X[:, :1], KEYS, VALUES, num_heads=2, unidirectional=1),
]


def decoding(tokens, past, lengths, *more, total=Fixed, packed=False, **attributes):
    """Four heads in two groups. The cache has room for `past`, and ends up with `lengths`."""
    batch = len(lengths)
    new = [floats(batch, tokens, 16 * heads) for heads in (4, 2, 2)]
    new = [np.concatenate(new, 2), None, None] if packed else new
    cache = [None, None] if past is None else floats(2, batch, 2, past, 16)
    inputs = *new, *cache, whole(*lengths) - 1, total(np.int32(max(lengths))), *more
    return node(
        "GroupQueryAttention", *inputs, num_heads=4, kv_num_heads=2, outputs=3, **attributes
    )


ROTARY = floats(12, 8), floats(12, 8)
NO_ROTARY = None, None, None
NODES += [
    decoding(5, None, [5, 5], softcap=1.5, scale=0.4),
    decoding(5, 0, [3, 5], *ROTARY, do_rotary=1),
    decoding(5, 9, [5, 2], local_window_size=2, packed=True),
    decoding(5, 9, [5, 4], *ROTARY, do_rotary=1, total=np.array),
    decoding(1, 6, [7, 4], *ROTARY, do_rotary=1, rotary_interleaved=1, packed=True),
    decoding(1, 9, [3, 7], local_window_size=4, total=np.array),
    decoding(3, 4, [7], *ROTARY, np.array([[2, 9, 4]]), do_rotary=1),
    decoding(3, None, [3, 3], *ROTARY, np.array([[2, 9, 4], [1, 0, 3]]), do_rotary=1),
    decoding(3, 9, [7], *NO_ROTARY, floats(1, 4, 3, 7), softcap=2.0, total=np.array),
    decoding(3, 4, [7], *NO_ROTARY, None, floats(4), local_window_size=3),
    decoding(3, 9, [7], smooth_softmax=1),
    decoding(3, 4, [7], causal=0),
]


@pytest.mark.parametrize("case", NODES, ids=lambda case: case.operator)
def test_a_node_agrees_with_onnx_runtime(case):
    proto, feeds = model_of(case)
    assert_same(ours(proto, feeds), in_onnx_runtime(proto, feeds))


def test_packed_heads_give_what_separate_ones_do():
    """ONNX Runtime takes these only on a GPU."""
    parts, bias = floats(3, 2, 5, 8), floats(24)
    packed = np.stack(parts.reshape(3, 2, 5, 2, 4), 3)
    expected = in_onnx_runtime(*single("MultiHeadAttention", [*parts, bias], num_heads=2))
    for inputs in ([packed, None, None, bias], [parts[0], packed[:, :, :, 1:].copy(), None, bias]):
        assert_same(ours(*single("MultiHeadAttention", inputs, num_heads=2)), expected)


def test_what_a_cache_holds_beyond_its_length_has_no_effect():
    proto, feeds = model_of(decoding(1, 9, [4], total=np.array))
    expected = in_onnx_runtime(proto, feeds)
    feeds["x3"][:, :, 3:] = feeds["x4"][:, :, 3:] = np.nan
    assert_same(ours(proto, feeds), expected)


@pytest.mark.parametrize("length", [0, 10])
def test_a_length_that_the_cache_cannot_hold_raises(length):
    with pytest.raises(ms.BoundsError):
        ours(*model_of(decoding(1, 9, [length], total=np.array)))


def test_a_cache_grows_to_the_size_that_the_file_states():
    proto, feeds = model_of(decoding(1, 6, [7], total=np.array))
    stated = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, ["batch", 2, 7, 16])
    proto.graph.output[1].type.CopyFrom(stated)
    assert_same(ours(proto, feeds), in_onnx_runtime(proto, feeds))


LONG = floats(1, 2048, 32)


@pytest.mark.large
@pytest.mark.parametrize(
    "case",
    [
        node(
            "MultiHeadAttention",
            LONG,
            -LONG,
            LONG,
            None,
            whole(2000),
            num_heads=2,
            unidirectional=1,
        ),
        decoding(2048, None, [2048], local_window_size=300, softcap=30.0),
    ],
)
def test_long_causal_attention_streams_and_skips(case):
    proto, feeds = model_of(case)
    compiled = ms.compile_model(ms.load_onnx(proto))
    steps = {x.primitive for each in compiled.kernels.values() for x in each.schedule.trace.steps}
    assert {"stream", "skip_masked"} <= steps
    assert_same(compiled.run(feeds), in_onnx_runtime(proto, feeds))


@pytest.mark.parametrize(
    ("network", "shapes", "fused"),
    [(small_resnet, None, "FusedConv"), (small_decoder, TOKENS, "FusedMatMul")],
)
def test_a_file_that_onnx_runtime_has_optimized_is_taken(network, shapes, fused, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    session = onnxruntime.InferenceSession(network().SerializeToString(), options)
    proto = onnx.load(options.optimized_model_filepath)
    assert fused in {each.op_type for each in proto.graph.node}
    model = ms.load_onnx(proto, shapes)
    feeds = inputs_for(model)
    assert_same(interpreted(model, feeds), session.run(None, feeds))


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (node("Attention", *PROJECTION, num_heads=2, do_rotary=1), "do_rotary is 1"),
        (node("Attention", *PROJECTION, num_heads=3), "with 3 heads"),
        (node("Attention", *PROJECTION, FLAGS[:, None, None], num_heads=2), "a mask of the shape"),
        (node("BiasGelu", X, floats(5, 8)), "a bias of"),
        (node("FusedGemm", X[0], X[0].T, activation="ScaledTanh"), "activation is 'ScaledTanh'"),
        (node("FusedConv", IMAGE, FILTERS, group=2, activation="Clip"), "takes min and max"),
        (node("MultiHeadAttention", X, KEYS, KEYS, num_heads=2, unidirectional=1), "as many new"),
        (node("RotaryEmbedding", X, POSITIONS, *ANGLES, scale=2.0), "scale is 2.0"),
        (node("EmbedLayerNormalization", WORDS, None, X[0], X[0, :4], None, ROW, ROW), "only 4"),
        (decoding(1, 6, [7], sliding_window_cache=1), "sliding_window_cache is 1"),
        (decoding(1, 6, [7], kv_cache_bit_width=4), "attribute kv_cache_bit_width"),
        (decoding(1, 6, [7], *[None] * 9, whole(1)), "input 16 is not supported"),
    ],
)
def test_what_is_not_implemented_is_refused(case, reason):
    with pytest.raises(ms.ModelError, match=reason):
        ms.load_onnx(model_of(case)[0])


def test_the_manual_lists_them_and_each_is_tested():
    page = (Path(__file__).parents[2] / "docs" / "optimized-models.md").read_text()
    known = CONTRIBUTED | BESIDE_THE_STANDARD
    names = {name for name, x in known.items() if "quantiz" not in x.converter.__module__}
    assert names == {each.operator for each in NODES}
    assert all(f"`{name}`" in page for name in names)
