"""One fuzzing trial, and the script that repeats it."""

import random
import traceback
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from types import SimpleNamespace
from unittest import mock

import metasched as ms
from fuzz.chains import random_chain, restructured, zeroes_rows
from fuzz.codes import random_codes, repacked
from fuzz.gpu_schedules import random_gpu_schedule
from fuzz.narrow_weights import random_narrow_product, widened
from fuzz.pipelines import fused_sample
from fuzz.products import random_product, tensorized
from fuzz.rankings import random_ranking, ranked
from fuzz.recurrences import bound_steps, random_recurrence, scheduled_steps
from fuzz.scans import random_scans, with_scans
from fuzz.scatters import random_scatter, scattered
from fuzz.schedules import random_schedule
from fuzz.updates import with_updates
from fuzz.warp_products import on_tensor_cores, random_warp_product
from fuzz.workloads import PRELUDE, load, lopsided_arguments, random_arguments, random_workload
from metasched.codegen.cuda.nvrtc import compile_cubin
from metasched.codegen.cuda.pipeline import generate
from metasched.codegen.loop_nests import levels, scans, scatter_levels
from metasched.codegen.loop_nests.ranking import radix_passes
from metasched.schedule.variants import Variants
from metasched.search.candidate import as_candidate
from support.guarded import GPU, Judge, first_problem, runnable_targets

# Barriers take the emulator thousands of times as long as a GPU.
_MOST_GPU_SECONDS = 0.005


@dataclass(frozen=True)
class Trial:
    source: str
    trace: ms.Trace
    target: ms.Target
    seed: int

    def problem(self):
        try:
            return problem_with(self.trace.replay(), self.target, self.seed)
        except Exception:
            return traceback.format_exc()

    def is_too_slow(self):
        """A random placement can repeat so much work that emulating it would pass for a hang."""
        with suppress(Exception):  # `problem` reports what is wrong with the schedule.
            if self.target.kind == "cuda":
                estimate = as_candidate(self.trace.replay(), self.target).features.estimate
                return estimate > _MOST_GPU_SECONDS
        return False

    def shrunk(self):
        """Without the steps that the failure does not need."""
        trial = self
        for position in reversed(range(len(self.trace))):
            steps = trial.trace.steps
            shorter = replace(trial.trace, steps=steps[:position] + steps[position + 1 :])
            with suppress(ms.ScheduleError, AssertionError):
                schedule = shorter.replay()
                if self.target.kind == "cuda":
                    generate(schedule, self.target)
                if replace(trial, trace=shorter).problem():
                    trial = replace(trial, trace=shorter)
        return trial

    def script(self):
        return (
            f"# Run with PYTHONPATH=tests\n{self.source}sch = ms.Schedule(workload)\n{self.trace}\n"
            "from fuzz.trial import problem_with\n"
            f"print(problem_with(sch, ms.{self.target!r}, {self.seed}))\n"
        )


def trials_of(seed, count, kind="cpu"):
    """Random schedules of the one workload that the seed stands for."""
    rng = random.Random(seed)
    if kind == "tensor-cores":
        yield from _trials_on_tensor_cores(seed, count, rng)
        return
    if is_chain := _is_chain(seed, kind):
        source = PRELUDE + random_chain(rng)
    elif _is_scatter(seed):
        source = random_scatter(rng)
    elif _has_codes(seed):
        source = PRELUDE + random_codes(rng)
    elif _has_narrow_weights(seed):
        source = PRELUDE + random_narrow_product(rng)
    elif _has_scans(seed):
        source = random_scans(rng)
    elif _is_ranking(seed):
        source = PRELUDE + random_ranking(rng)
    elif _has_recurrence(seed):
        source = random_recurrence(rng)
    elif _is_product(seed):
        source = PRELUDE + random_product(rng)
    else:
        source = random_workload(
            rng,
            long_sum=_is_long_sum(seed),
            convolution=seed % 20 == 7,
            pipeline=_is_pipeline(seed),
        )
    if _updates_in_place(seed):
        source = with_updates(source, rng)
    workload = load(source)

    def draw():
        # On a GPU, each placement must be checked against the limits.
        start = restructured(workload, rng, may_place=kind == "cpu") if is_chain else None
        if _has_scans(seed):
            start = with_scans(workload, rng, may_place=kind == "cpu")
        elif _has_recurrence(seed) and kind == "cuda":
            start = bound_steps(workload, rng)
        elif _is_ranking(seed):
            start = ranked(workload, rng, on_gpu=kind == "cuda")
        elif _is_scatter(seed):
            start = scattered(workload, rng, kind)
        elif _has_codes(seed) and rng.random() < 0.5:
            start = repacked(workload, rng)
        elif _has_narrow_weights(seed) and rng.random() < 0.4:
            start = widened(workload, rng)
        elif (_has_codes(seed) or _has_narrow_weights(seed)) and kind == "cpu":
            target = rng.choice(runnable_targets())
            trace = ms.design_space(workload, target).sample(rng.randrange(1 << 30)).trace
            return Trial(source, trace, target, seed)
        if kind == "cuda":
            return Trial(source, random_gpu_schedule(workload, rng, start=start).trace, GPU, seed)
        if _is_pipeline(seed) and rng.random() < 0.6:
            trace = fused_sample(workload, rng.randrange(1 << 30)).trace
        elif _has_recurrence(seed):
            trace = scheduled_steps(workload, rng).trace
        elif _is_product(seed):
            trace = tensorized(workload, rng).trace
        else:
            trace = random_schedule(workload, rng, start=start).trace
        return Trial(source, trace, rng.choice(runnable_targets()), seed)

    for _ in range(count):
        trial = draw()
        # A long sum with a barrier in each step would take the emulator minutes.
        while (_is_long_sum(seed) or _is_pipeline(seed)) and trial.is_too_slow():
            trial = draw()
        yield trial


