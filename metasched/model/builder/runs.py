"""The part of an axis that a slice takes, where the axis or the slice's ends may be open."""

from typing import NamedTuple

from metasched.ir.nodes import MAX_EXTENT
from metasched.ir.open_sizes import Size, is_open, typical_of
from metasched.model.graph.assumptions import maximum, minimum, proves, require_at_least

# The greatest int32 stands for "to the end" in files that hold their indices in that type.
_ENDLESS = min((1 << 31) - 1, MAX_EXTENT)


class Run(NamedTuple):
    start: Size
    step: int
    length: Size


def run_of(size: Size, cut: slice) -> Run:
    """As Python slices."""
    if not is_open(size, cut.start, cut.stop):
        taken = range(size)[cut]
        return Run(taken.start, taken.step, len(taken))
    step = 1 if cut.step is None else int(cut.step)
    # Going backwards, the ends lie one lower, and -1 stands before the first element.
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)
    first, last = (lowest, highest) if step > 0 else (highest, lowest)
    start = first if cut.start is None else _place_of(cut.start, size, lowest)
    stop = last if cut.stop is None else _place_of(cut.stop, size, lowest)
    distance = stop - start if step > 0 else start - stop
    if is_open(cut.start, cut.stop) and typical_of(distance) >= 0:
        require_at_least(distance, 0, "a slice that does not end before its start")
    length = (maximum(distance, 0) + abs(step) - 1) // abs(step)
    # Only an empty run starts at -1, and the factors of an offset must not be negative.
    return Run(maximum(start, 0), step, length)


def _place_of(end: Size, size: Size, lowest: int) -> Size:
    """Where an end of a slice lies, counted from the start of the axis.

    An open end must lie within the axis, as in `positions[:length]`. So must the first and the last
    element, so that `x[:, -1:]` has a length of 1. Any other number is clamped to the axis.
    """
    from_the_end, highest = typical_of(end) < 0, size + lowest
    place = size + end if from_the_end else end
    if not is_open(end) and abs(int(end)) >= _ENDLESS:
        return lowest if from_the_end else highest
    if is_open(end) and not from_the_end and proves(place - highest):
        return highest
    if is_open(end):
        require_at_least(-end - 1 if from_the_end else end, 0, f"{end} to keep its sign")
    elif abs(int(end)) > 1 or not is_open(size) or (end == 0 and lowest < 0):
        return maximum(place, lowest) if from_the_end else minimum(place, highest)
    reason = f"an axis of {size} to hold a slice at {end}"
    require_at_least(place, lowest, reason)
    require_at_least(highest, place, reason)
    return place
