"""A reduction with several results along its rows is one kernel."""

import pytest

import metasched as ms
from metasched.codegen.cuda.pipeline import generate
from metasched.search.untuned import likeliest_schedule
from support.checking import assert_right_on_gpu
from support.guarded import GPU


def over_a_row(reduce, length, term):
    k = ms.reduce_axis(length)
    return reduce(term(k), k)


def norm_with_its_statistics(x):
    rows, n = x.shape
    total = ms.compute((rows,), lambda i: over_a_row(ms.sum, n, lambda k: x[i, k]))
    mean = ms.compute((rows,), lambda i: total[i] / 200)
    centred = ms.compute(x.shape, lambda i, j: x[i, j] - mean[i])
    spread = ms.compute((rows,), lambda i: over_a_row(ms.sum, n, lambda k: centred[i, k] ** 2))
    scale = ms.compute((rows,), lambda i: 1 / ms.sqrt(spread[i] / 200 + 1e-5))
    return [ms.compute(x.shape, lambda i, j: centred[i, j] * scale[i]), mean, scale]


def shares_and_their_total(x):
    rows, n = x.shape
    total = ms.compute((rows,), lambda i: over_a_row(ms.sum, n, lambda k: abs(x[i, k])))
    return [total, ms.compute(x.shape, lambda i, j: x[i, j] / (1 + total[i]))]


def softmax_with_its_logarithm(x):
    rows, n = x.shape
    peak = ms.compute((rows,), lambda i: over_a_row(ms.max, n, lambda k: x[i, k]))
    weights = ms.compute(x.shape, lambda i, j: ms.exp(x[i, j] - peak[i]))
    total = ms.compute((rows,), lambda i: over_a_row(ms.sum, n, lambda k: weights[i, k]))
    shares = ms.compute(x.shape, lambda i, j: weights[i, j] / total[i])
    return [shares, ms.compute((rows,), lambda i: ms.log(total[i]) + peak[i])]


def untuned(outputs_of, shape):
    x = ms.placeholder(shape)
    return likeliest_schedule(ms.design_space(ms.Workload([x], outputs_of(x)), GPU))


@pytest.mark.parametrize(
    "make", [norm_with_its_statistics, shares_and_their_total, softmax_with_its_logarithm]
)
def test_all_results_come_from_one_kernel(make):
    shapes = [(8192, 1024), (ms.dim("rows", 512), ms.dim("n", 512)), (5, 203)]
    schedules = [untuned(make, shape) for shape in shapes]
    assert [len(generate(each, GPU).run) for each in schedules] == [1, 1, 1]
    assert_right_on_gpu(schedules[-1])


def test_a_result_that_needs_other_rows_gets_a_kernel_of_its_own():
    def outputs_of(x):
        total = ms.compute((5,), lambda i: over_a_row(ms.sum, 203, lambda k: x[i, k]))
        return [total, ms.compute(x.shape, lambda i, j: x[i, j] + total[i] - total[4 - i])]

    schedule = untuned(outputs_of, (5, 203))
    assert len(generate(schedule, GPU).run) == 2
    assert_right_on_gpu(schedule)
