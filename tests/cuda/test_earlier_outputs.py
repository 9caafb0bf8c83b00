"""An output that a later output needs is stored by that one's kernel."""

import pytest

import metasched as ms
from metasched import ops
from metasched.codegen.cuda.pipeline import generate
from metasched.search.untuned import likeliest_schedule
from support.checking import assert_right_on_gpu, assert_samples_right
from support.guarded import GPU


def residual_and_its_norm(x, y):
    return [total := ops.add(x, y), ops.rms_norm(total)]


def product_and_its_activation(x, y):
    return [product := ops.dense(x, y), ops.gelu(product)]


def three_in_a_row(x, y):
    return [product := ops.dense(x, y), positive := ops.relu(product), ops.add(positive, product)]


def factor_and_its_product(x, y):
    return [total := ops.add(x, y), ops.dense(total, y)]


def product_and_its_norm(x, y):
    return [product := ops.dense(x, y), ops.rms_norm(product)]


def product_and_its_transpose(x, y):
    return [product := ops.dense(x, y), ops.transpose(product, (1, 0))]


def workload_of(make, dtype, size=37):
    inputs = [ms.placeholder((size, size), dtype) for _ in range(2)]
    return ms.Workload(inputs, make(*inputs))


def untuned(workload):
    return likeliest_schedule(ms.design_space(workload, GPU))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "make", [residual_and_its_norm, product_and_its_activation, three_in_a_row]
)
def test_they_are_one_kernel(make, dtype):
    schedules = [untuned(workload_of(make, dtype, size)) for size in (2048, 37)]
    assert [len(generate(each, GPU).run) for each in schedules] == [1, 1]
    assert_right_on_gpu(schedules[-1])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "make", [factor_and_its_product, product_and_its_norm, product_and_its_transpose]
)
def test_nothing_is_computed_again_where_no_kernel_would_be_saved(make, dtype):
    assert "recompute" not in str(untuned(workload_of(make, dtype, 2048)).trace)


@pytest.mark.large
@pytest.mark.parametrize("make", [residual_and_its_norm, three_in_a_row])
def test_samples_are_right(make):
    assert_samples_right(workload_of(make, "float16"), count=0, on_gpu=4)
