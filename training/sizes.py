"""Drawing the sizes of a workload."""

import math
from random import Random

_AWKWARD_SHARE = 0.3


def size(rng: Random, least: int, most: int) -> int:
    """Even on a logarithmic scale. Most are round, as in real programs, and the rest are any."""
    drawn = round(math.exp(rng.uniform(math.log(least), math.log(most))))
    if rng.random() < _AWKWARD_SHARE:
        return drawn
    step = 1 << max(drawn.bit_length() - rng.choice((1, 2, 3)), 0)
    return max(drawn // step * step, least)
