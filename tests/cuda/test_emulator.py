"""The emulator finds faults planted in sound, generated source."""

import pickle
import re

import numpy as np
import pytest

import metasched as ms
from metasched.codegen.cuda.pipeline import generate
from metasched.testing.emulator import EmulatedModule
from support.checking import small_integers
from support.gpu_schedules import tiled_matmul
from support.guarded import GPU, Judge
from support.products import pipelined_matmul
from support.workloads import opened, over_rows


def row_sums():
    schedule, _, (i, k) = opened(over_rows(ms.sum, (3, 200)), "B")
    schedule.bind(i, "blockIdx.x")
    schedule.bind(schedule.split(k, [None, 80])[1], "threadIdx.x")
    return schedule


def problem(schedule, pattern="", replacement="", which=0):
    """After changing one match in the kernel's text."""
    program = generate(schedule, GPU)
    start = program.source.index("__global__")
    found = list(re.compile(pattern).finditer(program.source, start))[which]
    source = program.source[: found.start()] + found.expand(replacement)
    source += program.source[found.end() :]
    judge = Judge(schedule.workload, small_integers(schedule.workload))
    return judge.emulated_problem(program, EmulatedModule(source))


BARRIER = r"__syncthreads\(\);"
FAULTS = {
    "no barrier after the copies": (tiled_matmul, BARRIER, "", 0, "unwritten shared memory"),
    "no barrier before the next copies": (tiled_matmul, BARRIER, "", 1, "race: .* shared memory"),
    "no barrier between warps": (row_sums, BARRIER, "", 0, "race|unwritten shared"),
    "a barrier for some threads": (
        row_sums,
        BARRIER,
        r"if (threadIdx.x < 50) \g<0>",
        0,
        "divergent barrier",
    ),
    "two barriers": (
        row_sums,
        BARRIER,
        r"if (threadIdx.x) \g<0>\nelse \g<0>",
        0,
        "divergent barrier",
    ),
    "a shuffle for some lanes": (
        row_sums,
        r"own\d+\[0\] = shuffle",
        r"if (threadIdx.x) \g<0>",
        0,
        "divergent shuffle",
    ),
    "absent lanes in a mask": (row_sums, "0xffffu", "0xffffffffu", 0, "divergent shuffle"),
    "all blocks on one result": (
        row_sums,
        r"  (buffer\d)\[\w+",
        r"  \1[0",
        0,
        "race: .* another block writes",
    ),
    "a read before a buffer": (
        row_sums,
        r"= (buffer\d)\[",
        r"= \1[-1 + ",
        0,
        "out-of-bounds access: thread 0 reads",
    ),
    "a write past a buffer": (
        row_sums,
        r"  (buffer\d)\[",
        r"  \1[1 + ",
        0,
        "out-of-bounds access: thread 0 writes",
    ),
    "a write to an input": (
        row_sums,
        r"  buffer\d\[",
        "  ((float*)buffer0)[",
        0,
        "write to an input",
    ),
    "one shared array into the next": (
        tiled_matmul,
        r"  shared0\[",
        r"\g<0>160 + ",
        0,
        "out-of-bounds access to an array",
    ),
    "past a thread's own array": (
        row_sums,
        r"(own\d+)\[0\] =",
        r"\1[threadIdx.x] =",
        0,
        "out-of-bounds access to an array",
    ),
    "a misaligned global load": (
        tiled_matmul,
        r"load<4>\(buffer\d\[",
        r"\g<0>2 + ",
        0,
        "misaligned",
    ),
    "a misaligned shared array": (tiled_matmul, r"arena \+ 0", "arena + 4", 0, "misaligned"),
    "an index that overflows": (
        row_sums,
        r"= threadIdx.x;",
        "= (int)threadIdx.x + 2147483647;",
        0,
        "signed overflow",
    ),
    "no wait for a copy": (pipelined_matmul, r"wait_for_all_but_1\(\);", "", 0, "unfinished copy"),
    "a copy that is never committed": (
        pipelined_matmul,
        r"commit_copies\(\);",
        "",
        -1,
        "unfinished copy",
    ),
    "no barrier after a wait": (pipelined_matmul, BARRIER, "", 0, "unwritten shared memory"),
    "a product for some lanes": (
        pipelined_matmul,
        r"mma_f16\(",
        r"if (threadIdx.x) \g<0>",
        0,
        "divergent instruction",
    ),
    "a misaligned row of a matrix": (
        pipelined_matmul,
        r"_matrices\(.*shared0\[",
        r"\g<0>4 + ",
        0,
        "misaligned",
    ),
    "a missing store": (row_sums, r"  buffer\d\[.*", "", 0, "3 of 3 elements wrong"),
}


@pytest.mark.parametrize("make", [tiled_matmul, row_sums, pipelined_matmul])
def test_sound_code_has_no_fault(make):
    assert problem(make()) is None


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_named(fault):
    make, *change, message = FAULTS[fault]
    assert re.search(message, problem(make(), *change) or "")


def test_it_is_called_like_a_kernel_and_runs_what_nvrtc_gets():
    schedule = row_sums()
    kernel, ones = ms.testing.emulate(schedule, "cuda/sm_80"), np.ones((3, 200), "float32")
    assert kernel.source == ms.build(schedule, "cuda/sm_80").source
    assert list(pickle.loads(pickle.dumps(kernel.bind(A=ones)))()) == [200] * 3
    with pytest.raises(ms.ArgumentError, match="'A' has shape"):
        kernel(ones[1:])
    with pytest.raises(ms.TargetError, match="only GPUs are emulated"):
        ms.testing.emulate(schedule, "cpu")


def test_without_a_compiler_it_says_so(monkeypatch):
    monkeypatch.setenv("METASCHED_GXX", "no-such-compiler")
    with pytest.raises(ms.Error, match=r"needs g\+\+ 12 or later"):
        ms.testing.emulate(row_sums())
