"""A failed bounds check gives the index and where it came from, however the kernel is run."""

import re

import numpy as np
import pytest

import metasched as ms
from support.checking import assert_samples_right
from support.workloads import gather, ragged_rows

TABLE = np.ones((10, 3), "float32")
PICKS = np.array([0, 9, 4, -3, 10, 2])
BAD_PICK = "the index is -3 at i = 3, where picks[3] = -3"


def raises(ending):
    return pytest.raises(ms.BoundsError, match=f": {re.escape(ending)}$")


def bags():
    ids = ms.placeholder((ms.dim("n"),), "int32", "ids")
    offsets, table = ms.placeholder((4,), "int64", "offsets"), ms.placeholder((10, 3), name="table")

    def bag(b, d):
        k = ms.reduce_axis((offsets[b], offsets[b + 1]), "k")
        return ms.sum(table[ids[k], d], k)

    return ms.Workload([table, ids, offsets], [ms.compute((3, 3), bag)])


def guarded_and_computed():
    table, picks = ms.placeholder((10, 3)), ms.placeholder((6,), "int64", "picks")
    rows = ms.compute((6,), lambda i: picks[i] * 2, "rows")
    out = ms.compute((6,), lambda i: ms.where(picks[i] < 9, table[rows[i], 0], 0))
    return ms.Workload([table, picks], [out])


def first_of():
    x = ms.placeholder((ms.dim("n"),))
    return ms.Workload([x], [ms.compute((4,), lambda i: x[i])])


CASES = [
    (gather, [TABLE, PICKS], BAD_PICK),
    (ragged_rows, [TABLE[:2], np.int32([1, 4])], "the index is 3 at i = 1, k = 3, where R[1] = 4"),
    (guarded_and_computed, [TABLE, PICKS], "the index is -6 at i = 3, where rows[3] = -6"),
    (first_of, [TABLE[0]], "the index is 3 at i = 3"),
    (
        bags,
        [TABLE, np.int32([77, 1, 2, 99]), np.array([1, 1, 3, 4])],
        "the index is 99 at b = 2, k = 3, where ids[3] = 99 and offsets[2] = 3 and offsets[3] = 4",
    ),
    (
        bags,
        [TABLE, np.int32([1, 2]), np.array([0, 1, 2**62, 2])],
        f"the index is 2 at b = 1, k = 2, where offsets[1] = 1 and offsets[2] = {2**62}",
    ),
]


@pytest.mark.parametrize(("make", "arrays", "ending"), CASES)
def test_a_kernel_and_the_reference(make, arrays, ending):
    for run in (ms.compile(make()), make().reference):
        with raises(ending):
            run(*arrays)


def test_a_repeated_call():
    kernel = ms.compile(gather())
    for _ in range(3):
        kernel(TABLE, PICKS.clip(0, 9))
    with raises(BAD_PICK):
        kernel(TABLE, PICKS)


def test_a_fault_far_into_a_strided_array():
    picks = np.zeros(400_000, "int64")[::2]
    picks[150_001] = 10
    with raises("the index is 10 at i = 150001, where picks[150001] = 10"):
        ms.compile(gather(count=picks.size))(TABLE, picks)


def test_the_emulator():
    kernel = ms.testing.emulate(ms.compile(gather(), "cuda/sm_90").schedule)
    with raises(BAD_PICK):
        kernel(TABLE, PICKS)


def test_an_export_with_its_table_embedded(tmp_path):
    ms.compile(gather()).bind(table=TABLE).export(tmp_path / "rows.so")
    with raises(BAD_PICK):
        ms.load(tmp_path / "rows.so")(PICKS)


def test_an_export_does_not_guess_at_embedded_indices(tmp_path):
    ms.compile(gather()).bind(picks=PICKS).export(tmp_path / "rows.so")
    with pytest.raises(ms.BoundsError, match=r"whose shape is \(10, 3\)$"):
        ms.load(tmp_path / "rows.so")(TABLE)


@pytest.mark.parametrize("chosen", [0, 7])
def test_what_is_prepared_before_the_checks_reads_nothing_out_of_bounds(chosen):
    weights = ms.placeholder((8,), name="weights", constant=True)
    flags, x = ms.placeholder((8,), "bool", "flags", constant=True), ms.placeholder((4,), name="x")
    k = ms.reduce_axis(8)
    total = ms.compute((), lambda: ms.sum(weights[3 * k], k, where=flags[k]), "total")
    y = ms.compute(x.shape, lambda i: x[i] * total[()])
    arrays = [np.ones(8, "float32"), np.arange(8) == chosen, np.ones(4, "float32")]
    assert_samples_right(ms.Workload([weights, flags, x], [y]), arrays, count=2, on_gpu=1)
