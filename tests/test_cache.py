"""The cache on disk, and the kernels that come from it."""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest

import metasched as ms
from metasched import cache
from metasched.cache import remembered

PROGRAM = """
import sys, numpy as np, metasched as ms
x = ms.placeholder((ms.dim("n"), ms.dim("m")))
kernel = ms.compile(ms.Workload([x], [ms.ops.softmax(ms.ops.softmax(x, 0), 1)]))
assert np.allclose(kernel(np.ones((300, 500), "float32")), 1 / 500)
print([name in sys.modules for name in ("metasched.codegen.pipeline", "metasched.search.untuned")])
"""


def entries():
    return [path for path in Path(os.environ["METASCHED_CACHE"]).rglob("*") if path.is_file()]


@pytest.mark.large
def test_a_second_process_neither_chooses_nor_lowers():
    runs = [subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) for _ in range(2)]
    assert runs == ["[True, True]\n", "[False, False]\n"]


def test_a_value_is_made_once_for_each_key():
    assert remembered(["a", "b"], lambda: b"first") == b"first"
    assert remembered(["a", "b"], lambda: b"second") == b"first"
    assert remembered(["ab"], lambda: b"third") == b"third"


def test_other_code_has_other_entries(monkeypatch):
    remembered(["key"], lambda: b"old")
    monkeypatch.setattr(cache, "_code_digest", lambda: b"changed")
    assert remembered(["key"], lambda: b"new") == b"new"


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"!"])
def test_a_damaged_entry_is_made_again(damage):
    remembered(["key"], lambda: b"value")
    (entry,) = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert remembered(["key"], lambda: b"again") == b"again"
    assert remembered(["key"], lambda: b"never") == b"again"


def test_the_entries_that_were_used_last_stay_within_the_bound(monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 4000)
    monkeypatch.setattr(cache, "_FOLDERS", 1)
    for number in range(20):
        remembered(["kept"], lambda: b"first")
        newest = max(entries(), key=lambda each: each.stat().st_mtime_ns)
        for each in set(entries()) - {newest}:  # The clock of a file system may be coarse.
            os.utime(each, (number, number))
        remembered([str(number)], lambda: bytes(1000))
    assert 2000 < sum(each.stat().st_size for each in entries()) <= 4000
    assert remembered(["kept"], lambda: b"second") == b"first"


def write_and_read(_):
    cache.MOST_BYTES = 100_000  # So that entries are dropped meanwhile.
    values = {str(n): bytes([n]) * 5000 for n in range(40)}
    return all(remembered([key], lambda x=x: x) == x for key, x in [*values.items()] * 5)


def test_processes_share_it():
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        assert all(pool.map(write_and_read, range(4)))


@pytest.mark.parametrize("setting", ["off", " OFF ", "/dev/null/folder"])
def test_without_a_folder_values_are_made_each_time(setting, monkeypatch):
    monkeypatch.setenv("METASCHED_CACHE", setting)
    assert [remembered(["key"], lambda x=x: x) for x in (b"a", b"b")] == [b"a", b"b"]


def test_a_folder_that_others_can_write_to_is_not_read():
    remembered(["key"], lambda: b"planted")
    entries()[0].parent.parent.chmod(0o777)
    assert remembered(["key"], lambda: b"own") == b"own"


def test_errors_have_the_names_of_their_own_workload():
    for name in ("first", "second"):
        x, at = ms.placeholder((3,), name=name), ms.placeholder((), "int64")
        kernel = ms.compile(ms.Workload([x, at], [ms.compute((), lambda x=x, at=at: x[at[()]])]))
        with pytest.raises(ms.BoundsError, match=name):
            kernel(np.zeros(3, np.float32), np.int64(3))


def test_each_target_has_its_own_code():
    workload = ms.Workload.from_op("matmul", m=8, n=32, k=8)
    sources = [ms.compile(workload, f"cpu/x86-64-v{level}").source for level in (3, 4)]
    assert ["<16 x float>" in source for source in sources] == [False, True]
