"""A model's state stays on the GPU between runs."""

import copy
import pickle

import numpy as np
import pytest

import metasched as ms
from metasched.errors import DeviceMemoryError
from metasched.runtime.cuda import transfers
from metasched.runtime.cuda.memory import DeviceMemory
from metasched.runtime.engine import on_gpu
from support.device_arrays import Described, Foreign, new_stream

decoders = pytest.importorskip("support.decoders")
assert_same, floats = decoders.assert_same, decoders.floats


def on_the_gpu(proto, state=True):
    return ms.compile_model(ms.load_onnx(proto, state=state), "cuda")


@pytest.fixture(scope="module")
def decoder():
    proto = decoders.decoder(layers=1)
    return proto, ms.compile_model(ms.load_onnx(proto, state=True), "cuda", database=":memory:")


def test_a_decoder_agrees_and_survives_a_bad_token(decoder):
    state, judge = decoders.check_steps(*decoder, counts=(3, 1))
    with pytest.raises(ms.BoundsError):
        state.run({"input_ids": np.full((2, 1), decoders.WORDS)})
    judge.check(state, decoders.tokens(2, 1))


def test_only_a_steps_own_inputs_and_outputs_travel(monkeypatch):
    compiled, sizes = on_the_gpu(decoders.log()), []
    state, rows = compiled.start(), floats(30, 3)
    upload, download = on_gpu.upload, on_gpu.download
    monkeypatch.setattr(on_gpu, "upload", lambda *x: (sizes.append(x[1].nbytes), upload(*x)))
    monkeypatch.setattr(on_gpu, "download", lambda *x: (sizes.append(x[0].nbytes), download(*x)))
    for count, row in enumerate(rows, 1):
        assert_same(state.run({"x": row[None]}), [2 * rows[:count].sum(0)])
    assert sizes == [rows[0].nbytes] * 60
    for twin in (copy.copy(state), pickle.loads(pickle.dumps(state)), state):
        assert_same(twin.run({"x": rows}), [4 * rows.sum(0)])


@pytest.mark.parametrize("kept", [0, 4, 5])
def test_the_models_own_run_takes_the_state_and_gives_it_back(kept):
    compiled, past, x = on_the_gpu(decoders.log()), floats(kept, 3), floats(3, 3)
    rows = np.concatenate([past, 2 * x])
    for _ in range(3):  # The later runs are graphs.
        assert_same(compiled.run({"past": past, "x": x}), [rows.sum(0), rows])


@pytest.mark.parametrize("kept", [0, 4, 5])
@pytest.mark.parametrize("on_device", ["past", "x"])
def test_its_own_run_takes_arrays_on_the_device_too(kept, on_device):
    compiled, past, x = on_the_gpu(decoders.log()), floats(kept, 3), floats(3, 3)
    rows, inputs = np.concatenate([past, 2 * x]), {"past": past, "x": x}
    results = compiled.run(inputs | {on_device: Foreign(inputs[on_device])})
    assert_same([each.numpy() for each in results], [rows.sum(0), rows])


def test_caches_on_the_device_keep_the_graphs_order_of_axes(decoder):
    _, compiled = decoder
    shape = (2, decoders.GROUPS, 3, decoders.WIDTH)
    inputs = decoders.tokens(2, 1) | {x: floats(*shape) for x in compiled.state}
    results = compiled.run({name: Foreign(each) for name, each in inputs.items()})
    assert_same([each.numpy() for each in results], compiled.run(inputs))


def test_a_step_takes_inputs_on_the_device_and_leaves_its_outputs_there(monkeypatch):
    state, rows = on_the_gpu(decoders.log()).start(), floats(90, 3)
    given = [Described(each, stream=new_stream()) for each in np.split(rows, 9)]
    for count, each in enumerate(given, 1):  # The state outgrows its block on the way.
        with monkeypatch.context() as patch:
            for module in (on_gpu, transfers):
                patch.setattr(module, "upload", None)
                patch.setattr(module, "download", None)
            (total,) = state.run({"x": each})
        twin = copy.copy(state)
        assert_same(twin.run({"x": 0 * rows[:1]}), [2 * rows[: 10 * count].sum(0)])
        assert_same([total.numpy()], [2 * rows[: 10 * count].sum(0)])


def test_two_states_of_a_fixed_shape_take_turns():
    compiled, index = on_the_gpu(decoders.counter(), {"count": "more"}), {"index": np.array([0])}
    first, second = compiled.start(), compiled.start()
    for step in range(1, 7):
        results = [each.run(index)[0].item() for each in (first, second, second)]
        assert results == [10 * step, 20 * step - 10, 20 * step]
    first.reset()
    assert first.run(index)[0].item() == 10


def test_a_flag_chooses_the_layers_that_are_launched():
    state, x = on_the_gpu(decoders.flagged_log()).start(), np.ones((1, 3), "float32")
    flags = [False, True, True, False, True]
    sums = [state.run({"x": x, "goes_on": np.array([each])})[0][0] for each in flags]
    assert sums == [1, 2, 3, 1, 2]


def test_a_state_that_outgrows_the_gpu_stays_as_it_was(monkeypatch):
    allocate = DeviceMemory.allocate
    state, rows = on_the_gpu(decoders.log()).start(), np.ones((100, 3), "float32")
    state.run({"x": rows})
    monkeypatch.setattr(DeviceMemory, "allocate", lambda x, n: allocate(x, n << 40 * (n > 2100)))
    state.run({"x": rows[:50]})
    with pytest.raises(DeviceMemoryError):
        state.run({"x": rows})
    assert state.run({"x": rows[:1]})[0].tolist() == [302] * 3
