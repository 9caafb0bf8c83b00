"""`LSTM`, `GRU` and `RNN` against ONNX Runtime, whose rules the standard leaves partly open."""

import numpy as np
import pytest

import metasched as ms
from metasched.model.model import layers_of
from networks import Builder
from support.models import assert_agrees, in_onnx_runtime, inputs_for, interpreted, small_lstm

STEPS, BATCH, FEATURES, UNITS = 4, 3, 2, 5
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
BOTH = {"direction": "bidirectional"}


def recurrent(operator, given="", wanted=None, **attributes):
    """`given` names the optional inputs by their first letters: bias, lengths, h, c, peepholes."""
    net, rows = Builder(), GATES[operator] * UNITS
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    inputs = [net.input("x", (STEPS, BATCH, FEATURES))]
    inputs += [net.random(directions, rows, ins, scale=0.5) for ins in (FEATURES, UNITS)]
    optional = {
        "b": lambda: net.random(directions, 2 * rows, scale=0.5),
        "l": lambda: net.input("lengths", (BATCH,), "int32"),
        "h": lambda: net.input("h", (directions, BATCH, UNITS)),
        "c": lambda: net.input("c", (directions, BATCH, UNITS)),
        "p": lambda: net.random(directions, 3 * UNITS, scale=0.5),
    }
    letters = "blhcp" if operator == "LSTM" else "blh"
    inputs += [optional[each]() if each in given else "" for each in letters]
    count = 3 if operator == "LSTM" else 2
    results = getattr(net, operator)(*inputs, outputs=count, **{"hidden_size": UNITS} | attributes)
    return net.model("recurrent", *(results[n] for n in wanted or range(count)))


def feeds_of(model):
    feeds = inputs_for(model)
    return feeds | ({"lengths": np.int32([STEPS, 0, 2])} if "lengths" in feeds else {})


def assert_close(ours, theirs):
    for result, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(result.reshape(expected.shape), expected, 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("operator", "given", "attributes"),
    [
        ("LSTM", "blhcp", BOTH),
        ("LSTM", "lc", {"direction": "reverse"}),
        ("LSTM", "bcp", {"clip": 0.4}),
        ("LSTM", "hcp", {"input_forget": 1}),
        ("GRU", "blh", BOTH | {"linear_before_reset": 1}),
        ("GRU", "blh", BOTH | {"clip": 0.4}),
        ("RNN", "blh", BOTH | {"clip": 0.4}),
        ("RNN", "h", {"activations": ["Relu"]}),
        (
            "RNN",
            "b",
            {"activations": ["Affine"], "activation_alpha": [0.5], "activation_beta": [0.2]},
        ),
        (
            "LSTM",
            "b",
            BOTH
            | {
                "activations": ["HardSigmoid", "Softsign", "Elu", "Sigmoid", "Affine", "Softplus"],
                "activation_alpha": [0.3, 0.7, 0.5],
                "activation_beta": [0.4, 0.1],
            },
        ),
        (
            "GRU",
            "b",
            BOTH
            | {
                "activations": ["Sigmoid", "ScaledTanh", "HardSigmoid", "LeakyRelu"],
                "activation_alpha": [1.5],
                "activation_beta": [0.6],
            },
        ),
    ],
)
def test_inputs_and_attributes_mean_what_they_do_in_onnx_runtime(operator, given, attributes):
    proto = recurrent(operator, given, **attributes)
    feeds = feeds_of(model := ms.load_onnx(proto))
    assert_close(interpreted(model, feeds), in_onnx_runtime(proto, feeds))


def test_a_layer_stores_only_the_results_that_are_read():
    proto = recurrent("LSTM", "l", wanted=[2], **BOTH)
    model = ms.load_onnx(proto)
    assert [len(each.outputs) for each in layers_of(model)] == [1, 1]
    feeds = feeds_of(model)
    assert_close(ms.compile_model(model).run(feeds), in_onnx_runtime(proto, feeds))


def test_each_stacked_layer_is_one_product_and_one_recurrence_that_they_share():
    proto = small_lstm()
    model = ms.load_onnx(proto)
    assert sorted(model.workloads.values()) == [1, 1, 2]
    assert_agrees(proto, ms.compile_model(model))


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"hidden_size": 4}, "hidden_size is 4, but its weights have 5"),
        ({"activations": ["Tanh"]}, "1 activations, not 2"),
        ({"activations": ["Tanh", "Gelu"]}, "'Gelu' is not supported"),
        ({"direction": "both"}, "none of forward, reverse, bidirectional"),
        ({"clip": -1.0}, "must be positive"),
    ],
)
def test_an_attribute_that_makes_no_sense_is_named(attributes, cause):
    with pytest.raises(ms.ModelError, match=cause):
        ms.load_onnx(recurrent("GRU", **attributes))
