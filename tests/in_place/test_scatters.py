"""A scatter in place touches only what it updates."""

import ctypes
import mmap
from pathlib import Path

import numpy as np
import pytest

import metasched as ms
from metasched.runtime.arrays import address_of
from metasched.runtime.profiling.work import work_of
from metasched.schedule.analysis.summary import summarize
from metasched.schedule.core import state_of
from support.checking import assert_right
from support.guarded import guarded
from support.workloads import cache_write, scattered_rows

ROWS = ms.dim("rows", 100_000)


def forbid_all_but(array, kept):
    """Any other access then ends the process."""
    protect = ctypes.CDLL(None).mprotect
    assert protect(ctypes.c_void_p(address_of(array)), array.nbytes, 0) == 0
    assert protect(ctypes.c_void_p(address_of(kept)), kept.nbytes, 3) == 0


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_write_touches_no_other_row(dtype):
    width = mmap.PAGESIZE // np.dtype(dtype).itemsize
    kernel = ms.compile(cache_write(ROWS, 1, dtype, heads=1, width=width))
    cache, _ = guarded((1, 50, width), dtype, at_end=False)
    forbid_all_but(cache, cache[0, 17])
    for value in range(4):
        kernel(np.array(17, "int32"), np.full((1, 1, width), value, dtype), cache)
        assert (cache[0, 17] == value).all()


def test_a_step_of_an_embedding_reads_its_old_rows_in_a_stage_of_their_own():
    width = mmap.PAGESIZE // 4
    to, table = ms.placeholder(3, "int32", values=(0, ROWS)), ms.placeholder((ROWS, width))
    decay = ms.compute((3, width), lambda k, d: table[to[k], d] / -4)
    y = ms.scatter(table, decay.shape, lambda k, d: ((to[k], d), decay[k, d]), ms.sum)
    kernel = ms.compile(ms.Workload([to, table], [y], in_place={y: table}))
    weights, _ = guarded((9, width), "float32", at_end=False)
    weights[...] = 8
    forbid_all_but(weights, weights[4:6])
    kernel(np.int32([4, 5, 4]), weights)
    assert (weights[4:6] == [[4], [6]]).all()


def test_no_private_copies_are_made_of_a_target_that_may_grow():
    def copies(rows):
        space = ms.design_space(scattered_rows(50_000, rows, 1, ms.sum, in_place=True))
        return any("rfactor" in str(space.sample(seed).trace) for seed in range(6))

    assert copies(100) and not copies(ms.dim("rows", 100))


def test_a_long_sum_counts_for_each_row_only_if_many_updates_meet():
    """The target has no memory behind it, and nor have the counts until they are started."""
    count, rows = 1 << 16, 1 << 26
    kernel = ms.compile(scattered_rows(ms.dim("count"), ROWS, 1, ms.sum, in_place=True))
    table = np.frombuffer(mmap.mmap(-1, 4 * rows), "float32").reshape(rows, 1)
    terms = np.full((count, 1), 0.1, "float32")
    kernel(np.zeros(1, "int32"), np.zeros((1, 1), "float32"), table[:1])
    before = resident_bytes()
    kernel(np.arange(count, dtype="int32"), terms, table)
    assert resident_bytes() - before < rows and (table[:count] == terms).all()

    table = np.zeros((1 << 21, 1), "float32")
    kernel(np.full(count, 7, "int32"), terms, table)
    assert table[7, 0] == table.sum() == pytest.approx(count / 10, rel=2e-5)


def test_attention_reads_the_updated_cache():
    at = ms.placeholder((), "int32", values=(0, 40))
    query, key, keys = ms.placeholder(8), ms.placeholder(8), ms.placeholder((40, 8))
    written = ms.scatter(keys, 8, lambda d: ((at[()], d), key[d]))
    d, t = ms.reduce_axis(8), ms.reduce_axis(at[()] + 1)
    best = ms.compute((), lambda: ms.max(ms.sum(query[d] * written[t, d], d), t))
    workload = ms.Workload([at, query, key, keys], [written, best], in_place={written: keys})
    schedule = ms.compile(workload).schedule
    assert "_old" not in str(schedule)
    ones = np.ones(8, "float32")
    assert_right(schedule, np.int32(20), ones, ones * 2, np.ones((40, 8), "float32"))


def test_a_profile_counts_only_the_updates():
    workload = cache_write(100_000, 3)
    [group] = summarize(state_of(ms.Schedule(workload)))
    assert work_of(group, workload, {}).moved_bytes == 4 + 2 * (2 * 3 * 8) * 4


def test_a_bad_index_leaves_the_array():
    kernel = ms.compile(scattered_rows(3, 5, 4, ms.sum, in_place=True))
    table = np.zeros((5, 4), "float32")
    with pytest.raises(ms.BoundsError):
        kernel(np.int32([0, 1, 5]), np.ones((3, 4), "float32"), table)
    assert not table.any()


def test_what_would_cost_the_whole_array_is_refused():
    to, x = ms.placeholder(3, "int32"), ms.placeholder(9, name="x")
    once = ms.scatter(x, 3, lambda k: (to[k], 1))
    twice = ms.scatter(once, 3, lambda k: (to[k], 2))
    doubling = ms.scatter(x, 3, lambda k: (to[k], x[to[k]]), ms.sum)
    change = ms.compute((9,), lambda i: once[i] - x[i], "change")
    for outputs, cause in [
        ([twice], "target must be that input"),
        ([doubling], "its updates read that input"),
        ([once, change], "'change' needs both"),
    ]:
        with pytest.raises(ms.WorkloadError, match=cause):
            ms.Workload([to, x], outputs, in_place={outputs[0]: x})
