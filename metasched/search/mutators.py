"""Small changes to one decision, for each kind of decision."""

import itertools
import math
import random
from collections.abc import Iterator
from typing import Any

from metasched.integers import ceil_div
from metasched.schedule.traces.choices import Choice, Key, Options, Sizes, Tiling, divisors

_SECOND_CHANGE = 0.35
_FRESH_START = 0.2


def mutate(choices: dict[Key, Choice], rng: random.Random) -> dict[Key, Any]:
    """The decisions, with one of them changed, or now and then a few."""
    decisions = decisions_of(choices)
    keys = list(choices)
    while keys:
        key = keys.pop(rng.randrange(len(keys)))
        space, value = choices[key]
        if isinstance(space, Options):
            decisions[key] = _other_option(space, value, rng)
        elif space.levels:
            decisions[key] = (_moved_factor if space.exact else _resized)(space, value, rng)
        if decisions[key] != value:
            if rng.random() < _FRESH_START:
                return without_dependents(decisions, key)
            if rng.random() > _SECOND_CHANGE:
                break
    return decisions


def decisions_of(choices: dict[Key, Choice]) -> dict[Key, Any]:
    return {key: choice.value for key, choice in choices.items()}


def without_dependents(decisions: dict[Key, Any], key: Key) -> dict[Key, Any]:
    """Later decisions were made to suit this one, so the rules may do better to make them anew."""
    return dict(itertools.islice(decisions.items(), list(decisions).index(key) + 1))


def neighbours(choices: dict[Key, Choice]) -> Iterator[dict[Key, Any]]:
    """The decisions, with one of them moved by one step, in each way."""
    decisions = decisions_of(choices)
    for key, choice in choices.items():
        yield from (decisions | {key: step} for step in steps_from(choice))


def steps_from(choice: Choice) -> list[Any]:
    space, value = choice
    near = _near_options(space, value) if isinstance(space, Options) else _near_sizes(space, value)
    return [each for each in dict.fromkeys(near) if each != value]


def _is_ordered(space: Options) -> bool:
    return space.ordered or all(type(each) is int for each in space.values)


def _near_options(space: Options, value: Any) -> list[Any]:
    here = space.values.index(value)
    near = [n for n, weight in enumerate(space.weights) if weight]
    return [space.values[n] for n in near if abs(n - here) <= 2 or not _is_ordered(space)]


def _near_sizes(space: Tiling, sizes: Sizes) -> list[Sizes]:
    return [
        space.nearest((*sizes[:level], size * factor, *sizes[level + 1 :]))
        for level, size in enumerate(sizes)
        for factor in (0.5, 0.75, 1.4, 2, space.extent)
    ]


def _other_option(space: Options, value: Any, rng: random.Random) -> Any:
    """Categories and compute locations. Flattened weights give unlikely options their chance."""
    here = space.values.index(value)
    ordered = _is_ordered(space)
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
    options = space.sizes_within(ceil_div(space.extent, math.prod(sizes[level + 1 :])), level)
    here = min(range(len(options)), key=lambda n: abs(options[n] - sizes[level]))
    step = rng.choice((-4, -2, -1, 1, 2, 4))
    size = (
        rng.choice(options)
        if rng.random() < 0.3
        else options[min(max(here + step, 0), len(options) - 1)]
    )
    return (*sizes[:level], size, *sizes[level + 1 :])
