"""Small recurrences, each with the same computation as a plain loop in NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import metasched as ms


class Example(NamedTuple):
    workload: ms.Workload
    loop: Callable

    def arrays(self, seed=0):
        rng, typical = np.random.default_rng(seed), 9
        shapes = [
            [n if isinstance(n, int) else typical for n in each.shape]
            for each in self.workload.inputs
        ]
        return [rng.uniform(-0.5, 0.5, shape).astype(np.float32) for shape in shapes]


def network(steps=7, batch=5, units=11, reverse=False):
    x = ms.placeholder((steps, batch, units), name="x")
    w = ms.placeholder((units, units), name="w", constant=True)
    h0 = ms.placeholder((batch, units), name="h0")

    def step(t, h):
        k = ms.reduce_axis(units)
        new = ms.compute(
            h.shape, lambda b, j: ms.tanh(x[t, b, j] + ms.sum(h[b, k] * w[k, j], k)), "next"
        )
        return new, new

    def loop(x, w, h):
        stacked = np.empty_like(x)
        for t in range(len(x))[:: -1 if reverse else 1]:
            stacked[t] = h = np.tanh(x[t] + h @ w)
        return h, stacked

    outputs = ms.recurrence(steps, step, h0, reverse=reverse, name="rnn")
    return Example(ms.Workload([x, w, h0], outputs), loop)


def reversed_network_of_any_length():
    return network(ms.dim("steps", 12), ms.dim("batch", 3), reverse=True)


def network_without_steps():
    return network(steps=0)


def selective_scan(steps=10, channels=13, width=4):
    u, delta = (ms.placeholder((steps, channels), name=name) for name in ("u", "delta"))
    a = ms.placeholder((channels, width), name="a")
    b, c = (ms.placeholder((steps, width), name=name) for name in "bc")

    def step(t, h):
        new = ms.compute(
            h.shape,
            lambda d, n: ms.exp(delta[t, d] * a[d, n]) * h[d, n] + delta[t, d] * u[t, d] * b[t, n],
        )
        n = ms.reduce_axis(width)
        return new, ms.compute((channels,), lambda d: ms.sum(new[d, n] * c[t, n], n), "y")

    def loop(u, delta, a, b, c):
        h, y = np.zeros_like(a), np.empty_like(u)
        for t in range(steps):
            h = np.exp(delta[t, :, None] * a) * h + (delta[t] * u[t])[:, None] * b[t]
            y[t] = h @ c[t]
        return y

    _, y = ms.recurrence(steps, step, ms.compute(a.shape, lambda d, n: 0.0), name="ssm")
    return Example(ms.Workload([u, delta, a, b, c], [y]), loop)


def iir_filter(steps=21, channels=10, order=3):
    """In the transposed direct form, whose result reads the state before the step."""
    x = ms.placeholder((channels, steps), name="x")
    a, b = (ms.placeholder((order + 1,), name=name) for name in "ab")

    def step(t, z):
        y = ms.compute((channels,), lambda c: b[0] * x[c, t] + z[c, 0])

        def delayed(c, n):
            later = ms.where(n + 1 < order, z[c, n + 1], 0)
            return later + b[n + 1] * x[c, t] - a[n + 1] * y[c]

        return ms.compute(z.shape, delayed), y

    def loop(x, a, b):
        z, y = np.zeros((order + 1, channels), np.float32), np.empty_like(x)
        for t in range(steps):
            y[:, t] = b[0] * x[:, t] + z[0]
            z[:-1] = z[1:] + b[1:, None] * x[:, t] - a[1:, None] * y[:, t]
        return y

    _, y = ms.recurrence(steps, step, ms.compute((channels, order), lambda c, n: 0.0))
    return Example(ms.Workload([x, a, b], [ms.compute(x.shape, lambda c, t: y[t, c])]), loop)


def states_of_three_shapes(steps=6, rows=5, columns=3):
    keys, values = ms.placeholder((steps, rows)), ms.placeholder((steps, columns))

    def step(t, state):
        matrix, vector, number = state
        i, j = ms.reduce_axis(rows), ms.reduce_axis(columns)
        read = ms.compute((columns,), lambda j: ms.sum(matrix[i, j] * keys[t, i], i) + number[()])
        return (
            ms.compute(matrix.shape, lambda i, j: matrix[i, j] + keys[t, i] * vector[j]),
            ms.compute((columns,), lambda j: values[t, j] - read[j]),
            ms.compute((), lambda: ms.sum(vector[j], j) / 2),
        ), (read, number)

    def loop(keys, values):
        matrix, vector, number = np.ones((rows, columns)), np.ones(columns), 1.0
        reads, numbers = [], []
        for key, value in zip(keys, values, strict=True):
            reads.append(key @ matrix + number)
            numbers.append(number)
            matrix, number = matrix + np.outer(key, vector), vector.sum() / 2
            vector = value - reads[-1]
        return matrix, vector, number, np.array(reads), np.array(numbers)

    ones = [ms.compute(shape, lambda *_: 1.0) for shape in [(rows, columns), (columns,), ()]]
    finals, stacked = ms.recurrence(steps, step, ones)
    return Example(ms.Workload([keys, values], [*finals, *stacked]), loop)


def delay(steps=5, size=9):
    """The next state does not read the state."""
    x = ms.placeholder((steps, size))

    def step(t, last):
        row = ms.compute((size,), lambda j: x[t, j])
        return row, ms.compute((size,), lambda j: row[j] - last[j])

    _, changes = ms.recurrence(steps, step, ms.compute((size,), lambda j: 0.0))
    return Example(ms.Workload([x], [changes]), lambda x: np.diff(x, axis=0, prepend=0))


EXAMPLES = [
    network,
    reversed_network_of_any_length,
    network_without_steps,
    selective_scan,
    iir_filter,
    states_of_three_shapes,
    delay,
]
