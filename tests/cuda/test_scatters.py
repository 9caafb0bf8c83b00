"""Scatters on a GPU, under emulation."""

import numpy as np
import pytest

import metasched as ms
from metasched.codegen.cuda.pipeline import generate
from metasched.schedule.core import choices_of
from metasched.testing.emulator import EmulatedModule
from support.checking import assert_right_on_gpu
from support.guarded import GPU, Judge
from support.workloads import cache_write, scattered_rows


def histogram(count, bins, dtype="int32", reducer=ms.sum):
    x, w = ms.placeholder(count, "int32", values=(0, bins)), ms.placeholder(count, dtype)
    target = ms.placeholder(bins, dtype)
    y = ms.scatter(target, count, lambda k: (x[k], w[k]), reducer, name="y")
    return ms.Workload([x, w, target], [y])


def arguments(workload, bins, **dims):
    """The first input holds the indices."""
    rng = np.random.default_rng(0)
    shapes = [[dims.get(str(size), size) for size in tensor.shape] for tensor in workload.inputs]
    arrays = [rng.integers(0, bins, shapes[0]), *(rng.integers(-9, 10, x) for x in shapes[1:])]
    pairs = zip(arrays, workload.inputs, strict=True)
    return [np.asarray(array).astype(tensor.dtype.numpy) for array, tensor in pairs]


def way_of(schedule):
    return next(
        (x.value for (name, _), x in choices_of(schedule).items() if "sharing" in name), None
    )


def shared_as(workload, way):
    schedule = ms.design_space(workload, GPU).derive({("0.sharing", 0): way})
    assert way_of(schedule) == way
    return schedule


@pytest.mark.parametrize(
    ("workload", "ways"),
    [
        (histogram(1 << 24, 256), {"shared"}),
        (histogram(1 << 24, 1 << 16), {"global"}),
        (scattered_rows(1 << 20, 100, 64, ms.sum), {"copies"}),
        (scattered_rows(1 << 17, 1 << 16, 64, ms.sum), {"owners", "copies"}),
        (scattered_rows(1 << 17, 1 << 16, 64, ms.sum, float_atomics=True), {"global"}),
        (scattered_rows(1 << 20, 1 << 20, 1, None), {"global"}),
        (scattered_rows(4, 1 << 16, 1024, None), {"owners"}),
    ],
)
def test_the_untuned_choice(workload, ways):
    assert way_of(ms.compile(workload, GPU).schedule) in ways


@pytest.mark.parametrize(
    ("way", "reducer"),
    [
        ("shared", ms.sum),
        ("global", None),
        *(
            pytest.param(*each, marks=pytest.mark.large)
            for each in [("global", ms.sum), ("copies", ms.max), ("owners", None)]
        ),
    ],
)
def test_each_way_of_sharing(way, reducer):
    workload = scattered_rows(150, 7, 3, reducer, float_atomics=True)
    assert_right_on_gpu(shared_as(workload, way), *arguments(workload, 7))


@pytest.mark.large
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_each_atomic_operation(dtype):
    def combine(a, b):
        first = a[0] + b[0], ms.minimum(a[1], b[1]), ms.maximum(a[2], b[2])
        return *first, a[3] & b[3], a[4] | b[4], a[5] ^ b[5]

    limits = np.iinfo(dtype)
    identity = (0, limits.max, limits.min, -1 if limits.min else limits.max, 0, 0)
    x, w = ms.placeholder(70, "int32"), ms.placeholder(70, dtype)
    outputs = ms.scatter(5, 70, lambda k: (x[k], (w[k],) * 6), ms.reducer(combine, identity))
    workload = ms.Workload([x, w], outputs)
    assert_right_on_gpu(shared_as(workload, "shared"), *arguments(workload, 5))


@pytest.mark.large
def test_a_long_sum_keeps_its_levels_in_scratch():
    workload = scattered_rows(ms.dim("n"), ms.dim("b"), 2, ms.sum)
    schedule = shared_as(workload, "owners")
    assert generate(schedule, GPU).scratch_bytes[1:]
    assert_right_on_gpu(schedule, *arguments(workload, 2, n=3000, b=3))


def test_a_sum_with_a_comparison_becomes_one():
    x, k = ms.placeholder(1 << 20, "int32"), ms.reduce_axis(1 << 20)
    counts = ms.compute((256,), lambda b: ms.sum(1, k, where=x[k] == b))
    trace = ms.compile(ms.Workload([x], [counts]), GPU).schedule.trace
    assert {"scatter", "atomic"} <= {step.primitive for step in trace.steps}


@pytest.mark.parametrize(("weight", "kind"), [(1, "int"), (1 << 30, "long long")])
def test_a_block_counts_in_32_bits_if_they_suffice(weight, kind):
    x = ms.placeholder(300, "int32")
    workload = ms.Workload([x], [ms.scatter(3, 300, lambda k: (x[k], weight), ms.sum)])
    assert f"{kind} (&shared0)[3]" in generate(shared_as(workload, "shared"), GPU).source


def test_a_write_into_a_cache_launches_the_same_whatever_its_length():
    kernel = ms.testing.emulate(ms.compile(cache_write(ms.dim("rows", 1000), 3), GPU).schedule)
    grids = [[each.blocks({"rows": n}) for each in kernel._program.run] for n in (9, 100_000)]
    assert grids[0] == grids[1]
    cache, new = np.zeros((2, 9, 8), "float32"), np.ones((2, 3, 8), "float32")
    with pytest.raises(ms.BoundsError):
        kernel(7, new, cache)
    assert kernel(5, new, cache) is cache
    assert cache.sum((0, 2)).tolist() == [0] * 5 + [16] * 3 + [0]


@pytest.mark.parametrize(
    ("workload", "scope", "cause"),
    [
        (histogram(9, 4, "float32"), "global", "float_atomics=True"),
        (histogram(9, 4, "int8"), "global", "32 and 64 bits"),
        (histogram(9, 4, reducer=ms.prod), "global", "atomics only for"),
        (histogram(9, 4, reducer=None), "shared", "must be 'global'"),
        (histogram(9, 4), "local", "scope"),
    ],
)
def test_refused_atomics(workload, scope, cause):
    with pytest.raises(ms.ScheduleError, match=cause):
        ms.Schedule(workload).atomic("y", scope)


def test_updates_that_may_meet_are_bound_only_with_atomics():
    schedule = ms.Schedule(histogram(9, 4))
    updates, bins = schedule.get_loops("y")
    with pytest.raises(ms.ScheduleError, match="use atomic"):
        schedule.bind(updates, "threadIdx.x")
    schedule.atomic("y")
    with pytest.raises(ms.ScheduleError, match="for GPUs"):
        ms.build(schedule, "cpu")
    schedule.bind(bins, "threadIdx.x")
    with pytest.raises(ms.ScheduleError, match="chosen by the indices"):
        ms.build(schedule, GPU)


@pytest.mark.large
def test_the_emulator_finds_a_plain_read_among_atomics():
    workload = histogram(600, 4)
    program = generate(shared_as(workload, "shared"), GPU)
    hasty = "".join(program.source.rsplit("__syncthreads();", 1))
    problem = Judge(workload, arguments(workload, 4)).emulated_problem(
        program, EmulatedModule(hasty)
    )
    assert "race" in problem


def test_consent_is_in_the_json_only_when_it_is_given():
    plain, allowing = (scattered_rows(4, 4, 4, ms.sum, float_atomics=x) for x in (False, True))
    assert "float_atomics" not in plain.to_json()
    assert ms.Workload.from_json(allowing.to_json()).key == allowing.key != plain.key
