"""`recompute`."""

import numpy as np
import pytest

import metasched as ms
from support.checking import assert_right, assert_right_on_gpu, small_integers


def reading_product(read):
    a, b = ms.placeholder((6, 6), name="a"), ms.placeholder((6, 6), name="b")
    labels = ms.placeholder((6,), "int32", "labels")
    product = ms.ops.matmul(a, b, name="product")
    y = ms.compute((6,), lambda i: read(product, i, labels[i]), "y")
    return ms.Schedule(ms.Workload([a, b, labels], [y]))


def test_only_the_picked_elements_are_computed():
    schedule = reading_product(lambda product, i, label: product[i, 5 - i])
    again = schedule.recompute("y", 0)
    assert schedule.get_stages()[0] == again
    assert [schedule.get_extent(loop) for loop in schedule.get_loops(again)] == [6, 6]
    assert_right(schedule)


def test_a_label_that_a_where_discards_reads_nothing():
    schedule = reading_product(lambda x, i, label: ms.where(label >= 0, x[i, label], 0))
    schedule.recompute("y", 1)
    arrays = *small_integers(schedule.workload)[:2], np.array([0, -1, 5, -9999, 2, 2], "int32")
    assert_right(schedule, *arrays)
    assert_right_on_gpu(schedule, *arrays)


@pytest.mark.parametrize(
    ("read", "cause"),
    [
        (lambda x, i, label: label + x[i, i], "'labels' is an input"),
        (lambda x, i, label: x[i, 0] + x[0, i], "at one place"),
        (lambda x, i, label: ms.where(i > 0, x[i - 1, i], 0), "might leave 'product'"),
    ],
)
def test_other_reads_are_refused(read, cause):
    with pytest.raises(ms.ScheduleError, match=cause):
        reading_product(read).recompute("y", 0)
