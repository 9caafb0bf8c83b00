"""A good schedule without measuring: the rules' likeliest, improved under the analytic estimate."""

import math
import random
import time
from contextlib import suppress

from metasched.errors import ScheduleError
from metasched.rules.space import DesignSpace
from metasched.search.candidate import Candidate, as_candidate
from metasched.search.mutators import mutate

# The effort is counted in steps of traces, not in seconds, so that the choice is repeatable.
_STEPS = 2400
_MOST_MUTATIONS = 60
# The estimate is rough, and the rules' own preferences are worth something.
_CLEAR_GAIN = 0.97


def untuned_candidate(space: DesignSpace, deadline: float = math.inf) -> Candidate:
    rng = random.Random(0)
    try:
        schedule = space.derive({})
    except ScheduleError:
        schedule = space.sample(0)
    best = as_candidate(schedule, space.target)
    for _ in range(min(_STEPS // (len(best.trace) + 1), _MOST_MUTATIONS)):
        if time.monotonic() > deadline:
            break
        with suppress(ScheduleError):
            rival = as_candidate(space.derive(mutate(best.choices, rng)), space.target)
            if rival.features.estimate < _CLEAR_GAIN * best.features.estimate:
                best = rival
    return best
