"""Telling a user, once, that a model would be faster if it were tuned.

It is a line in the log and no warning: an untuned model is what the caller asked for, so a program
that treats warnings as errors must go on.
"""

import logging
from collections.abc import Collection

from metasched.figures import counted
from metasched.logs import log
from metasched.runtime.kernel import Kernel

_told_of: set[str] = set()


def count_as_told(name: str) -> None:
    """For a caller that says it in its own words."""
    _told_of.add(name)


def tell_if_untuned(name: str, kernels: Collection[Kernel]) -> None:
    untuned = sum(not kernel.tuned for kernel in kernels)
    if not untuned or name in _told_of:
        return
    count_as_told(name)
    state = f"{untuned} of {counted(len(kernels), 'workload')} untuned"
    remedy = "ms.tune_model(model, seconds=120) or `metasched tune` finds faster schedules"
    log(f"metasched: the model {name!r} runs with {state}; {remedy}", logging.WARNING)
