"""One fuzzing trial, and the script that repeats it."""

import random
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

import metasched as ms
from fuzz.gpu_schedules import random_gpu_schedule
from fuzz.schedules import random_schedule
from fuzz.workloads import load, random_arguments, random_workload
from metasched.codegen.cuda.pipeline import generate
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
    source = random_workload(rng)
    workload = load(source)
    for _ in range(count):
        if kind == "cuda":
            yield Trial(source, random_gpu_schedule(workload, rng).trace, GPU, seed)
        else:
            trace = random_schedule(workload, rng).trace
            yield Trial(source, trace, rng.choice(runnable_targets()), seed)


def problem_with(schedule, target, seed):
    return first_problem(schedule, _judges(schedule.workload, seed), target)


@lru_cache(maxsize=1)
def _judges(workload, seed):
    draws = range(3 if workload.dims else 1)
    return [Judge(workload, *random_arguments(workload, [seed, draw])) for draw in draws]
