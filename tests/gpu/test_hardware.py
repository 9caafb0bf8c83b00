"""What emulation proves of the source, shown of the machine code."""

import random

import numpy as np
import pytest

import metasched as ms
from fuzz.gpu_schedules import random_gpu_schedule
from fuzz.workloads import load, random_arguments, random_workload
from metasched.ops.catalogue import OPERATORS
from metasched.runner.data import make_example
from support import operations
from support.guarded import Judge

pytestmark = pytest.mark.usefixtures("hardware")


@pytest.mark.parametrize("seed", range(100))
def test_random_schedules(seed):
    rng = random.Random(seed)
    workload = load(random_workload(rng))
    judge = Judge(workload, *random_arguments(workload, seed))
    for _ in range(3):
        schedule = random_gpu_schedule(workload, rng)
        try:
            outputs = ms.build(schedule, "cuda")(*judge.arrays, dims=judge.dims)
        except ms.BoundsError:
            assert judge.reference_raises(), schedule.trace
        else:
            assert judge.expectation.mismatch(outputs) is None, schedule.trace


@pytest.mark.parametrize("name", OPERATORS)
def test_the_untuned_choice_of_every_operator(name):
    workload = ms.Workload.from_op(name)
    example = make_example(workload, None, {}, 0)
    assert example.expectation.mismatch(ms.compile(workload, "cuda")(*example.inputs)) is None


@pytest.mark.parametrize("dtype", operations.DTYPES)
def test_every_operation(dtype):
    operations.check(dtype, lambda schedule: ms.build(schedule, "cuda"))


def test_case_13_offsets_beyond_32_bits():
    a, array = ms.placeholder((65537, 32768), "uint8"), np.zeros((65537, 32768), "uint8")
    array[-1, -1] = 7
    workload = ms.Workload([a], [ms.compute((65537,), lambda i: a[i, 32767])])
    result = ms.compile(workload, "cuda")(array)
    assert (result[-1], result.sum()) == (7, 7)
