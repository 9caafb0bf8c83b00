"""Attributes and their defaults. test_node_cases.py checks that none is left untried."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import metasched as ms
from networks import Builder
from support.single_nodes import DOUBLE, FLOAT16, UNUSUAL_NODES, Single

INFINITIES = [np.inf, -np.inf, np.nan, 1]
FLOAT32_MAX = float(np.finfo("float32").max)


def refusal(proto):
    with pytest.raises(ms.ModelError) as caught:
        ms.load_onnx(proto)
    return str(caught.value)


@pytest.mark.parametrize("node", UNUSUAL_NODES, ids=lambda x: f"{x.operator}-{x.opset}")
def test_an_unusual_attribute_is_heeded(node):
    if "Conv" in node.operator or node.operator == "Upsample":  # The reference lacks these options.
        judge = onnxruntime.InferenceSession(node.proto.SerializeToString())
    else:
        judge = ReferenceEvaluator(node.proto)
    np.testing.assert_allclose(node.run(), judge.run(None, node.feeds)[0], 1e-5, strict=True)


@pytest.mark.parametrize(
    ("opset", "dtype", "attributes", "expected"),
    [
        (9, "float32", {}, [FLOAT32_MAX, -FLOAT32_MAX, np.nan, 1]),
        (10, "float32", {"min": 0.0}, [FLOAT32_MAX, 0, np.nan, 1]),
        (9, "float64", {"max": 0.0}, [0, -FLOAT32_MAX, np.nan, 0]),
        (9, "float16", {}, INFINITIES),
        (11, "float32", {}, INFINITIES),
    ],
)
def test_clip_has_its_opsets_default_bounds(opset, dtype, attributes, expected):
    result = Single("Clip", opset, [np.array(INFINITIES, dtype)], attributes).run()
    np.testing.assert_array_equal(result, np.array(expected, dtype), strict=True)


@pytest.mark.parametrize(
    ("operator", "inputs"),
    [("HardSigmoid", 1), ("LeakyRelu", 1), ("Selu", 1), ("LayerNormalization", 2)],
)
def test_to_omit_an_attribute_is_to_state_its_default(operator, inputs):
    stated = onnx.defs.get_schema(operator, 17).attributes
    defaults = {x: onnx.helper.get_attribute_value(stated[x].default_value) for x in stated}
    nodes = [Single(operator, 17, [np.ones(4)] * inputs, given) for given in ({}, defaults)]
    omitted, explicit = ([x.key for x in ms.load_onnx(each.proto).workloads] for each in nodes)
    assert omitted == explicit


@pytest.mark.parametrize(
    ("opset", "x_type", "scale_type", "precision", "divided_as"),
    [
        (23, "float16", "float16", 0, "float16"),
        (23, ml_dtypes.bfloat16, ml_dtypes.bfloat16, 0, ml_dtypes.bfloat16),
        (23, "float32", "float16", 0, "float16"),
        (23, "float16", "float32", 0, "float32"),
        (23, "float16", "float16", onnx.TensorProto.FLOAT, "float32"),
        (25, "float32", "float32", FLOAT16, "float16"),
        (21, "float16", "float16", 0, "float32"),
    ],
)
def test_quantizing_divides_in_the_stated_precision(
    opset, x_type, scale_type, precision, divided_as
):
    x = np.random.default_rng(0).normal(0, 2, 4000).astype(x_type)
    scale, attributes = np.array(0.0371, scale_type), {"precision": precision} if precision else {}
    quotients = (x.astype(divided_as) / scale.astype(divided_as)).astype(float)
    expected = np.clip(np.rint(quotients) + 3, -128, 127).astype("int8")
    node = Single("QuantizeLinear", opset, [x], attributes, (scale, np.int8(3)))
    np.testing.assert_array_equal(node.run(), expected, strict=True)


def test_quantizing_integers_loses_no_digit():
    x = np.int32([2**25 + 2**24 - 1, 2**25 + 2**24 + 1])
    assert Single("QuantizeLinear", 21, [x, np.int32(2**25)]).run().tolist() == [1, 2]


@pytest.mark.parametrize("operator", ["Group", "Layer", "RMS"])
def test_a_norm_is_as_precise_as_its_stash_type(operator):
    x, ones = np.float32([[1e30, -1e30]]), np.ones(2, "float32")  # Their squares need float64.
    inputs, groups = ([0 * ones], {"num_groups": 1}) if operator == "Group" else ([], {})
    node = Single(
        f"{operator}Normalization", 23, [x, ones, *inputs], groups | {"stash_type": DOUBLE}
    )
    np.testing.assert_allclose(node.run(), [[1, -1]], 1e-6)


def test_a_split_counts_the_outputs_that_are_left_out():
    net = Builder(opset=18)
    first = net.Split(net.input("x", (6,)), outputs=3, num_outputs=3)[0]
    proto = net.model("split", first)
    proto.graph.node[0].output[2] = ""
    assert ms.load_onnx(proto).outputs[0][1].shape == (2,)


X = np.ones((1, 2, 4, 4), "float32")
SPARSE = onnx.helper.make_sparse_tensor(
    onnx.numpy_helper.from_array(np.float32([1]), "v"),
    onnx.numpy_helper.from_array(np.int64([0])),
    [2],
)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (
            Single("Attention", 23, [X] * 3, {"left_window_size": 1}),
            "attribute: left_window_size",
        ),
        (Single("GroupNormalization", 18, [X] * 3, {"stash_type": 1}), "no attribute stash_type"),
        (Single("Constant", 13, [], {"sparse_value": SPARSE}), "sparse_value is not supported"),
        (Single("Constant", 13, [], {"value_string": "a"}), "value_string is not supported"),
        (Single("Constant", 13, [], {"value_strings": ["a"]}), "value_strings is not supported"),
        (
            Single("Conv", 11, [X, X], {"auto_pad": "VALID", "pads": [1] * 4}),
            "contradicts its pads",
        ),
        (Single("CumSum", 14, [X], {"exclusive": 2}, (1,)), "none of 0, 1"),
        (Single("Mod", 13, [X, X], {"fmod": 2}), "none of 0, 1"),
        (Single("RMSNormalization", 23, [X, X], {"stash_type": 6}), "int32, which is no float"),
        (Single("Split", 18, [X], {"num_outputs": 2}), "num_outputs is 2, but it has 1"),
        (Single("QuantizeLinear", 21, [X, X], {"block_size": 2}), "do not suit"),
        (
            Single("QuantizeLinear", 21, [X], {"output_dtype": 3}, (np.float32(1), np.uint8(0))),
            "output_dtype is int8, but its zero point is uint8",
        ),
    ],
    ids=lambda each: getattr(each, "operator", ""),
)
def test_an_attribute_that_cannot_be_heeded_is_refused(node, cause):
    assert cause in refusal(node.proto)


def test_attributes_are_checked_inside_a_function_too():
    proto = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 17, "own": 1]>
        g (float[2, 2] x) => (float[2, 2] y) { y = own.Soft <along = 0> (x) }
        <domain: "own", opset_import: ["": 17]>
        Soft <along> (v) => (w) { w = Softmax <dim: int = @along> (v) }""")
    assert "attribute: dim" in refusal(proto)


@pytest.fixture
def later_softmax():
    """As a newer `onnx` might define it. Opset 12 has no version of its own."""
    schema = onnx.defs.OpSchema
    temperature = schema.Attribute("temperature", onnx.helper.make_attribute("temperature", 1.0))
    axis = schema.Attribute("axis", onnx.helper.make_attribute("axis", -1))
    ends = {x: [schema.FormalParameter(x, "tensor(float)")] for x in ("inputs", "outputs")}
    onnx.defs.register_schema(schema("Softmax", "", 12, attributes=[axis, temperature], **ends))
    yield
    onnx.defs.deregister_schema("Softmax", 12, "")


def test_an_attribute_from_a_newer_onnx_is_refused_unless_it_has_its_default(later_softmax):
    node = Single("Softmax", 12, [X[0, 0, 0]], {"temperature": 2.0})
    assert "its attribute temperature is not supported" in refusal(node.proto)
    assert node._replace(attributes={"temperature": 1.0}).run().tolist() == [0.25] * 4
