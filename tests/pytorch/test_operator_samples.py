"""A few of PyTorch's samples for each kind of converter. `make operator-samples` runs them all."""

import pytest

torch = pytest.importorskip("torch")

_FUNCTIONAL = """avg_pool2d batch_norm conv2d conv_transpose2d cross_entropy embedding gelu
    group_norm layer_norm max_pool2d pad.constant"""
_OTHERS = """add addmm argmax cat cdist clamp cumsum div.floor_rounding gather index_put logsumexp
    pow roll scatter_add slice_scatter softmax topk var_mean where"""


@pytest.mark.large
@pytest.mark.parametrize(
    "name", [*_OTHERS.split(), *(f"nn.functional.{each}" for each in _FUNCTIONAL.split())]
)
def test_samples_agree_with_eager_mode(name):
    from pytorch.operator_samples import AGREES, NOT_TAKEN, outcomes_of

    assert set(outcomes_of(name, most=3)) - {NOT_TAKEN} == {AGREES}
