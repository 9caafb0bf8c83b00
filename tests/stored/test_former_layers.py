"""A model whose former layers have records keeps them until it is tuned again."""

import pickle

import numpy as np
import onnx
import pytest

import metasched as ms
from metasched.model.former_layers import as_it_was_tuned
from metasched.model.from_onnx.importer import former_model, former_workloads
from metasched.model.model import source_of
from metasched.storage.open import open_database
from networks import Builder
from support.models import attention_node, in_onnx_runtime, inputs_for, spelled_out_attention
from support.records import keep

FORMER_KEYS = "03882a 2281c8 30e810 8ae774 a37a63 b92594"


def quantized():
    net, rng = Builder(), np.random.default_rng(0)
    filters, matrix = (rng.integers(-9, 9, x, "int8") for x in [(32, 4, 3, 3), (9, 200)])
    codes, _, zero = net.DynamicQuantizeLinear(net.input("x", (1, 4, 3, 3)), outputs=3)
    sums = net.ConvInteger(codes, filters, zero, np.int8(1), pads=[1] * 4)
    x = net.QuantizeLinear(net.Cast(net.Reshape(sums, [32, 9]), to=1), 64.0, np.uint8(128))
    weight = net.DequantizeLinear(matrix, np.full(200, 0.25))
    y = net.MatMul(net.DequantizeLinear(x, 0.5, np.uint8(128)), weight)
    return net.model("quantized", y, net.MatMulInteger(x, matrix, np.uint8(3), np.int8(1)))


def in_halves():
    net, rng = Builder(), np.random.default_rng(0)
    first, second = (rng.normal(size=(40, 40)).astype("float16") for _ in range(2))
    x = net.Tanh(net.MatMul(net.input("x", (3, 40), "float16"), first))
    x = net.MatMul(net.Cast(net.Softmax(net.MatMul(x, first)), to=1), net.Cast(second, to=1))
    codes = net.Cast(rng.integers(-9, 9, (40, 50), "int8"), to=1)
    return net.model("halves", net.MatMul(x, net.Mul(codes, rng.normal(size=50))))


def keys(workloads):
    return " ".join(sorted({each.key[:6] for each in workloads}))


def as_if_tuned(workloads, database):
    traces = [ms.Schedule(each).trace for each in workloads]
    keep(database, *(ms.Record(trace, 1e-3, None, ms.Target().key, "0") for trace in traces))


@pytest.mark.parametrize(
    ("proto", "expected"), [(quantized, FORMER_KEYS), (in_halves, "8f0303 a71b87 e75284 fdc785")]
)
def test_the_former_layers_keep_their_keys(proto, expected):
    source = source_of(ms.load_onnx(proto()))
    assert keys(former_workloads(source)) == keys(former_model(source).workloads) == expected


def masked_by_a_triangle():
    return spelled_out_attention(256, lambda net, x: net.Where(np.tri(256, dtype=bool), x, -np.inf))


def running_sums():
    net = Builder()
    x = net.Relu(net.input("x", (3, 20)))
    halves = net.Mul(net.CumSum(x, 1), 0.5)
    return net.model("sums", halves, net.CumSum(x, 0, exclusive=1, reverse=1))


@pytest.mark.parametrize(
    ("proto", "released"),
    [
        (attention_node(8, is_causal=1), "18bff7 2c27bb 2fd245 808425 8fcbcf"),
        (masked_by_a_triangle(), "a8fc68"),
        (running_sums(), "9a2b3d 9f8900 acd250"),
    ],
    ids=["node", "spelled out", "running sums"],
)
def test_a_model_keeps_its_released_layers_until_it_is_tuned_again(proto, released):
    model = ms.load_onnx(proto)
    with open_database(write=True) as store:
        as_if_tuned(former_workloads(source_of(model)), None)
        assert keys(as_it_was_tuned(model, ms.Target(), store).workloads) == released
        as_if_tuned(model.workloads, None)
        assert as_it_was_tuned(model, ms.Target(), store) is model


def test_a_model_keeps_its_former_layers_until_all_its_present_ones_are_tuned(tmp_path):
    proto, path, database = quantized(), tmp_path / "model.onnx", tmp_path / "records.db"
    onnx.save(proto, path)
    model = pickle.loads(pickle.dumps(ms.load_onnx(path)))
    path.unlink()
    with pytest.raises(ms.TuningError):
        ms.compile_model(model, database=":memory:", require_tuned=True)

    as_if_tuned(former_workloads(source_of(model)), database)
    as_if_tuned(list(model.workloads)[:-1], database)
    former = ms.compile_model(model, database=database, require_tuned=True)
    assert keys(former.kernels) == FORMER_KEYS

    as_if_tuned(model.workloads, database)
    present = ms.compile_model(model, database=database, require_tuned=True)
    assert keys(present.kernels) == keys(model.workloads) != FORMER_KEYS

    feeds = inputs_for(model)
    for compiled in (former, present):
        for ours, theirs in zip(compiled.run(feeds), in_onnx_runtime(proto, feeds), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
