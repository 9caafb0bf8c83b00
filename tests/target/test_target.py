import os
import pickle

import pytest

import metasched as ms
from metasched.target.host import usable_cores
from metasched.target.target import known_targets


def test_keys_tell_targets_apart_and_name_them_again():
    settings = {
        "cpu": [{"threads": 1}, {"threads": 8}],
        "cuda": [{}, {"max_threads_per_block": 256}, {"warp_size": None}],
    }
    known = known_targets().items()
    targets = [ms.Target(spec, **each) for spec, target in known for each in settings[target.kind]]
    assert len({target.key for target in targets}) == len(targets)
    assert all(ms.Target(each.key) == each == pickle.loads(pickle.dumps(each)) for each in targets)
    assert ms.Target(" CPU/X86-64-v3", threads=4).key == "cpu/x86-64-v3/threads=4"
    assert ms.Target("cuda/sm_90", max_threads_per_block=1024, warp_size=32).key == "cuda/sm_90"
    limited = ms.Target("cuda/sm_75", max_threads_per_block=256)
    assert limited.key == "cuda/sm_75/max_threads_per_block=256"


@pytest.mark.parametrize(
    ("spec", "threads", "message"),
    [
        ("cpu/neoverse2", None, "did you mean 'cpu/neoverse-"),
        ("cpu", 0, "threads"),
        ("cuda/sm90", None, "did you mean 'cuda/sm_90'"),
        ("cuda/sm_90", 4, "takes max_threads_per_block and warp_size, not threads"),
        ("cuda/sm_90/warp_size=64", None, "warp_size must be 32"),
        ("cuda/sm_90/max_threads_per_block=2048", None, "from 1 to 1024"),
        ("cpu/warp_size=32", None, "takes threads, not warp_size"),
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
