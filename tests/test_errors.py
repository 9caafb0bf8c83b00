"""A mistyped word gets a suggestion only if one is like it."""

import pytest

import metasched as ms


@pytest.mark.parametrize(
    ("name", "params", "advice"),
    [
        ("sofmax", {}, "did you mean 'softmax'"),
        ("layer", {}, "did you mean 'layer_norm'"),
        ("fft", {}, r"'fft'; choose from '\w+', .* and \d+ more"),
        ("matmul", {"rows": 3}, "'rows'; choose from 'm', 'n', 'k'"),
    ],
)
def test_advice_on_an_unknown_word(name, params, advice):
    with pytest.raises(ms.WorkloadError, match=advice):
        ms.Workload.from_op(name, **params)
