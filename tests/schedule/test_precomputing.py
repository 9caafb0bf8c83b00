"""`precompute` and `pack_bits`, which move a part of a formula into a stage of its own."""

import numpy as np
import pytest

import metasched as ms
from support.checking import assert_right, assert_right_on_gpu


def product(code, depth=21, constant=True, where=None):
    """Of 3 rows and 5 columns. The second input has 11 bytes for each column."""
    x = ms.placeholder((3, depth), name="x")
    w = ms.placeholder((5, 11), "uint8", name="w", constant=constant)
    k = ms.reduce_axis(depth)

    def element(i, j):
        return ms.sum(x[i, k] * code(w, j, k), k, where=where and where(k))

    workload = ms.Workload([x, w], [ms.compute((3, 5), element, "y")])
    rng = np.random.default_rng(0)
    arrays = rng.integers(-3, 4, x.shape).astype("float32"), rng.integers(0, 256, w.shape, "uint8")
    return ms.Schedule(workload), arrays


def nibble(w, j, k):
    return (w[j, k // 2] >> k % 2 * 4) & 15


def test_the_new_stage_takes_all_that_the_rows_share():
    sch, arrays = product(lambda w, j, k: (nibble(w, j, k) - 8) * 0.5)
    assert sch.precompute("y", 1).name == "w_decoded"
    assert "y[i, j] += x[i, k] * w_decoded[j, k]" in str(sch)
    assert_right(sch, *arrays)


def test_a_shift_adds_its_axis_to_that_of_the_read():
    sch, arrays = product(lambda w, j, k: (w[j, 0] >> k * 4) & 15, depth=2)
    sch.precompute("y", 1)
    assert "y[i, j] += x[i, k] * w_decoded[j, k]" in str(sch)
    assert_right(sch, *arrays)


@pytest.mark.parametrize(
    ("code", "word_bits", "step", "words"),
    [
        (nibble, 8, 4, 12),
        (lambda w, j, k: nibble(w, j, k) - 8, 32, 1, 3),
        (lambda w, j, k: ms.where(k % 2 == 0, w[j, k // 2] & 15, w[j, k // 2] >> 4), 16, 2, 6),
        (lambda w, j, k: (w[j, k // 2] & 3).astype("int8") - 2, 8, 1, 6),
        (lambda w, j, k: w[j, k // 2] >> 7, 8, 1, 3),
    ],
)
def test_codes_take_only_the_bits_that_they_need(code, word_bits, step, words):
    sch, arrays = product(code)
    packed = sch.pack_bits("y", 1, -1, word_bits, step)
    assert [sch.get_extent(loop) for loop in sch.get_loops(packed)] == [5, words]
    assert_right(sch, *arrays)


def test_codes_may_be_packed_across_the_columns_on_a_gpu_too():
    sch, arrays = product(lambda w, j, k: nibble(w, j, k) - 8, constant=False)
    sch.pack_bits("y", 1, 1)
    assert_right_on_gpu(sch, *arrays)


@pytest.mark.parametrize("move", [lambda s: s.precompute("y", 1), lambda s: s.pack_bits("y", 1, 2)])
def test_a_read_that_a_condition_kept_inside_its_buffer_stays_inside(move):
    sch, arrays = product(nibble, depth=5000, where=lambda k: k < 22)
    move(sch)
    assert_right(sch, *arrays)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 2), "nothing that it takes from 'x' surely fits 4 bits"),
        ((1, 0), "is the same along 'i'"),
        ((1, 3), "no axis 3"),
        ((1, 2, 4), "8, 16 or 32 bits"),
        ((1, 2, 8, 0), "the step must lie in"),
    ],
)
def test_what_cannot_be_packed_is_refused(arguments, message):
    with pytest.raises(ms.ScheduleError, match=message):
        product(nibble)[0].pack_bits("y", *arguments)


def test_a_length_from_data_is_refused():
    x, lengths = ms.placeholder((4, 9), name="x"), ms.placeholder((4,), "int32", values=(0, 9))

    def row_sum(i):
        k = ms.reduce_axis(lengths[i], "k")
        return ms.sum(x[i, k] * 2, k)

    sch = ms.Schedule(ms.Workload([x, lengths], [ms.compute((4,), row_sum, "y")]))
    with pytest.raises(ms.ScheduleError, match="the length of axis 'k' varies"):
        sch.precompute("y", 0)
