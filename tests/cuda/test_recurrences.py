"""Recurrences on a GPU, under emulation. NVRTC must take each kernel too."""

import numpy as np
import pytest

import metasched as ms
from metasched.codegen.cuda.nvrtc import compile_cubin
from metasched.codegen.cuda.pipeline import generate
from support.checking import assert_right_on_gpu
from support.guarded import GPU
from support.recurrences import EXAMPLES, iir_filter, network, selective_scan


def derived(example, *, alone):
    """With a thread for each tile, or a block."""
    workload = example.workload
    (loop,) = workload.steps
    key = f"{workload.definitions.index(loop)}.alone", 0
    return ms.design_space(workload, GPU).derive({key: alone})


def test_a_thread_takes_a_filter_through_its_steps():
    example = iir_filter(channels=40)
    assert_right_on_gpu(derived(example, alone=True), *example.arrays())


def test_a_block_shares_the_steps_of_a_network():
    example = network(units=40, reverse=True)
    assert_right_on_gpu(derived(example, alone=False), *example.arrays())


@pytest.mark.large
@pytest.mark.parametrize("make", EXAMPLES)
def test_each_example_is_right_in_threads_and_in_blocks(make):
    example = make()
    for alone in (True, False):
        assert_right_on_gpu(derived(example, alone=alone), *example.arrays())


def rotation(size):
    """Every step reads across the whole state."""
    x = ms.placeholder((3, size))

    def step(t, h):
        return ms.compute(h.shape, lambda j: h[size - 1 - j] * 2 + x[t, j]), ()

    return ms.Workload([x], [ms.recurrence(3, step, ms.compute((size,), lambda j: j * 1.0))[0]])


@pytest.mark.parametrize("size", [pytest.param(20_000, marks=pytest.mark.large), ms.dim("n", 70)])
def test_a_state_that_a_block_may_not_hold_lies_in_global_memory(size):
    schedule = ms.design_space(rotation(size), GPU).derive({})
    kernel = generate(schedule, GPU).run[0]
    assert kernel.block != (1, 1, 1) and not kernel.shared_bytes
    assert_right_on_gpu(schedule)


@pytest.mark.large
def test_so_does_one_that_a_thread_may_not_hold():
    assert_right_on_gpu(ms.Schedule(rotation(ms.dim("n", 70))))


@pytest.mark.large
def test_an_index_that_depends_on_the_state_is_checked_in_order():
    table = ms.placeholder((6,), "int32")

    def step(t, at):
        return ms.compute(at.shape, lambda j: table[at[j]]), ()

    last, _ = ms.recurrence(3, step, ms.compute((2,), lambda j: j.astype("int32")))
    kernel = ms.testing.emulate(ms.design_space(ms.Workload([table], [last]), GPU).derive({}))
    assert kernel(np.int32([2, 3, 4, 5, 9, 8])).tolist() == [9, 8]
    with pytest.raises(ms.BoundsError):
        kernel(np.int32([2, 3, 4, 6, 0, 0]))


@pytest.mark.large
def test_a_step_may_sort_a_row_of_any_length():
    x = ms.placeholder((3, ms.dim("n", 9)))

    def step(t, h):
        ordered = ms.ops.sort(h)
        return ms.compute(h.shape, lambda j: ordered[j] + x[t, j]), ()

    last, _ = ms.recurrence(3, step, ms.compute(x.shape[1:], lambda j: x[0, j]))
    assert_right_on_gpu(ms.design_space(ms.Workload([x], [last]), GPU).derive({}))


def test_a_selective_scan_is_one_kernel_with_its_state_in_registers():
    program = generate(derived(selective_scan(2048, 1536, 16), alone=True), GPU)
    (usage,) = compile_cubin(program.source, 90).usage.values()
    assert (usage.spilled_bytes, usage.stack_bytes, program.scratch_bytes) == (0, 0, ())
    assert "__syncthreads" not in program.source


def test_blocks_cannot_share_a_step():
    schedule = ms.Schedule(network().workload)
    schedule.bind(schedule.get_loops("rnn")[1], "blockIdx.x")
    with pytest.raises(ms.ScheduleError, match="blocks cannot wait"):
        generate(schedule, GPU)


def test_threads_are_bound_outside_the_steps_or_inside():
    schedule = ms.Schedule(network().workload)
    steps, batch, units = schedule.get_loops("rnn")
    schedule.reorder(batch, steps)
    schedule.bind(batch, "threadIdx.y")
    schedule.bind(units, "threadIdx.x")
    with pytest.raises(ms.ScheduleError, match="all be outside its steps, or all inside"):
        generate(schedule, GPU)
