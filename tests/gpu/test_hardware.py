"""What emulation proves of the source, shown of the machine code."""

import random
from functools import partial

import numpy as np
import pytest

import metasched as ms
from fuzz.gpu_schedules import random_gpu_schedule
from fuzz.trial import trials_of
from fuzz.workloads import load, random_arguments, random_workload
from metasched.ops.catalogue import OPERATORS
from metasched.runner.data import make_example
from support import operations
from support.guarded import Judge
from support.products import PRODUCTS
from support.recurrences import EXAMPLES, iir_filter, network, selective_scan
from support.workloads import linear_recurrence

pytestmark = pytest.mark.usefixtures("hardware")


def assert_right(schedule, judge):
    try:
        outputs = ms.build(schedule, "cuda")(*judge.arrays, dims=judge.dims)
    except ms.BoundsError:
        assert judge.reference_raises(), schedule.trace
    else:
        assert judge.expectation.mismatch(outputs) is None, schedule.trace


@pytest.mark.parametrize("seed", range(100))
def test_random_schedules(seed):
    rng = random.Random(seed)
    workload = load(random_workload(rng))
    judge = Judge(workload, *random_arguments(workload, seed))
    for _ in range(3):
        assert_right(random_gpu_schedule(workload, rng), judge)


@pytest.mark.parametrize("seed", range(1, 1000, 20))
def test_random_schedules_of_scans(seed):
    for trial in trials_of(seed, 3, "cuda"):
        schedule = trial.trace.replay()
        arguments = random_arguments(schedule.workload, seed, finite=True)
        assert_right(schedule, Judge(schedule.workload, *arguments))


@pytest.mark.parametrize("seed", range(40))
def test_random_schedules_for_tensor_cores(seed):
    for trial in trials_of(seed, 2, "tensor-cores"):
        schedule = trial.trace.replay()
        arguments = random_arguments(schedule.workload, seed, finite=True)
        judge = Judge(schedule.workload, *arguments, rounded=schedule.trace.rounds_more)
        assert_right(schedule, judge)


@pytest.mark.parametrize("name", PRODUCTS)
def test_the_untuned_choice_on_tensor_cores(name):
    workload = PRODUCTS[name][0]()
    example = make_example(workload, None, {}, 0)
    expectation = example.loose_expectation or example.expectation
    assert expectation.mismatch(ms.compile(workload, "cuda")(*example.inputs)) is None


@pytest.mark.parametrize("shape", [(5_000_003, 1), (3, 1 << 20), (2000, 2000), (100_000, 40)])
@pytest.mark.parametrize("axis", [0, 1])
def test_large_scans_keep_their_order(shape, axis):
    workload = linear_recurrence(shape, axis, reverse=shape[0] % 2)
    schedule = ms.compile(workload, "cuda").schedule
    assert_right(schedule, Judge(workload, *random_arguments(workload, 0)))


@pytest.mark.parametrize("name", OPERATORS)
def test_the_untuned_choice_of_every_operator(name):
    workload = ms.Workload.from_op(name)
    example = make_example(workload, None, {}, 0)
    assert example.expectation.mismatch(ms.compile(workload, "cuda")(*example.inputs)) is None


@pytest.mark.parametrize(
    "make",
    [
        *EXAMPLES,
        partial(selective_scan, 256, 1536, 16),
        partial(iir_filter, 512, 4096),
        partial(network, 4, 32, 256),
    ],
)
def test_sampled_schedules_of_recurrences(make):
    example = make()
    space = ms.design_space(example.workload, "cuda")
    judge = Judge(example.workload, example.arrays())
    for schedule in [space.derive({}), *map(space.sample, range(4))]:
        outputs = ms.build(schedule, "cuda")(*judge.arrays)
        assert judge.expectation.mismatch(outputs) is None, schedule.trace


@pytest.mark.parametrize("dtype", operations.DTYPES)
def test_every_operation(dtype):
    operations.check(dtype, lambda schedule: ms.build(schedule, "cuda"))


def test_case_13_offsets_beyond_32_bits():
    a, array = ms.placeholder((65537, 32768), "uint8"), np.zeros((65537, 32768), "uint8")
    array[-1, -1] = 7
    workload = ms.Workload([a], [ms.compute((65537,), lambda i: a[i, 32767])])
    result = ms.compile(workload, "cuda")(array)
    assert (result[-1], result.sum()) == (7, 7)
