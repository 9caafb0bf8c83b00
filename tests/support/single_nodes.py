"""Models of one ONNX node, and nodes whose attributes the `onnx` package's own cases never set."""

from typing import NamedTuple

import numpy as np
import onnx

import metasched as ms
from networks import Builder

FLOAT16, DOUBLE = onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE


class Single(NamedTuple):
    """`inputs` come when the model runs. `weights` follow them, as constants."""

    operator: str
    opset: int
    inputs: list
    attributes: dict = {}  # noqa: RUF012
    weights: tuple = ()

    @property
    def feeds(self):
        return {f"x{n}": np.asarray(each) for n, each in enumerate(self.inputs)}

    @property
    def proto(self):
        net = Builder(self.opset)
        names = [net.input(name, x.shape, x.dtype) for name, x in self.feeds.items()]
        tensors = [onnx.numpy_helper.from_array(np.asarray(each)) for each in self.weights]
        names += [net.Constant(value=each) for each in tensors]
        count = 2 if self.operator == "TopK" else len(self.attributes.get("split", [0]))
        made = getattr(net, self.operator)(*names, outputs=count, **self.attributes)
        return net.model("single", made if count == 1 else made[-1])

    def run(self):
        return ms.compile_model(ms.load_onnx(self.proto), database=":memory:").run(self.feeds)[0]


def _random(*shape, dtype="float32"):
    return np.random.default_rng(0).uniform(1, 9, shape).astype(dtype)


_X, _IMAGE, _BYTES = _random(2, 1, 3), _random(1, 4, 7, 7), _random(1, 4, 7, 7, dtype="uint8")
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()  # noqa: SIM905
_WINDOW = {"dilations": [2, 2], "group": 2}
_STRIDED = {"auto_pad": "SAME_LOWER", "group": 2, "kernel_shape": [2, 2], "strides": [2, 2]}
_SCALES = _random(2)
_CODED = [_BYTES, np.float32(0.3), np.uint8(4)]
_CODED_FILTERS = [_random(6, 2, 2, 2, dtype="uint8"), np.float32(0.11), np.uint8(3)]

UNUSUAL_NODES = [
    Single("Clip", 9, [_X], {"min": 2.0, "max": 5.0}),
    Single("Constant", 13, [], {"value_float": 0.1}),
    Single("Constant", 13, [], {"value_floats": [0.1, 2.0]}),
    Single("Constant", 13, [], {"value_int": 2**40}),
    Single("Constant", 13, [], {"value_ints": [1, 2]}),
    Single("Conv", 11, [_IMAGE, _random(6, 2, 2, 2)], _WINDOW),
    Single("ConvInteger", 10, [_BYTES, _random(6, 2, 2, 2, dtype="uint8")], _WINDOW),
    Single("ConvInteger", 10, [_BYTES, _random(6, 2, 2, 2, dtype="uint8")], _STRIDED),
    Single("DequantizeLinear", 23, [_X.astype("int8"), _SCALES], {"axis": 0}),
    Single("DequantizeLinear", 23, [_X.astype("int8"), _SCALES[0]], {"output_dtype": FLOAT16}),
    Single("Pad", 9, [_X], {"pads": [0, 1, 0, 0, 0, 2], "value": 7.0}),
    Single("QLinearConv", 10, [*_CODED, *_CODED_FILTERS, *_CODED[1:]], _WINDOW | {"pads": [1] * 4}),
    Single("QLinearConv", 10, [*_CODED, *_CODED_FILTERS, *_CODED[1:]], _STRIDED),
    Single("QuantizeLinear", 23, [_X * 20, _SCALES], {"axis": 0}),
    Single("QuantizeLinear", 23, [_random(2000) * 200, _SCALES[0]], {"precision": FLOAT16}),
    *(Single(f"Reduce{name}", 11, [_X], {"axes": [-1]}) for name in _REDUCTIONS),
    *(Single(f"Reduce{name}", 18, [_X], {"noop_with_empty_axes": 1}) for name in _REDUCTIONS),
    Single("Slice", 9, [_X], {"starts": [1], "ends": [9], "axes": [2]}),
    Single("Split", 11, [_X], {"axis": 2, "split": [1, 2]}),
    Single("Squeeze", 11, [_random(1, 2, 1)], {"axes": [2]}),
    Single("Swish", 24, [_X], {"alpha": 0.3}),
    Single("TensorScatter", 24, [_IMAGE, -_IMAGE[..., :3], np.int64([2])], {"axis": 3}),
    Single("TopK", 9, [_IMAGE], {"axis": 1, "k": 3}),
    Single("Unsqueeze", 11, [_X], {"axes": [1, -1]}),
    Single("Upsample", 9, [_IMAGE], {"mode": "linear"}, (np.float32([1, 1, 2, 2]),)),
]
