"""Workloads on which other compilers crashed or found no schedule."""

import math

import numpy as np
import pytest

import metasched as ms
from metasched.codegen.cuda.nvrtc import compile_cubin
from metasched.search.candidate import as_candidate
from metasched.target.gpus import DESCRIBED_GPUS
from support.checking import assert_gives, assert_samples_right, sampled
from support.workloads import elementwise, gather, over_rows


def test_case_14_a_gather_with_no_indices_tunes():
    kernel = ms.tune(gather(count=0), trials=3).kernel
    assert kernel(np.ones((10, 3), "float32"), np.zeros(0, "int64")).shape == (0, 3)
    emulated = ms.testing.emulate(ms.compile(kernel.workload, "cuda/sm_90").schedule)
    assert emulated(np.ones((10, 3), "float32"), np.zeros(0, "int64")).shape == (0, 3)


def test_case_14_sums_of_empty_rows():
    assert_gives(over_rows(ms.sum, (3, 0)), [np.zeros((3, 0), "float32")], [0, 0, 0], count=3)


def test_case_15_a_result_of_rank_0():
    workload = ms.Workload.from_op("max", rows=8, cols=8, axis="all")
    values = np.arange(64, dtype="float32").reshape(8, 8)
    assert ms.compile(workload)(values).shape == ()
    assert_gives(workload, [values], 63)


@pytest.mark.parametrize("target", ["cpu", "cpu/x86-64-v3", "cpu/x86-64-v4", "cpu/neoverse-v2"])
def test_case_15_one_element_has_a_schedule_on_every_target(target):
    workload = elementwise(lambda a, b: a + b, (1,), "float32", "float32")
    schedule = ms.design_space(workload, target).sample(0)
    assert "fadd" in ms.build(schedule, target).source
    assert ms.build(schedule)(np.float32([1]), np.float32([2])) == [3]


@pytest.mark.parametrize("target", [f"cuda/{name}" for name in DESCRIBED_GPUS])
def test_case_15_one_element_has_a_schedule_on_every_gpu(target):
    workload = elementwise(lambda a, b: a + b, (1,), "float32", "float32")
    kernel = ms.testing.emulate(ms.design_space(workload, target).sample(0), target)
    assert kernel(np.float32([1]), np.float32([2])) == [3]
    assert compile_cubin(kernel.source, kernel.target.gpu.sm).code


@pytest.mark.large
def test_case_16_float16_layers():
    dense = {"batch": 1, "in_features": 512, "out_features": 1000, "bias": True}
    batched = {"batch": 100, "m": 32, "n": 32, "k": 32}
    for name, params in (("dense", dense), ("batch_matmul", batched)):
        assert_samples_right(
            ms.Workload.from_op(name, dtype="float16", **params), count=6, on_gpu=1
        )


@pytest.mark.large
def test_case_17_a_huge_matmul_samples_featurizes_and_compiles():
    for schedule, target in sampled(ms.Workload.from_op("matmul", m=8192, n=8192, k=14336), 6):
        features = as_candidate(schedule, target).features
        assert all(math.isfinite(value) and value >= 0 for value in features.values.flat)
        source = ms.build(schedule, target).source
        if target.kind == "cuda":
            assert features.estimate > 0.02 and compile_cubin(source, 90).code
        else:
            assert features.estimate > 1 and "fmul" in source


def test_case_18_certain_faults_are_refused_at_definition():
    a, k = ms.placeholder((3,), name="A"), ms.reduce_axis(64)
    with pytest.raises(ms.WorkloadError, match=r"tensor 'A'.* from 0 to 63"):
        ms.compute((), lambda: ms.sum(a[k], k))
    with pytest.raises(ms.WorkloadError, match="conditions"):
        ms.compute((3,), lambda i: (a[i] > 0) + (a[i] < 1))