def _trials_on_tensor_cores(seed, count, rng):
    source = PRELUDE + random_warp_product(rng)
    workload = load(source)
    for _ in range(count):
        if not (schedule := on_tensor_cores(workload, rng)):
            return
        yield Trial(source, schedule.trace, GPU, 20 * seed + 15)  # It gets a product's data.


def problem_with(schedule, target, seed):
    """It may also be a kernel's variants."""
    steps = [step for trace in Variants.of(schedule).traces for step in trace.steps]
    primitives = {step.primitive for step in steps}
    # TF32 holds the fuzzer's small integers, so only rounded weights need the looser bound.
    rounded = any(x.primitive == "tensorize" and x.args[1].endswith(".weights") for x in steps)
    # A skipped term may hide an infinity or a NaN.
    skips = "skip_masked" in primitives or (
        "stream" in primitives and zeroes_rows(schedule.workload)
    )
    judges = _judges(schedule.workload, seed, "winograd" in primitives, skips or rounded, rounded)
    length = 4 if _is_product(seed) else 2  # A block holds at least one instruction's floats.
    with tiny_blocks(length) if seed % 3 == 1 and not _is_long_sum(seed) else nullcontext():
        if target.kind == "cuda" and "tensorize" in primitives:
            compile_cubin(generate(schedule, target).source, 80)
        return first_problem(schedule, judges, target)


@contextmanager
def tiny_blocks(length=2):
    """Lowering then treats every sum as a long one, and short sums reach all of its levels.

    Threads also share the radix passes of a short row, and a small target gets a census.
    """
    tiny = SimpleNamespace(BLOCK=length, MOST_ROUNDINGS=0)
    with (
        mock.patch.object(levels, "summation", tiny),
        mock.patch.object(scans, "summation", tiny),
        mock.patch.multiple(scatter_levels, _BUCKETS=5, _ROWS_PER_UPDATE=0),
        mock.patch.object(radix_passes, "RADIX_PART", 5 * length),
    ):
        yield


def _updates_in_place(seed):
    """Two classes of general workloads, and some of most other kinds."""
    return seed % 20 in (2, 14) or seed % 60 in (5, 23, 25, 29, 51, 57)


def _is_pipeline(seed):
    return seed % 20 == 9


def _has_scans(seed):
    return seed % 20 == 1


def _is_ranking(seed):
    return seed % 20 == 11


def _has_recurrence(seed):
    return seed % 20 == 17


def _has_codes(seed):
    return seed % 20 == 16


def _has_narrow_weights(seed):
    return seed % 20 == 12


def _is_scatter(seed):
    return seed % 20 == 5


def _is_product(seed):
    return seed % 20 == 15


def _is_long_sum(seed):
    return seed % 20 == 19


def _is_chain(seed, kind):
    """For a GPU, a chain is many kernels, which take long to compile."""
    return seed % 40 == 13 if kind == "cuda" else seed % 10 == 3


@lru_cache(maxsize=2)
def _judges(workload, seed, winograd, finite, rounded):
    if _is_long_sum(seed):
        return [Judge(workload, *lopsided_arguments(workload))]
    draws = range(3 if workload.dims else 1)
    options = {"finite": finite, "extreme": _is_product(seed)}
    arguments = [random_arguments(workload, [seed, draw], **options) for draw in draws]
    return [Judge(workload, *each, winograd, rounded) for each in arguments]
