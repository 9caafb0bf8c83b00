"""A good schedule without measuring: the rules' likeliest, improved as far as is foreseen."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from metasched.cost_model.forest import Forest
from metasched.errors import ScheduleError
from metasched.rules.space import DesignSpace
from metasched.schedule.schedule import Schedule
from metasched.schedule.traces.choices import Choice, Key
from metasched.search.candidate import Candidate, as_candidate, without_collection
from metasched.search.mutators import decisions_of, steps_from, without_dependents
from metasched.search.priors import shipped_prior

# The effort is counted in steps of traces, not in seconds, so that the choice is repeatable.
_STEPS = 6000
# The estimate is rough, and the rules' own preferences are worth something.
_CLEAR_GAIN = 0.97
# On held-out workloads, overruling the estimate for less gains nothing, and more often loses much.
_CLEAR_LEARNED_GAIN = 0.94


class Descent(NamedTuple):
    """The untuned choice, and the `rivals` that it was weighed against."""

    schedule: Schedule
    rivals: list[Candidate]


def likeliest_schedule(space: DesignSpace, deadline: float = math.inf) -> Schedule:
    try:
        return space.derive({}, None, deadline)
    except ScheduleError:
        return space.sample(0)


def untuned_schedule(
    space: DesignSpace, prior: Forest | None = None, *, effort: float = 1
) -> Schedule:
    """The `prior` is by default the shipped one."""
    return descent(space, prior or shipped_prior(space.target), math.inf, effort).schedule


def descent(space: DesignSpace, prior: Forest, deadline: float, effort: float = 1) -> Descent:
    """One pass over the decisions, each taking the most promising of the nearby values.

    Raises `TimeoutError` if the deadline leaves no time even for the likeliest.
    """
    chosen = likeliest_schedule(space, deadline)
    tries = int(effort * _STEPS) // (len(chosen.trace) + 1)
    if tries < 4:
        return Descent(chosen, [])
    best, settled = as_candidate(chosen, space.target), set[Key]()
    rivals = [best]
    with without_collection():
        while tries > 0 and (key := next((k for k in best.choices if k not in settled), None)):
            settled.add(key)
            schedules = {best: chosen}
            for decisions in _alternatives(best.choices, key):
                tries -= 1
                with suppress(ScheduleError, TimeoutError):
                    schedule = space.derive(decisions, None, deadline)
                    rivals.append(rival := as_candidate(schedule, space.target, is_derived=True))
                    schedules[rival] = schedule
            best = _most_promising(list(schedules), prior)
            chosen = schedules[best]
    return Descent(chosen, rivals)


def _most_promising(candidates: list[Candidate], prior: Forest) -> Candidate:
    """The first, unless the estimate clearly prefers another. The prior may overrule either."""
    estimates = [each.features.estimate for each in candidates]
    least = estimates.index(min(estimates))
    estimated = least if estimates[least] < _CLEAR_GAIN * estimates[0] else 0
    times = prior.times([each.features for each in candidates])
    overrules = times.min() < _CLEAR_LEARNED_GAIN * times[estimated]
    return candidates[int(times.argmin()) if overrules else estimated]


def _alternatives(choices: dict[Key, Choice], key: Key) -> Iterator[dict[Key, Any]]:
    decisions = without_dependents(decisions_of(choices), key)
    return (decisions | {key: value} for value in steps_from(choices[key]))
