"""Attention in a model stores no triangle of flags and no copies of grouped heads."""

import numpy as np
import pytest

import metasched as ms
from metasched.model.builder.bands import Band
from metasched.model.from_onnx.importer import former_model
from metasched.model.model import source_of
from support.models import (
    assert_agrees,
    attention_node,
    in_onnx_runtime,
    inputs_for,
    interpreted,
    spelled_out_attention,
    weight_bytes,
)

ROWS, COLUMNS = np.indices((256, 256))
PAST = COLUMNS <= ROWS
WINDOW = PAST & (COLUMNS > ROWS - 40)


def assert_streams_and_skips(proto):
    model = ms.load_onnx(proto)
    compiled = ms.compile_model(model)
    (kernel,) = compiled.kernels.values()
    assert {"stream", "skip_masked"} <= {step.primitive for step in kernel.schedule.trace.steps}
    assert weight_bytes(model) == 0
    assert_agrees(proto, compiled)


@pytest.mark.large
def test_causal_attention_with_grouped_heads_is_one_layer_that_streams_and_skips():
    assert_streams_and_skips(attention_node(2048, is_causal=1))


@pytest.mark.large
def test_so_is_attention_that_is_spelled_out():
    bias = np.triu(np.full((2048, 2048), -np.inf), 1)
    assert_streams_and_skips(spelled_out_attention(2048, lambda net, x: net.Add(x, bias)))


@pytest.mark.parametrize(
    "attributes",
    [
        {"is_causal": 1, "left_window_size": 2, "softcap": 1.5},
        {"left_window_size": 0, "right_window_size": 3, "scale": 0.3},
    ],
)
def test_queries_beyond_the_last_key_follow_the_standards_definition(attributes):
    model = ms.load_onnx(attention_node(9, keys=4, opset=25, **attributes))
    feeds = inputs_for(model)
    (ours,), (defined,) = (interpreted(x, feeds) for x in (model, former_model(source_of(model))))
    np.testing.assert_allclose(ours.ravel(), defined.ravel(), atol=1e-5, equal_nan=False)


def test_heads_that_form_no_groups_are_refused():
    with pytest.raises(ms.ModelError, match="4 heads of queries, 3 of keys"):
        ms.load_onnx(attention_node(4, groups=3))


@pytest.mark.parametrize(
    ("mask", "is_band"),
    [
        (lambda net, x: net.Where(PAST, x, -1e30), True),
        (lambda net, x: net.Where(~WINDOW[None], -np.inf, x), True),
        (lambda net, x: net.Add(np.where(WINDOW, 0, -np.inf), x), True),
        (lambda net, x: net.Add(x, np.where(PAST, 0, -2.0)), True),
        (lambda net, x: net.Add(x, np.where(PAST, 0, ROWS - COLUMNS) / 8), False),
        (lambda net, x: net.Where(PAST, x, np.linspace(0, 1, 256)), False),
        (lambda net, x: net.Where(np.stack([PAST, WINDOW]), x, -np.inf), False),
    ],
)
def test_a_constant_mask_is_dropped_only_if_it_is_exactly_a_band(mask, is_band):
    proto = spelled_out_attention(256, mask)
    model = ms.load_onnx(proto)
    assert (weight_bytes(model) == 0) == bool(source_of(model)) == is_band
    feeds = inputs_for(model)
    (ours,), (theirs,) = interpreted(model, feeds), in_onnx_runtime(proto, feeds)
    np.testing.assert_allclose(ours.reshape(theirs.shape), theirs, atol=1e-5)


def test_of_all_small_matrices_of_flags_just_the_bands_are_found():
    rows, columns = np.indices((3, 4))
    ends = [(first, last) for first in range(-2, 4) for last in range(first, 4)]
    expected = {
        ((first <= columns - rows) & (columns - rows <= last)).tobytes(): Band(
            None if first == -2 else first, None if last == 3 else last
        )
        for first, last in ends
        if (first, last) != (-2, 3)
    }
    for number in range(1 << 12):
        flags = (number >> (4 * rows + columns) & 1).astype(bool)
        assert Band.of(flags) == expected.get(flags.tobytes())
