import os
import pickle

import pytest

import metasched as ms
from metasched.target.host import usable_cores
from metasched.target.target import known_targets


def test_keys_tell_targets_apart_and_name_them_again():
    targets = [ms.Target(spec, threads=threads) for spec in known_targets() for threads in (1, 8)]
    assert len({target.key for target in targets}) == len(targets)
    assert all(ms.Target(each.key) == each == pickle.loads(pickle.dumps(each)) for each in targets)
    assert ms.Target(" CPU/X86-64-v3", threads=4).key == "cpu/x86-64-v3/threads=4"


@pytest.mark.parametrize(
    ("spec", "threads", "message"),
    [
        ("cpu/neoverse2", None, "did you mean 'cpu/neoverse-"),
        ("cpu", 0, "threads"),
        ("cuda", None, "CUDA"),
    ],
)
def test_a_bad_target_is_explained(spec, threads, message):
    with pytest.raises(ms.TargetError, match=message):
        ms.Target(spec, threads=threads)


def test_a_cgroup_quota_limits_the_threads(tmp_path):
    assert usable_cores(tmp_path) == len(os.sched_getaffinity(0))
    for path, text in (
        ("proc/self/cgroup", "0::/a/b\n"),
        ("sys/fs/cgroup/a/cpu.max", "50000 100000\n"),
    ):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(text)
    assert usable_cores(tmp_path) == 1
