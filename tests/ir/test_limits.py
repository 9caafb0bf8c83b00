"""Input past a limit is refused, and input below one costs in proportion."""

import subprocess
import sys

import numpy as np
import pytest

import metasched as ms
from metasched.ir import limits
from metasched.ir.language import stages

K = ms.reduce_axis(2)

PRELUDE = """
import resource, metasched as ms
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
a = ms.placeholder((1 << 20,))
small = ms.Workload([a], [ms.compute(a.shape, lambda i: a[i], "B")])
sch = ms.Schedule(small)
(loop,) = sch.get_loops(sch.get_stage("B"))
def chain(count):
    t = a
    for _ in range(count):
        t = ms.compute((4,), lambda i: t[i])
    return t
"""
PAST_A_LIMIT = {
    "at most 16777216 bytes": "ms.Workload.from_json(' ' * (17 << 20))",
    "nest": "ms.Workload.from_json('[' * 100_000)",
    "not valid JSON": "ms.Trace.from_json('[' * 100_000, small)",
    "at most 8388608 bytes": "ms.Trace.from_json(' ' * (9 << 20), small)",
    "at most 10000 stages": "ms.Workload([a], [chain(10_001)])",
    "the limit is 16": "ms.placeholder((1,) * 17)",
    "bytes; the limit": "ms.placeholder((1 << 30, 1 << 30))",
    "limit of 65536 operations": "sch.unroll(loop)",
    "at most 128 deep": "sch.split(loop, [None] + [1] * 128)",
    "GB of memory": "ms.tune(ms.Workload.from_op('matmul', m=400_000, n=400_000, k=8))",
    "needs 1,024.0 GB": "ms.compile(ms.Workload([], ms.compute(128 * 10**9, lambda i: i)))()",
}


@pytest.mark.parametrize("message", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_in_little_memory(message):
    program = (
        f"{PRELUDE}\ntry:\n    {PAST_A_LIMIT[message]}\nexcept ms.Error as error:\n    print(error)"
    )
    assert message in subprocess.check_output([sys.executable, "-c", program], text=True)


def chain(count, read):
    stage = a = ms.placeholder((64,), "int32")
    for _ in range(count):
        stage = ms.compute((64,), lambda i, last=stage: last[i] + last[read(i)] + 1)
    return ms.Workload([a], [stage])


@pytest.mark.large
@pytest.mark.parametrize("read", [lambda i: i, lambda i: (i + 1) % 64], ids=["twice", "shifted"])
def test_a_chain_of_stages_gives_code_in_proportion(read):
    lines = []
    for count in (20, 200):
        kernel, expected = ms.compile(chain(count, read)), np.arange(64, dtype="int32")
        result = kernel(expected)
        for _ in range(count):
            expected = expected + expected[read(np.arange(64))] + 1
        np.testing.assert_equal(result, expected)
        lines.append(kernel.source.count("\n"))
    assert lines[1] < 20 * lines[0]


def test_a_chain_inlined_by_hand_stays_a_graph():
    schedule = ms.Schedule(chain(200, lambda i: i))
    for stage in schedule.get_stages()[:-1]:
        schedule.compute_inline(stage)
    assert ms.build(schedule).source.count("\n") < 1000
    assert len(str(schedule)) < 10_000


def doubled(value, times):
    for _ in range(times):
        value = value + value
    return value


def under_conditions(a, i, count):
    value = ms.sum(a[i + (k := ms.reduce_axis(2))], k)
    for bound in range(count):
        value = ms.where(a[i] > bound, value, 0)
    return value


@pytest.mark.parametrize(
    ("limit", "element", "message"),
    [
        ("MAX_NODES", lambda a, i: sum(a[n] for n in range(30)), "operations"),
        ("MAX_NODES", lambda a, i: ms.sum(sum(a[n] for n in range(30)), K) + 1, "operations"),
        ("MAX_STAGES", lambda a, i: sum(ms.sum(a[K], K) for _ in range(51)), "stages"),
        ("MAX_CONDITIONS", lambda a, i: under_conditions(a, i, 51), "conditions"),
    ],
)
def test_a_stage_past_a_limit_is_refused_before_any_proof(monkeypatch, limit, element, message):
    proofs = []
    monkeypatch.setattr(limits, limit, 50)
    monkeypatch.setattr(stages, "refuse_certain_faults", proofs.append)
    a = ms.placeholder((64,))
    with pytest.raises(ms.WorkloadError, match=f"at most 50 {message}"):
        ms.compute((4,), lambda i: element(a, i))
    assert not proofs


def test_a_loop_that_builds_too_much_is_stopped(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 50)
    with pytest.raises(ms.WorkloadError, match="at most 50 operations"):
        doubled(ms.placeholder(())[()], 60)
