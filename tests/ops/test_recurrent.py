"""`lstm` and `gru` against loops in NumPy that follow PyTorch's equations."""

import numpy as np
import pytest

import metasched as ms

STEPS, BATCH, FEATURES, UNITS = 4, 3, 2, 5
LENGTHS = np.int32([4, 0, 2])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm_cell(given, recalled, hidden, cell):
    i, f, g, o = np.split(given + recalled, 4)
    cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(cell), cell


def gru_cell(given, recalled, hidden):
    (r, z, n), (r2, z2, n2) = np.split(given, 3), np.split(recalled, 3)
    kept = sigmoid(z + z2)
    return ((1 - kept) * np.tanh(n + sigmoid(r + r2) * n2) + kept * hidden,)


def by_loops(cell, x, input_weight, state_weight, bias, state_bias, initial):
    outputs, finals = np.zeros((STEPS, BATCH, 2, UNITS)), np.array(initial)
    for direction, row in np.ndindex(2, BATCH):
        state = finals[:, direction, row]
        for time in range(LENGTHS[row])[:: -1 if direction else 1]:
            given = input_weight[direction] @ x[time, row] + bias[direction]
            recalled = state_weight[direction] @ state[0] + state_bias[direction]
            state[:] = cell(given, recalled, *state)
            outputs[time, row, direction] = state[0]
    return outputs.reshape(STEPS, BATCH, -1), *finals


@pytest.mark.large
@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_two_directions_with_lengths_known_at_call_time(name):
    rows, rng = UNITS * (4 if name == "lstm" else 3), np.random.default_rng(0)
    shapes = [(2, rows, FEATURES), (2, rows, UNITS), (2, rows), (2, BATCH, UNITS)]
    shapes.append((2, BATCH, UNITS) if name == "lstm" else (2, rows))
    x = rng.standard_normal((STEPS, BATCH, FEATURES), "float32")
    *weights, hidden, last = (rng.standard_normal(each, "float32") for each in shapes)
    inputs = [ms.placeholder(each) for each in [(ms.dim("steps", 8), BATCH, FEATURES), *shapes]]
    lengths = ms.placeholder((BATCH,), "int32")
    if name == "lstm":
        outputs = ms.ops.lstm(*inputs[:4], initial=inputs[4:], lengths=lengths)
        expected = by_loops(lstm_cell, x, *weights, [0, 0], [hidden, last])
    else:
        outputs = ms.ops.gru(*inputs[:4], inputs[5], initial=inputs[4], lengths=lengths)
        expected = by_loops(gru_cell, x, *weights, last, [hidden])
    kernel = ms.compile(ms.Workload([*inputs, lengths], outputs))
    for ours, theirs in zip(kernel(x, *weights, hidden, last, LENGTHS), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_weights_for_another_count_of_gates_are_refused():
    x, *weights = (ms.placeholder(each) for each in [(4, 3, 2), (1, 15, 2), (1, 15, 5)])
    with pytest.raises(ms.WorkloadError, match=r"must have \(1, 20, 5\)"):
        ms.ops.lstm(x, *weights)
