"""The decisions that sampling primitives leave open, and who makes them."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple, Protocol

from metasched.integers import ceil_div

Sizes = tuple[int, ...]
"""A loop's tile sizes, outermost first, without the outermost, which takes what is left."""

_LARGEST_TRIAL_DIVISOR = 1 << 12


@dataclass(frozen=True, slots=True)
class Options:
    """One of some values. Those that are numbers have neighbours; `ordered` gives others some."""

    values: tuple[Any, ...]
    weights: tuple[float, ...]
    ordered: bool = False

    def likeliest(self) -> Any:
        return self.values[self.weights.index(max(self.weights))]

    def draw(self, rng: random.Random) -> Any:
        return rng.choices(self.values, self.weights)[0]

    def nearest(self, wanted: Any) -> Any:
        if wanted in self.values:
            return self.values[self.values.index(wanted)]
        if all(type(value) is int for value in (wanted, *self.values)):
            return min(self.values, key=lambda value: abs(value - wanted))
        return self.likeliest()


@dataclass(frozen=True, slots=True)
class Tiling:
    """`levels` tile sizes for a loop of `extent`. `exact` ones divide it."""

    extent: int
    levels: int
    innermost_limit: int
    exact: bool
    likely: Sizes | None = None

    def sizes_within(self, extent: int, level: int) -> list[int]:
        sizes = divisors(extent) if self.exact else useful_sizes(extent)
        limit = self.innermost_limit if level == self.levels - 1 else extent
        return [size for size in sizes if size <= limit] or [1]

    def likeliest(self) -> Sizes:
        return self.nearest(self.likely or (self.innermost_limit,))

    def draw(self, rng: random.Random) -> Sizes:
        if self.likely:
            return self.nearest(tuple(size * 2 ** rng.gauss(0, 1) for size in self.likely))
        left, sizes = self.extent, []
        for level in reversed(range(self.levels)):
            sizes.append(rng.choice(self.sizes_within(left, level)))
            left = ceil_div(left, sizes[-1])
        return tuple(reversed(sizes))

    def nearest(self, wanted: Any) -> Sizes:
        if not isinstance(wanted, tuple):
            return self.likeliest()
        # The innermost sizes correspond, and outer ones that are missing count as 1.
        aims = ((1,) * self.levels + wanted)[len(wanted) :]
        left, sizes = self.extent, []
        for level in reversed(range(self.levels)):
            aim = max(aims[level], 1)
            sizes.append(min(self.sizes_within(left, level), key=lambda n: abs(math.log(n / aim))))
            left = ceil_div(left, sizes[-1])
        return tuple(reversed(sizes))


Space = Options | Tiling
Key = tuple[str, int]
"""A decision's name, and how many of that name came before it."""


class Choice(NamedTuple):
    space: Space
    value: Any


class Decider(Protocol):
    def __call__(self, key: Key, space: Space) -> Any: ...


def at_random(seed: int | None) -> Decider:
    rng = cache(lambda: random.Random(seed))  # Seeding is slow, and most schedules never draw.
    return lambda key, space: space.draw(rng())


@lru_cache(maxsize=1024)
def divisors(extent: int) -> tuple[int, ...]:
    limit = min(math.isqrt(extent), _LARGEST_TRIAL_DIVISOR)
    small = [n for n in range(1, limit + 1) if extent % n == 0]
    return tuple(sorted({*small, *(extent // n for n in small)}))


@lru_cache(maxsize=1024)
def useful_sizes(extent: int) -> tuple[int, ...]:
    """Small sizes, and those that cut the extent into nearly equal tiles."""
    counts = {base << shift for base in (1, 3, 5, 7) for shift in range(extent.bit_length())}
    sizes = {*range(1, 9), *(ceil_div(extent, count) for count in counts)}
    sizes |= {1 << shift for shift in range(extent.bit_length())}
    return tuple(sorted(size for size in sizes if 0 < size <= extent))
