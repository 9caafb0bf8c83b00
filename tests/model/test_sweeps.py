"""Scans, scatters and top-k in models: their layers, their neighbours and their several results."""

import numpy as np
import pytest

import metasched as ms
from metasched.model.model import layers_of
from networks import Builder
from support.models import (
    assert_agrees,
    checked,
    in_onnx_runtime,
    inputs_for,
    interpreted,
    small_detector,
)
from support.single_nodes import Single


def interpreted_rightly(proto):
    feeds = inputs_for(model := ms.load_onnx(proto))
    for ours, theirs in zip(interpreted(model, feeds), in_onnx_runtime(proto, feeds), strict=True):
        np.testing.assert_allclose(ours.reshape(theirs.shape), theirs, 1e-5, 1e-5, strict=True)
    return model


def names(model):
    return [each.workload.name for each in layers_of(model)]


def test_a_scan_takes_the_pointwise_work_before_and_behind_it():
    net = Builder()
    x = net.Transpose(net.Exp(net.input("x", (3, 1, 20, 4))), perm=(2, 1, 3, 0))
    y = net.Transpose(net.Sqrt(net.CumSum(x, 0, exclusive=1, reverse=1)), perm=(3, 1, 0, 2))
    assert names(checked(net.model("sums", y))) == ["Exp_CumSum_Sqrt"]


def test_a_product_keeps_its_last_steps_from_a_scan():
    net = Builder()
    y = net.CumSum(net.Relu(net.linear(net.input("x", (3, 8)), 8, 6)), 1)
    assert names(interpreted_rightly(net.model("sums", y))) == ["MatMul_Add_Relu", "CumSum"]


def test_a_concatenation_keeps_its_own_loops():
    model = interpreted_rightly(small_detector())
    assert {"Concat_Sigmoid", "TopK"} <= set(names(model))


def test_a_result_that_needs_no_other_layout_is_not_copied():
    net = Builder()
    proto = net.model("top", *net.TopK(net.input("x", (3, 1, 20)), [4], outputs=2))
    (workload,) = ms.load_onnx(proto).workloads
    assert (len(workload.definitions), len(workload.outputs)) == (1, 2)


@pytest.mark.parametrize("values_first", [False, True])
def test_the_first_reader_of_two_results_stores_the_one_that_others_need(values_first):
    net = Builder()
    x = net.input("x", (3, 20))
    values, positions = net.TopK(x, [4], outputs=2)
    early = net.Softmax(values) if values_first else None
    chosen = net.GatherElements(x, net.Div(positions, 2), axis=1)
    y = net.Mul(net.MatMul(early or net.Softmax(values), net.random(4, 4)), chosen)
    first, *_ = layers_of(interpreted_rightly(net.model("experts", y)))
    assert first.workload.name == ("TopK_Softmax" if values_first else "TopK_Div")
    assert len(first.outputs) == 2


def test_constant_operands_are_folded():
    net = Builder()
    values, positions = net.TopK(net.CumSum(net.random(9), 0), [4], outputs=2)
    table = net.ScatterElements(net.random(9), positions, values, reduction="add")
    model = interpreted_rightly(net.model("folded", net.Add(net.input("x", (9,)), table)))
    assert names(model) == ["Add"]


@pytest.mark.large
def test_a_detectors_head_runs_and_exports(tmp_path):
    proto = small_detector()
    compiled = ms.compile_model(ms.load_onnx(proto))
    assert_agrees(proto, compiled)
    compiled.export(tmp_path / "detector.so")
    assert_agrees(proto, ms.load(tmp_path / "detector.so"))


def message_passing():
    net = Builder(18)
    x, edges = net.input("x", (5, 6)), net.input("edges", (2, 9), "int64")
    sources, targets = (net.Gather(edges, n) for n in (0, 1))
    messages = net.Mul(net.Gather(x, sources), net.input("weights", (9, 1)))
    spread = net.Expand(net.Unsqueeze(net.Sub(targets, 2), [1]), [9, 6])
    sums = net.ScatterElements(np.zeros((5, 6)), spread, messages, reduction="add")
    return net.model("messages", net.Relu(sums))


def test_a_scatter_takes_its_gather_but_leaves_its_indices_to_an_earlier_layer():
    model = checked(message_passing())
    assert names(model) == ["Sub", "Gather_Mul_ScatterElements_Relu"]


@pytest.mark.parametrize("index", [5, -6])
def test_an_index_beyond_either_end_names_the_layer(index):
    node = Single("ScatterND", 18, [np.ones(5), np.int64([[0], [index]]), np.ones(2)])
    with pytest.raises(ms.BoundsError, match="in layer 'ScatterND"):
        node.run()


def test_tuning_draws_each_coordinate_from_its_own_axis():
    node = Single("ScatterND", 18, [np.ones((2, 50)), np.zeros((9, 2), "int64"), np.ones(9)])
    (workload,) = ms.load_onnx(node.proto).workloads
    assert sorted(x.values[1].value for x in workload.inputs if x.values) == [2, 50]


@pytest.mark.parametrize(
    ("dtype", "reduction", "expected"),
    [
        ("int8", "none", [100, 3, 0]),
        ("int8", "add", [100, -52, 0]),
        ("int8", "mean", [100, 68, 0]),
        ("uint8", "mul", [100, 92, 0]),
        ("bool", "add", [1, 1, 0]),
        ("bool", "mul", [1, 1, 0]),
    ],
)
def test_duplicates_combine_in_the_tensors_type(dtype, reduction, expected):
    x, updates = (np.array(each).astype(dtype) for each in ([100, 100, 0], [101, 3]))
    node = Single("ScatterElements", 29, [x, np.int32([1, -2]), updates], {"reduction": reduction})
    (result,) = interpreted(ms.load_onnx(node.proto), node.feeds)
    np.testing.assert_array_equal(result, np.array(expected, dtype), strict=True)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (Single("ScatterND", 18, [np.ones(5), np.int64([[0]]), np.ones(2)]), "do not suit"),
        (Single("ScatterElements", 18, [np.ones(5)], {}, ([7], [1.0])), "leaves an axis of 5"),
        (Single("TensorScatter", 24, [np.ones((2, 3))] * 2), "that of the batch"),
        (Single("TopK", 11, [np.ones(5)], {}, ([6],)), "6 elements from an axis of 5"),
    ],
    ids=lambda each: getattr(each, "operator", ""),
)
def test_operands_that_do_not_fit_are_refused(node, cause):
    with pytest.raises(ms.ModelError, match=cause):
        ms.load_onnx(node.proto)
