"""Long chains of steps take turns on several vectors."""

import pytest

import metasched as ms
from support.checking import assert_right


def vectorized(function, length, *, summed=False):
    x, k = ms.placeholder((3, length), name="x"), ms.reduce_axis(length)
    if summed:
        y = ms.compute((3,), lambda i: ms.sum(function(x[i, k]), k), "y")
    else:
        y = ms.compute(x.shape, lambda i, j: function(x[i, j]), "y")
    schedule = ms.Schedule(ms.Workload([x], [y]))
    schedule.vectorize(schedule.get_loops("y")[-1])
    return schedule


@pytest.mark.parametrize("summed", [False, True])
@pytest.mark.parametrize(
    ("function", "length", "lanes"),
    [
        (ms.tanh, 64, 32),
        (ms.erf, 301, 32),
        (lambda x: ms.erf(x) + ms.sigmoid(x), 80, 16),
        (ms.tanh, 50, 8),
        (lambda x: x * x, 512, 8),
    ],
)
def test_the_width_of_the_vectors(function, length, lanes, summed):
    schedule = vectorized(function, length, summed=summed)
    text = str(ms.build(schedule, "cpu/x86-64-v3").lowered)
    assert f": +{lanes}]" in text
    assert f": +{2 * lanes}]" not in text
    assert_right(schedule)
