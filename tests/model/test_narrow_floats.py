"""Models in 16-bit floats: weights stay narrow, and activations are not rounded."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import metasched as ms
from metasched.model.model import layers_of
from networks import Builder
from support.models import inputs_for, interpreted

FLOAT, FLOAT16 = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16


def weight_types(model):
    return {str(x.dtype) for layer in layers_of(model) for x in layer.weights if x.size > 1000}


def mixer(dtype, rounded_to):
    """Convolutions, a norm in steps and attention, with weights that `rounded_to` holds."""
    net, rng = Builder(), np.random.default_rng(0)

    def weight(*shape):
        return (rng.normal(size=shape) / 6).astype(rounded_to).astype(dtype)

    x = net.Relu(net.Conv(net.input("x", (1, 4, 6, 6), dtype), weight(32, 4, 3, 3), weight(32)))
    x = net.AveragePool(net.MaxPool(x, kernel_shape=[2, 2], pads=[1] * 4), kernel_shape=[2, 2])
    x = net.Transpose(net.Reshape(net.Concat(x, x, axis=2), [32, 32]))
    centred = net.Sub(x, net.ReduceMean(x, axes=[1]))
    x = net.Div(centred, net.Sqrt(net.ReduceSum(net.Mul(centred, centred), [1])))
    keys = net.Gemm(x, weight(32, 32), weight(32))
    mixed = net.MatMul(net.Softmax(net.MatMul(x, net.Transpose(keys))), x)
    return net.model("mixer", net.LayerNormalization(net.Add(mixed, x), weight(32), weight(32)))


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16])
def test_the_result_is_the_float32_models_rounded_once(dtype):
    narrow, wide = (ms.load_onnx(mixer(each, dtype)) for each in (dtype, "float32"))
    x = inputs_for(wide)["x"].astype(dtype)
    (ours,), (exact,) = interpreted(narrow, {"x": x}), interpreted(wide, {"x": x.astype("f")})
    np.testing.assert_array_equal(ours, exact.astype(dtype), strict=True)
    assert weight_types(narrow) == {np.dtype(dtype).name}


def test_only_casts_round_or_overflow():
    net = Builder()
    x = net.input("x", (2,), "float16")
    square = net.Mul(x, x)
    rounded = net.Cast(net.Cast(net.Cast(square, to=FLOAT), to=FLOAT16), to=FLOAT)
    proto = net.model("casts", net.Sqrt(square), net.Cast(square, to=FLOAT), rounded)
    compiled = ms.compile_model(ms.load_onnx(proto), database=":memory:")
    results = compiled.run({"x": np.float16([47, 300])})
    assert [each.tolist() for each in results] == [[47, 300], [2209, 90_000], [2208, np.inf]]


def test_a_bit_cast_takes_the_declared_type():
    net = Builder(26)
    x = net.input("x", (1,), "float16")
    proto = net.model("bits", net.BitCast(net.Mul(x, x), to=onnx.TensorProto.UINT16))
    assert interpreted(ms.load_onnx(proto), {"x": np.float16([47])})[0].view("float16") == 2208


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "int8"])
def test_weights_that_the_model_widens_stay_narrow(dtype):
    def proto(stored_as):
        net, rng = Builder(), np.random.default_rng(0)

        def weight(*shape):
            wide = net.Cast(rng.integers(-9, 9, shape).astype(stored_as), to=FLOAT)
            scale = 2.0 ** rng.integers(-5, 0, (shape[0], *[1] * (len(shape) - 1)))
            return net.Mul(wide, scale) if dtype == "int8" else wide

        words = net.Gather(weight(50, 36), net.input("ids", (4,), "int64"))
        x = net.Conv(net.Reshape(words, [1, 4, 6, 6]), weight(32, 4, 3, 3), strides=[3, 3])
        x = net.Gemm(net.Reshape(x, [4, 32]), weight(40, 32), transB=1)
        return net.model("widening", net.MatMul(x, weight(40, 30)))

    narrow, wide = (ms.load_onnx(proto(each)) for each in (dtype, "float32"))
    assert weight_types(narrow) == {np.dtype(dtype).name}
    feeds = inputs_for(wide)
    (ours,), (exact,) = interpreted(narrow, feeds), interpreted(wide, feeds)
    np.testing.assert_allclose(ours, exact, 0, 1e-6 * np.abs(exact).max())
