"""A good schedule without measuring: the rules' likeliest, improved under the analytic estimate."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from metasched.errors import ScheduleError
from metasched.rules.space import DesignSpace
from metasched.schedule.schedule import Schedule
from metasched.schedule.traces.choices import Choice, Key
from metasched.search.candidate import as_candidate, without_collection
from metasched.search.mutators import decisions_of, steps_from, without_dependents

# The effort is counted in steps of traces, not in seconds, so that the choice is repeatable.
_STEPS = 6000
# The estimate is rough, and the rules' own preferences are worth something.
_CLEAR_GAIN = 0.97


def likeliest_schedule(space: DesignSpace, deadline: float = math.inf) -> Schedule:
    try:
        return space.derive({}, None, deadline)
    except ScheduleError:
        return space.sample(0)


def untuned_schedule(
    space: DesignSpace, deadline: float = math.inf, *, effort: float = 1
) -> Schedule:
    """One pass over the decisions, each taking the nearby value that the estimate likes best.

    Raises `TimeoutError` if the deadline leaves no time even for the likeliest.
    """
    chosen = likeliest_schedule(space, deadline)
    tries = int(effort * _STEPS) // (len(chosen.trace) + 1)
    if tries < 4:
        return chosen
    best, settled = as_candidate(chosen, space.target), set[Key]()
    with without_collection(), suppress(TimeoutError):
        while tries > 0 and (key := next((k for k in best.choices if k not in settled), None)):
            settled.add(key)
            bar = _CLEAR_GAIN * best.features.estimate
            for decisions in _alternatives(best.choices, key):
                tries -= 1
                with suppress(ScheduleError):
                    schedule = space.derive(decisions, None, deadline)
                    rival = as_candidate(schedule, space.target)
                    if rival.features.estimate < bar:
                        chosen, best, bar = schedule, rival, rival.features.estimate
    return chosen


def _alternatives(choices: dict[Key, Choice], key: Key) -> Iterator[dict[Key, Any]]:
    decisions = without_dependents(decisions_of(choices), key)
    return (decisions | {key: value} for value in steps_from(choices[key]))
