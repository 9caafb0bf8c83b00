"""Samples with every option equally likely, at sizes that take several blocks and steps."""

import random

import pytest

import metasched as ms
from fuzz.gpu_schedules import any_sample
from metasched.runner.data import make_example
from metasched.workload import typical_dims
from support.guarded import GPU, Judge, first_problem

IMAGE = {"height": 10, "width": 14, "in_channels": 12, "out_channels": 24, "padding": 1}
WORKLOADS = {
    "even": ("matmul", {"m": 64, "n": 96, "k": 64}),
    "primes": ("matmul", {"m": 67, "n": 71, "k": 53}),
    "dims": ("matmul", {"m": ms.dim("m", 45), "n": ms.dim("n", 70), "k": ms.dim("k", 50)}),
    "deep": ("matmul", {"m": 8, "n": 12, "k": 2100}),
    "vector": ("matmul", {"m": 1, "n": 200, "k": 1100}),
    "half": ("dense", {"batch": 40, "in_features": 72, "out_features": 48, "dtype": "float16"}),
    "batched": ("batch_matmul", {"batch": 5, "m": 20, "n": 24, "k": 36, "dtype": "float64"}),
    "convolution": ("conv2d_bn_relu", IMAGE),
    "strided": ("conv2d", IMAGE | {"stride": 2, "dilation": 2, "groups": 2}),
    "transposed": ("conv_transpose2d", IMAGE | {"height": 4, "width": 5, "stride": 2}),
    "attention": ("attention", {"heads": 2, "tokens": 36, "head_dim": 20}),
    "grouped": ("conv2d", IMAGE | {"in_channels": 16, "out_channels": 32, "groups": 4}),
    "norm": ("layer_norm", {"rows": 19, "cols": 1100}),
}


@pytest.mark.parametrize(
    "count", [pytest.param(4, marks=pytest.mark.large), pytest.param(20, marks=pytest.mark.long)]
)
@pytest.mark.parametrize("name", WORKLOADS)
def test_they_are_right(name, count):
    op, params = WORKLOADS[name]
    workload, rng = ms.Workload.from_op(op, **params), random.Random(count)
    judge = Judge(workload, make_example(workload, None, typical_dims(workload), 0).inputs)
    for _ in range(count):
        schedule = any_sample(workload, rng)
        assert first_problem(schedule, [judge], GPU) is None, schedule.trace


@pytest.mark.parametrize("shape", [(3, 36, 20), (1, 37, ms.dim("n", 45))])
def test_transposes_are_right(shape):
    x, rng = ms.placeholder(shape), random.Random(0)
    workload = ms.Workload([x], [ms.ops.transpose(x, (0, 2, 1))])
    judge = Judge(workload, make_example(workload, None, typical_dims(workload), 0).inputs)
    schedules = [any_sample(workload, rng) for _ in range(3)]
    assert any("threadIdx.y" in str(each) for each in schedules)
    for schedule in schedules:
        assert first_problem(schedule, [judge], GPU) is None, schedule.trace
