"""The search measures one schedule for each fingerprint, so equal ones must mean equal code."""

import random
from contextlib import suppress
from dataclasses import replace

import pytest

import metasched as ms
from fuzz.gpu_schedules import random_gpu_schedule
from fuzz.schedules import random_schedule
from fuzz.workloads import load, random_workload
from metasched.codegen import pipeline
from metasched.codegen.cuda import pipeline as cuda_pipeline
from metasched.ir.nodes import ONE
from metasched.schedule.analysis.fingerprint import fingerprint
from metasched.schedule.analysis.summary import summarize
from metasched.schedule.core import choices_of, state_of
from metasched.schedule.gpu.launch import checked_launch
from metasched.search.mutators import neighbours
from support.guarded import GPU

CPU = ms.Target("cpu/x86-64-v4", threads=4)
TARGETS = pytest.mark.parametrize("target", [CPU, GPU], ids=["cpu", "cuda"])


def fingerprint_of(schedule):
    return fingerprint(summarize(state_of(schedule)))


def code_of(schedule, target):
    generate = cuda_pipeline.generate if target is GPU else pipeline.generate
    return generate(renumbered(schedule), target).source


def renumbered(schedule):
    """With each stage's loops numbered from the outside, and those of one iteration last.

    The numbers decide nothing but the order of the terms in an index, as in `a + b` or `b + a`.
    """
    state, numbers = state_of(schedule), {}
    for group in summarize(state):
        for id, nest in group.nests.items():
            running = [loop.site.loop for loop in nest.loops if loop.extent is not ONE]
            order = dict.fromkeys([*running, *range(len(nest.stage.loops))])
            numbers[id] = {old: new for new, old in enumerate(order)}

    def of_stage(stage):
        def new(loops):
            return tuple(numbers[stage.id][loop] for loop in loops)

        site = stage.site
        return stage._replace(
            loops=tuple(stage.loops[old] for old in numbers[stage.id]),
            roots=new(stage.roots),
            leaves=new(stage.leaves),
            relations=tuple(
                each._replace(whole=numbers[stage.id][each.whole], parts=new(each.parts))
                for each in stage.relations
            ),
            site=site and site._replace(loop=numbers[site.stage][site.loop]),
        )

    copy = schedule.copy()
    copy._state = state.changed(*map(of_stage, state.stages.values()))
    return copy


def count_merged(schedules, target):
    """How many share the fingerprint of an earlier one. They must then share its code too."""
    first, merged = {}, 0
    for schedule in {str(each.trace): each for each in schedules}.values():
        twin = first.setdefault(fingerprint_of(schedule), schedule)
        if twin is not schedule:
            merged += 1
            same = code_of(schedule, target) == code_of(twin, target)
            assert same, f"{twin}\n\n{schedule}"
    return merged


def with_mutants(space, schedule):
    yield schedule
    for decisions in neighbours(choices_of(schedule)):
        with suppress(ms.ScheduleError):
            yield space.derive(decisions)


def with_one_step_less(schedule, target):
    yield schedule
    trace = schedule.trace
    for left_out in range(len(trace)):
        steps = trace.steps[:left_out] + trace.steps[left_out + 1 :]
        with suppress(ms.ScheduleError):
            shorter = replace(trace, steps=steps).replay()
            if target is GPU:
                for group in summarize(state_of(shorter)):
                    checked_launch(group, GPU)
            yield shorter


@pytest.mark.large
@TARGETS
def test_samples_and_their_mutants(target):
    merged = 0
    for name, params in [
        ("matmul", {"m": 1024, "n": 1024, "k": 1024}),
        ("matmul", {"m": 16, "n": 32, "k": 8}),
        ("conv2d", {"height": 7, "width": 7, "in_channels": 8, "out_channels": 16}),
        ("softmax", {}),
    ]:
        space = ms.design_space(ms.Workload.from_op(name, **params), target)
        parents = [space.derive({}), space.sample(1)]
        merged += count_merged([x for each in parents for x in with_mutants(space, each)], target)
    assert merged


@pytest.mark.large
@TARGETS
def test_random_schedules_and_their_parts(target):
    draw, merged = random_gpu_schedule if target is GPU else random_schedule, 0
    for seed in range(12):
        rng = random.Random(seed)
        workload = load(random_workload(rng))
        parents = [draw(workload, rng) for _ in range(2)]
        schedules = [x for each in parents for x in with_one_step_less(each, target)]
        merged += count_merged(schedules, target)
    assert merged


def tiled_matmul(factors, order):
    schedule = ms.Schedule(ms.Workload.from_op("matmul", m=1024, n=1024, k=1024))
    i, j, k = schedule.get_loops("C")
    loops = [*schedule.split(i, factors), *schedule.split(j, factors)]
    schedule.reorder(*(loops[position] for position in order), k)
    return schedule


def test_the_order_of_fused_tiles_counts():
    schedules = [tiled_matmul([None, 64], order) for order in ([0, 2, 1, 3], [2, 0, 1, 3])]
    for schedule in schedules:
        schedule.parallel(schedule.fuse(*schedule.get_loops("C")[:2]))
    assert fingerprint_of(schedules[0]) != fingerprint_of(schedules[1])


def test_loops_of_one_iteration_do_not_count():
    plain = tiled_matmul([None, 64], [0, 2, 1, 3])
    padded = tiled_matmul([None, 1, 64], [0, 4, 3, 1, 2, 5])
    assert fingerprint_of(plain) == fingerprint_of(padded)
