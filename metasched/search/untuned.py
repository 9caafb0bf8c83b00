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
# Predictions are rough, and the rules' own preferences are worth something.
_CLEAR_GAIN = 0.97
# On held-out workloads, overruling the estimate for less gains nothing, and more often loses much.
_CLEAR_LEARNED_GAIN = 0.94
# The prior must expect 7% more for each doubling of the estimate's objection.
_WEIGHT_OF_THE_OBJECTION = 0.1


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
    """One pass over the decisions, each taking the nearby value that the prior likes best.

    Raises `TimeoutError` if the deadline leaves no time even for the likeliest.
    """
    chosen = likeliest_schedule(space, deadline)
    tries = int(effort * _STEPS) // (len(chosen.trace) + 1)
    if tries < 4:
        return Descent(chosen, [])
    best, settled = as_candidate(chosen, space.target), set[Key]()
    schedules, (best_time,) = {best: chosen}, prior.times([best.features])
    with without_collection(), suppress(TimeoutError):
        while tries > 0 and (key := next((k for k in best.choices if k not in settled), None)):
            settled.add(key)
            bar = _CLEAR_GAIN * best_time
            for decisions in _alternatives(best.choices, key):
                tries -= 1
                with suppress(ScheduleError):
                    schedule = space.derive(decisions, None, deadline)
                    rival = as_candidate(schedule, space.target, is_derived=True)
                    schedules[rival], (time,) = schedule, prior.times([rival.features])
                    if time < bar:
                        best, best_time, bar = rival, time, time
    rivals = list(schedules)
    return Descent(schedules[_unless_in_doubt(best, rivals, prior)], rivals)


def _unless_in_doubt(learned: Candidate, rivals: list[Candidate], prior: Forest) -> Candidate:
    """Where the estimate would choose another of them, the prior must expect a clear gain."""
    cheapest = min(rivals, key=lambda each: each.features.estimate)
    nearly_as_cheap = cheapest.features.estimate / _CLEAR_GAIN
    preferred = (rivals[0], learned, cheapest)
    estimated = next(each for each in preferred if each.features.estimate <= nearly_as_cheap)
    own, other = prior.times([learned.features, estimated.features])
    objection = learned.features.estimate / estimated.features.estimate
    is_clear = own * objection**_WEIGHT_OF_THE_OBJECTION < _CLEAR_LEARNED_GAIN * other
    return learned if is_clear else estimated


def _alternatives(choices: dict[Key, Choice], key: Key) -> Iterator[dict[Key, Any]]:
    decisions = without_dependents(decisions_of(choices), key)
    return (decisions | {key: value} for value in steps_from(choices[key]))
