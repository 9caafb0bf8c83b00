"""What one commit makes of each case. As a program, it runs with that commit on its path.

So it may use only what every commit that is to be compared has.
"""

import pickle
import sys
import time
from functools import cache, lru_cache
from typing import NamedTuple

import metasched as ms
from metasched.search.untuned import untuned_schedule

_workload_from = lru_cache(maxsize=1)(ms.Workload.from_json)


class Lowered(NamedTuple):
    """For a trace, `text` is the generated code. For an untuned choice, it is the trace."""

    text: str
    seconds: float
    failed: bool = False


@cache
def _kernel_class(target):
    """Commits keep it in different places, so it is taken from a small kernel."""
    workload = ms.Workload.from_op("relu")
    return type(ms.build(ms.design_space(workload, target).sample(0), target))


def lowered(case):
    workload, target = _workload_from(case.workload), ms.Target(case.target)
    kernel_class = _kernel_class(target)
    start = time.process_time()
    try:
        if case.trace is None:
            text = str(untuned_schedule(ms.design_space(workload, target)).trace)
        else:
            schedule = ms.Trace.from_json(case.trace, workload).replay()
            # Unlike `ms.build`, this stops before the machine code.
            text = kernel_class(workload, target, schedule.copy, False).source
    except Exception as error:
        return Lowered(f"{type(error).__name__}: {error}", 0, failed=True)
    return Lowered(text, time.process_time() - start)


if __name__ == "__main__":
    cases = pickle.load(sys.stdin.buffer)
    pickle.dump([tuple(lowered(case)) for case in cases], sys.stdout.buffer)
