import numpy as np
import pytest

import metasched as ms
from metasched.runtime.cuda import transfers
from metasched.runtime.engine import on_gpu
from support import networks
from support.device_arrays import Described, Foreign, new_stream

models = pytest.importorskip("support.models")
decoders = pytest.importorskip("support.decoders")


def test_a_small_convolutional_network_agrees():
    proto = models.small_resnet()
    models.assert_agrees(proto, ms.compile_model(ms.load_onnx(proto), "cuda"))


@pytest.mark.parametrize("name", ["small_detector", "small_lstm"])
def test_a_top_k_and_a_recurrence_agree(name):
    proto = getattr(models, name)()
    models.assert_agrees(proto, ms.compile_model(ms.load_onnx(proto), "cuda"))


def test_a_small_decoder_agrees_and_survives_a_bad_token():
    proto = models.small_decoder()
    compiled = ms.compile_model(ms.load_onnx(proto, models.TOKENS), "cuda")
    with pytest.raises(ms.BoundsError, match="Gather.* = 50"):
        compiled.run({"input_ids": np.full((2, 9), 50)})
    models.assert_agrees(proto, compiled)
    assert len(compiled.profile(models.inputs_for(compiled), runs=1)) == 16


def test_open_sizes_are_launched_plainly_and_recorded_when_they_come_again():
    model = networks.Running(networks.scorer("cuda"))
    again, growing = (2, 6, 9), [(1, 1, past) for past in range(20)]
    for sizes in [again, again, again, (3, 40, 70), again, again, (0, 3, 1), (2, 0, 0), *growing]:
        inputs = networks.scorer_inputs(*sizes)
        networks.assert_scores(model.run(inputs), inputs)
        if sizes == again:
            was_recorded = bool(model.engine._layouts[again, ()].graphs)
    assert was_recorded and len(model.engine._layouts) == 16
    assert not any(each.graphs for each in model.engine._layouts.values())
    inputs = networks.scorer_inputs(3, 5, 1)
    inputs["ids"][2, 4] = 99
    for _ in range(2):
        with pytest.raises(ms.BoundsError, match=r"in layer 'lookup'.*99.*14"):
            model.run(inputs)


def test_sizes_beyond_the_gpus_memory_are_refused_and_the_model_goes_on():
    model = networks.Running(networks.square("cuda"))
    with pytest.raises(ms.DeviceError, match="memory"):
        model.run({"x": 1.0}, dims={"n": 1 << 19, "m": 1})
    with pytest.raises(ms.ArgumentError, match="in layer 'spread'"):
        model.run({"x": 1.0}, dims={"n": 1, "m": 1})
    assert model.run({"x": 1.0}, dims={"n": 5, "m": 4}) == [36]


def test_arrays_on_the_device_are_used_in_place_on_the_callers_streams(monkeypatch):
    compiled = ms.compile_model(ms.load_onnx(models.perceptron(), {"batch": 4}), "cuda")
    ((name, x),) = models.inputs_for(compiled).items()
    expected = [compiled.run({name: each})[0] for each in (x, -x)]
    for module in (on_gpu, transfers):
        monkeypatch.setattr(module, "upload", None)
        monkeypatch.setattr(module, "download", None)
    given = [Described(each, stream=new_stream()) for each in (x, -x)]
    results = [compiled.run({name: each})[0] for each in given]
    for result, wanted in zip(results[::-1], expected[::-1], strict=True):
        np.testing.assert_equal(result.numpy(), wanted)


def test_a_run_may_mix_arrays_of_both_sides_and_names_what_does_not_fit():
    model = ms.load_onnx(decoders.log())
    compiled, past, x = (
        ms.compile_model(model, "cuda"),
        decoders.floats(4, 3),
        decoders.floats(2, 3),
    )
    total, rows = compiled.run({"past": Foreign(past), "x": x})
    np.testing.assert_equal(rows.numpy(), np.concatenate([past, 2 * x]))
    np.testing.assert_allclose(total.numpy(), rows.numpy().sum(0), rtol=1e-5)
    with pytest.raises(ms.ArgumentError, match="'past'"):
        compiled.run({"past": Foreign(decoders.floats(4, 5)), "x": x})
    with pytest.raises(ms.ArgumentError, match="inputs: x"):
        compiled.run({"past": Foreign(past)})
