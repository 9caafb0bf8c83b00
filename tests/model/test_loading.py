from pathlib import Path

import onnx
import pytest

import metasched as ms
from metasched.model.from_onnx.operators import SUPPORTED
from networks import Builder
from support.models import perceptron


def refusal(source, shapes=None, kind=ms.ModelError):
    with pytest.raises(kind) as caught:
        ms.load_onnx(source, shapes)
    return str(caught.value)


def test_one_message_lists_all_that_stands_in_the_way():
    net = Builder()
    x, y = net.input("x", ("batch", 4)), net.input("y", (4,))
    shape, wide = net.input("shape", (2,), "int64"), net.input("wide", (4,), "complex64")
    net.Cosh(y)  # No output needs it.
    outputs = net.Acos(net.Det(net.Acos(x))), net.Reshape(y, shape), net.Add(y, [1.0, 2.0]), wide
    model = net.model("bad", *outputs)
    model.graph.input.append(
        onnx.helper.make_tensor_value_info("any", onnx.TensorProto.FLOAT, None)
    )
    message = refusal(model)
    assert "unsupported operators: Acos (2 nodes), Det\n" in message
    assert "input 'any': its shape is unknown; fix it in shapes=" in message
    assert "input 'wide': the data type complex64 is not supported" in message
    assert "Reshape 'Reshape_4': input 1 must be constant" in message
    assert "Add 'Add_5'" in message


def test_malformed_nodes_are_listed():
    net = Builder()
    x, ids = net.input("x", (1, 2, 4)), net.input("ids", (2,), "int64")
    nodes = [net.Add(x), net.Relu(x, slope=1), net.Einsum(x), net.GatherElements(x, ids)]
    nodes.append(net.MaxPool(x, kernel_shape=[2], auto_pad=1))
    message = refusal(net.model("bad", *nodes))
    assert all(f"'{name.removesuffix('.0')}': " in message for name in nodes)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda net, x: net.MaxPool(x, kernel_shape=[2, 2], auto_pad="same"), "none of NOTSET"),
        (lambda net, x: net.Resize(x, "", [1.0, 1, 2, 2], mode="Nearest"), "none of nearest"),
        (lambda net, x: net.DepthToSpace(x, blocksize=2, mode="dcr"), "none of DCR, CRD"),
        (lambda net, x: net.Gelu(x, approximate="Tanh"), "none of none, tanh"),
        (lambda net, x: net.LpNormalization(x, p=3), "none of 2, 1"),
        (lambda net, x: net.Resize(x, "", [1.0, 1, -1, 2]), "must not be negative"),
        (lambda net, x: net.Pad(x, [0, -5], "", [1]), "take away more"),
        (lambda net, x: net.Flatten(x, axis=5), "no axis 5"),
        (lambda net, x: net.Unsqueeze(x, [0, -6]), "name one twice"),
        (lambda net, x: net.Einsum(x, equation="abcd->bb"), "an axis twice"),
        (lambda net, x: net.GatherND(x, [[0] * 5]), "do not suit"),
        (lambda net, x: net.QuantizeLinear(x, [1.0, 2.0], axis=0), "do not suit"),
        (lambda net, x: net.Add(x, [1]), "mix float32 and int64"),
        (lambda net, x: net.Concat(x, x, net.Cast(x, to=10), axis=0), "mix float32 and float16"),
        (lambda net, x: net.Conv(x, x, kernel_shape=[1, 1]), "weights is [2, 2]"),
        (lambda net, x: net.ConvTranspose(x, x, kernel_shape=[1, 1]), "weights is [2, 2]"),
        (lambda net, x: net.OneHot(x, 2**50, [0.0, 1.0]), "does not fit into memory"),
    ],
)
def test_a_senseless_node_is_not_given_some_meaning(make, cause):
    net = Builder(opset=20)
    assert cause in refusal(net.model("bad", make(net, net.input("x", (1, 4, 2, 2)))))


@pytest.mark.parametrize("operator", ["Gelu", "Attention"])
def test_an_operator_newer_than_the_opset_is_named(operator):
    net = Builder(opset=17)
    message = refusal(net.model("bad", getattr(net, operator)(net.input("x", (1, 2, 4, 4)))))
    assert "opset 17 has no such operator" in message


def test_the_standard_may_be_called_by_its_name():
    proto = perceptron()
    for each in (*proto.graph.node, *proto.opset_import):
        each.domain = "ai.onnx"
    named, plain = (ms.load_onnx(each, {"batch": 2}) for each in (proto, perceptron()))
    assert [each.key for each in named.workloads] == [each.key for each in plain.workloads]
    assert proto.graph.node[0].domain == "ai.onnx"


def test_a_layer_norms_statistics_have_the_stashed_type():
    net = Builder()
    x, weight = net.input("x", (3, 4), "float64"), net.input("weight", (4,), "float64")
    model = ms.load_onnx(net.model("norm", *net.LayerNormalization(x, weight, outputs=3)))
    assert [each.dtype for _, each in model.outputs] == ["float64", "float32", "float32"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"hello, world\n", "is not an ONNX model"),
        (b"PK\3\4 and so on", "a zip archive"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (perceptron().SerializeToString()[:-900], "truncated"),
        (perceptron().SerializeToString()[:-6], "truncated"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_whole_model_is_named(content, cause, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(content)
    assert cause in refusal(path)
    assert "No such file" in refusal(tmp_path / "absent.onnx")


def test_a_named_dimension_that_one_input_fixes_serves_the_others():
    net = Builder()
    proto = net.model("sum", net.Add(net.input("a", ("n", "m")), net.input("b", ("m",))))
    assert ms.load_onnx(proto, {"a": (2, 5)}).inputs["b"].shape == (5,)
    assert ms.load_onnx(proto, {"n": 2, "m": 3}).outputs[0][1].shape == (2, 3)
    for shapes in ({"a": (2, 5), "m": 1}, {"m": 1, "a": (2, 5)}):
        assert ms.load_onnx(proto, shapes).inputs["b"].shape == (1,)


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ({"X": (3, 24)}, "did you mean 'x'"),
        ({"x": (3, 25)}, "cannot be [3, 25]"),
        ({"x": (3,)}, "cannot be [3]"),
        ({"x": (-1, 24)}, "whole numbers"),
        ({"x": "3x24"}, "whole numbers"),
        ([3, 24], "shapes must be like"),
    ],
)
def test_a_wrong_shape_is_named(shapes, cause):
    assert cause in refusal(perceptron(), shapes, ms.ArgumentError)


def test_an_old_opset_and_endless_functions_are_refused():
    net = Builder(opset=7)
    assert "has opset 7" in refusal(net.model("old", net.Relu(net.input("x", (2,)))))
    endless = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 17, "own": 1]>
        g (float[2] x) => (float[2] y) { y = own.Again (x) }
        <domain: "own", opset_import: ["own": 1]>
        Again (v) => (w) { w = own.Again (v) }""")
    assert "nested 32 deep" in refusal(endless)


def test_the_manual_lists_the_operators():
    page = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
    listed = page[page.index("Abs,") :].partition(".")[0].replace(",", " ").split()
    assert listed == sorted(SUPPORTED)
