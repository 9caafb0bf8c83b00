"""Records are found by these keys. No change to a formula or to fusion may move one."""

import numpy as np
import pytest

import metasched as ms
from support.single_nodes import Single

N = ms.dim("n")
FIRST = {"layout": "channels_first"}
STRIDED = {"stride": 2, "padding": 1}
WORKLOADS = [
    ("825090", "matmul", {"m": N, "transpose_a": True}),
    ("81241f", "batch_matmul", {"transpose_b": True, "dtype": "int8"}),
    ("82665b", "dense", {"bias": True, "dtype": "float16"}),
    ("610c0a", "attention", {"causal": True}),
    ("8cf392", "attention_scores", {}),
    ("224968", "conv1d", {"padding": "same", "stride": 2, "kernel": 4, "dtype": "uint8"}),
    ("f340e9", "conv2d", {"height": N, "groups": 4, "dilation": 2, **STRIDED, **FIRST}),
    ("a1d4ec", "depthwise_conv2d", {"multiplier": 2, "bias": True, "dtype": "bfloat16"}),
    ("77768c", "conv_transpose1d", {"stride": 3, "dilation": 2, "output_padding": 1}),
    ("61285c", "conv_transpose2d", {"groups": 2, "dilation": 2, **STRIDED, **FIRST}),
    ("90649a", "max_pool2d", {"kernel": 3, "dilation": 2, **STRIDED}),
    ("2eae91", "avg_pool1d", {"dtype": "float16", **STRIDED}),
    ("9f7df8", "avg_pool2d", {"width": N, "count_include_pad": False, **STRIDED, **FIRST}),
    ("2f9cb7", "softmax", {"axis": 0, "dtype": "float16"}),
    ("38e04e", "log_softmax", {"cols": N}),
    ("4782dd", "layer_norm", {"dtype": "bfloat16"}),
    ("6e79a7", "rms_norm", {"cols": N}),
    ("d3ce6e", "mean", {"dtype": "int8"}),
    ("2736bb", "norm", {}),
    ("2ec8a9", "norm", {"p": 3}),
    ("09cf68", "leaky_relu", {}),
    ("b357cc", "elu", {}),
    ("caed0f", "gelu", {}),
    ("9ec284", "silu", {}),
    ("5fe7c6", "hardswish", {}),
]


@pytest.mark.parametrize(("key", "name", "parameters"), WORKLOADS)
def test_an_operator_keeps_its_key(key, name, parameters):
    assert ms.Workload.from_op(name, **parameters).key[:6] == key


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


IMAGE, HALF, ROW = ones(2, 4, 7, 6), ones(3, 6, dtype="float16"), ones(6, dtype="float16")
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 0, 1]}
LAYERS = [
    ("196749", Single("Conv", 11, [IMAGE], {"group": 2, **WINDOW}, (ones(6, 2, 3, 2), ones(6)))),
    ("2cf29f", Single("Conv", 11, [IMAGE, ones(5, 4, 2, 2)], {"auto_pad": "SAME_LOWER"})),
    ("8f2f5d", Single("ConvInteger", 10, [IMAGE.astype("uint8"), ones(5, 4, 2, 2, dtype="int8")])),
    ("0a81f2", Single("ConvTranspose", 11, [IMAGE], {"group": 2, **WINDOW}, (ones(4, 3, 3, 2),))),
    ("d6357d", Single("MaxPool", 12, [IMAGE], {"ceil_mode": 1, **WINDOW})),
    ("b3d679", Single("AveragePool", 19, [IMAGE], {"dilations": [2, 1], **WINDOW})),
    ("db3a2a", Single("AveragePool", 19, [IMAGE], {"count_include_pad": 1, **WINDOW})),
    ("213fa7", Single("Pad", 9, [IMAGE], {"pads": [0, 0, 1, -1, 0, 0, 0, 2]})),
    ("29542b", Single("Pad", 9, [HALF], {"pads": [0, 2, 1, 0], "mode": "reflect"})),
    ("7bc7dc", Single("Softmax", 11, [IMAGE])),
    ("aac865", Single("LogSoftmax", 13, [HALF])),
    ("dcfbcd", Single("LayerNormalization", 17, [HALF], weights=(ROW, ROW))),
    ("52368d", Single("RMSNormalization", 23, [HALF], weights=(ROW,))),
    ("02fce2", Single("InstanceNormalization", 17, [IMAGE], weights=(ones(4), ones(4)))),
    ("7073e6", Single("BatchNormalization", 15, [IMAGE], weights=(ones(4),) * 4)),
    ("5a8262", Single("LpNormalization", 17, [HALF])),
    ("0464b8", Single("ReduceL2", 13, [IMAGE], {"axes": [1, 3]})),
    ("992754", Single("ReduceLogSumExp", 13, [HALF], {"axes": [1]})),
    ("b9c771", Single("ReduceMean", 13, [IMAGE.astype("int32")])),
    ("7ce28c", Single("LeakyRelu", 16, [IMAGE])),
    ("8501c1", Single("Selu", 16, [IMAGE])),
    ("9be660", Single("HardSwish", 16, [IMAGE])),
    ("25a671", Single("Swish", 24, [IMAGE])),
    ("96a4b8", Single("Mish", 18, [IMAGE])),
    ("eafc6f", Single("Concat", 13, [HALF] * 3, {"axis": 1})),
    ("e21ab9", Single("Gather", 13, [IMAGE, ones(3, dtype="int32")], {"axis": 1})),
    ("c0a9c9", Single("Resize", 13, [HALF], {"mode": "cubic"}, (ones(0), np.float32([1, 2])))),
]


@pytest.mark.parametrize(("key", "node"), LAYERS, ids=lambda each: getattr(each, "operator", each))
def test_a_layer_keeps_its_key(key, node):
    """One that allows Winograd finds the records under this key too."""
    workloads = ms.load_onnx(node.proto).workloads
    assert [each.key[:6] for each in workloads] == [key]
