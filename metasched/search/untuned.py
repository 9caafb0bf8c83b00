"""A good schedule without measuring: the rules' likeliest, improved under the analytic estimate."""

import math
import random
from contextlib import suppress

from metasched.errors import ScheduleError
from metasched.rules.space import DesignSpace
from metasched.schedule.schedule import Schedule
from metasched.search.candidate import as_candidate
from metasched.search.mutators import mutate

# The effort is counted in steps of traces, not in seconds, so that the choice is repeatable.
_STEPS = 2400
_MOST_MUTATIONS = 60
# The estimate is rough, and the rules' own preferences are worth something.
_CLEAR_GAIN = 0.97


def untuned_schedule(space: DesignSpace, deadline: float = math.inf) -> Schedule:
    """Raises `TimeoutError` if the deadline leaves no time even for the likeliest."""
    rng = random.Random(0)
    try:
        chosen = space.derive({}, None, deadline)
    except ScheduleError:
        chosen = space.sample(0)
    best = None
    for _ in range(min(_STEPS // (len(chosen.trace) + 1), _MOST_MUTATIONS)):
        best = best or as_candidate(chosen, space.target)
        with suppress(ScheduleError, TimeoutError):
            schedule = space.derive(mutate(best.choices, rng), None, deadline)
            rival = as_candidate(schedule, space.target)
            if rival.features.estimate < _CLEAR_GAIN * best.features.estimate:
                chosen, best = schedule, rival
    return chosen
