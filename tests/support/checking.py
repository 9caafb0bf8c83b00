"""The checks that most tests end in."""

import numpy as np

import metasched as ms
from metasched.ir.sizes import tensor_shape
from metasched.workload import typical_dims
from support.guarded import (
    GPU,
    Judge,
    distinct_kernels,
    first_problem,
    kernels_problem,
    runnable_targets,
)


def small_integers(workload, seed=0, **dims):
    """An array for each input. Dims default to their typical sizes."""
    rng = np.random.default_rng(seed)
    dims = typical_dims(workload) | dims
    return [
        np.asarray(rng.integers(-3, 4, tensor_shape(workload, tensor, dims))).astype(
            tensor.dtype.numpy
        )
        for tensor in workload.inputs
    ]


def assert_right(schedule, *arrays, dims=None):
    """On each instruction set, between guard pages, and again from its trace's JSON."""
    workload = schedule.workload
    judge = Judge(workload, arrays or small_integers(workload), dims)
    assert str(ms.Trace.from_json(schedule.trace.to_json(), workload).replay()) == str(schedule)
    for target in runnable_targets():
        assert first_problem(schedule, [judge], target) is None, f"{target}\n{schedule}"


def assert_right_on_gpu(schedule, *arrays, dims=None):
    """Under emulation, and again from its trace's JSON."""
    workload = schedule.workload
    judge = Judge(workload, arrays or small_integers(workload), dims)
    assert str(ms.Trace.from_json(schedule.trace.to_json(), workload).replay()) == str(schedule)
    assert first_problem(schedule, [judge], GPU) is None, str(schedule)


def callable_kernel(schedule, target):
    return (ms.testing.emulate if target.kind == "cuda" else ms.build)(schedule, target)


def sampled(workload, count, on_gpu=None):
    """The plain schedule, then samples of the design space, each with the target that it is for.

    By default, half as many again are a GPU's.
    """
    targets = runnable_targets()
    yield ms.Schedule(workload), targets[0]
    for seed in range(count):
        target = targets[seed % len(targets)]
        yield ms.design_space(workload, target).sample(seed), target
    for seed in range(count // 2 if on_gpu is None else on_gpu):
        yield ms.design_space(workload, GPU).sample(seed), GPU


def assert_samples_right(workload, *argument_sets, count=12, on_gpu=None):
    judges = [Judge(workload, arrays) for arrays in argument_sets or [small_integers(workload)]]
    for kernel in distinct_kernels(sampled(workload, count, on_gpu)):
        assert kernels_problem(kernel, judges) is None, f"{kernel.target}\n{kernel.schedule.trace}"


def assert_gives(workload, arrays, expected, count=12):
    """Exactly this result under sampled schedules, which are also tried on random data."""
    rng = np.random.default_rng(0)
    varied = [
        rng.integers(-3, 4, array.shape).astype(array.dtype) if array.dtype.kind == "f" else array
        for array in map(np.asarray, arrays)
    ]
    judges = [Judge(workload, varied)]
    for kernel in distinct_kernels(sampled(workload, count)):
        which = f"{kernel.target}\n{kernel.schedule.trace}"
        np.testing.assert_equal(kernel(*arrays), expected, which)
        assert kernels_problem(kernel, judges) is None, which
