"""Which weights the pool's idle workers prefetch during each layer."""

from collections.abc import Sequence
from typing import NamedTuple

from metasched.runtime.engine.packing import Argument

# A layer with less, such as a norm, is over before a prefetch could help it.
_FEWEST_BYTES = 32 << 10


class Upcoming(NamedTuple):
    """A constant's bytes, and its place among the layers' arguments."""

    size: int
    layer: int
    slot: int


def upcoming_weights(layers: Sequence[Sequence[Argument]]) -> list[Upcoming | None]:
    """For each layer, its largest constant, or else that of the next layer with a large one."""
    upcoming: list[Upcoming | None] = []
    following = None
    for layer in reversed(range(len(layers))):
        large = [
            Upcoming(each.nbytes, layer, slot)
            for slot, each in enumerate(layers[layer])
            if not (each is None or isinstance(each, int)) and each.nbytes >= _FEWEST_BYTES
        ]
        following = max(large, default=following)
        upcoming.append(following)
    return upcoming[::-1]
