"""Small changes to one decision, for each kind of decision."""

import math
import random
from typing import Any

from metasched.schedule.choices import Choice, Key, Options, Sizes, Tiling, divisors

_SECOND_CHANGE = 0.35


def mutate(choices: dict[Key, Choice], rng: random.Random) -> dict[Key, Any]:
    """The decisions, with one of them changed, or now and then a few."""
    decisions = {key: choice.value for key, choice in choices.items()}
    keys = list(choices)
    while keys:
        key = keys.pop(rng.randrange(len(keys)))
        space, value = choices[key]
        if isinstance(space, Options):
            decisions[key] = _other_option(space, value, rng)
        elif space.levels:
            decisions[key] = (_moved_factor if space.exact else _resized)(space, value, rng)
        if decisions[key] != value and rng.random() > _SECOND_CHANGE:
            break
    return decisions


def _other_option(space: Options, value: Any, rng: random.Random) -> Any:
    """Categories and compute locations. Flattened weights give unlikely options their chance."""
    here = space.values.index(value)
    ordered = space.ordered or all(type(each) is int for each in space.values)
    weights = [
        0 if n == here else weight**0.3 * (3 if ordered and abs(n - here) == 1 else 1)
        for n, weight in enumerate(space.weights)
    ]
    return rng.choices(space.values, weights)[0] if any(weights) else value


def _moved_factor(space: Tiling, sizes: Sizes, rng: random.Random) -> Sizes:
    """Perfect tiles: a divisor moves from one level to another."""
    levels = [max(space.extent // math.prod(sizes), 1), *sizes]
    source, destination = rng.sample(range(len(levels)), 2)
    factor = rng.choice(divisors(levels[source])[1:] or [1])
    levels[source] //= factor
    levels[destination] *= factor
    return tuple(levels[1:])


def _resized(space: Tiling, sizes: Sizes, rng: random.Random) -> Sizes:
    """Tiles that need not divide: one size steps along the useful ones, or jumps to any."""
    level = rng.randrange(len(sizes))
    options = space.sizes_within(-(-space.extent // math.prod(sizes[level + 1 :])), level)
    here = min(range(len(options)), key=lambda n: abs(options[n] - sizes[level]))
    step = rng.choice((-4, -2, -1, 1, 2, 4))
    size = (
        rng.choice(options)
        if rng.random() < 0.3
        else options[min(max(here + step, 0), len(options) - 1)]
    )
    return (*sizes[:level], size, *sizes[level + 1 :])
