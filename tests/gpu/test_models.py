import numpy as np
import pytest

import metasched as ms

models = pytest.importorskip("support.models")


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
