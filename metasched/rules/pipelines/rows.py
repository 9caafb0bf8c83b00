"""The loops with which one stage of a pipeline computes a few rows.

    for rows:
      for vectors along a row:
        unrolled: the stencil's terms, channels, a few rows, the phases of a column

Unrolling a period of the indices folds their remainders, and the `where`s that test them.
"""

import math

from metasched.rules.pipelines.costs import channel_costs
from metasched.rules.pipelines.stencils import Image, period_of
from metasched.rules.view import View
from metasched.schedule.handles import Loop
from metasched.target.processors import LINE_BYTES

# Short code is repeated until it has about this many nodes, which hides its loop's instructions.
_NODES_PER_ITERATION = 48


def vectorize_rows(
    view: View, image: Image, rows: Loop, columns: Loop, height: int, *, one_stream: bool = False
) -> Loop:
    """`height` rows are computed together. Gives the loop over such sets of rows.

    With `one_stream`, each row of each plane has a loop of its own, which writes whole cache lines.
    """
    schedule, unrolled = view.schedule, [view.loops[axis] for axis in view.reduce]
    streams = [view.loops[axis] for axis in image.channels if axis not in image.interleaved]
    if height > 1:
        rows, together = view.split(rows, height)
        unrolled.append(together)
        streams.append(together)
    flat = _flat_channels(view, image)
    unrolled += [view.loops[axis] for axis in image.channels if axis not in flat]
    if flat:
        channels = [view.loops[axis] for axis in flat]
        schedule.reorder(rows, *unrolled, columns, *channels)
        # After as many vectors as channels, the next one starts at a pixel again.
        columns = schedule.fuse(columns, *channels)
        count, written = math.prod(view.sizes[axis] for axis in flat), 1
    else:
        if (period := _column_phases(view, image)) > 1:
            columns, phases = view.split(columns, period)
            unrolled.append(phases)
        copies = math.prod(schedule.typical_extent(loop) for loop in unrolled)
        is_short = copies * view.body.size < _NODES_PER_ITERATION
        # Each term would wait for the one before.
        has_one_total = bool(view.reduce) and len(unrolled) == len(view.reduce)
        count = 2 if is_short or has_one_total else 1
        # A quotient's pattern over the lanes is fixed only if the code spans whole periods.
        count = math.lcm(count * view.lanes, period_of(view.body, image.columns) // period)
        count //= view.lanes
        written = period * math.prod(view.sizes[axis] for axis in image.interleaved)
    if one_stream:
        size = count * view.lanes * written * view.output.dtype.itemsize
        count *= LINE_BYTES // math.gcd(LINE_BYTES, size)
    vectors, lanes = view.split(columns, count * view.lanes)
    outside = [loop for loop in unrolled if one_stream and loop in streams]
    inside = [loop for loop in unrolled if loop not in outside]
    schedule.reorder(rows, *outside, vectors, *inside, lanes)
    for loop in unrolled:
        schedule.unroll(loop)
    schedule.vectorize(lanes)
    return rows


def _flat_channels(view: View, image: Image) -> list[int]:
    """Interleaved channels that are all computed alike can share vectors with the columns."""
    costs = channel_costs(view.body, view.schedule.workload)
    weights = {flat: (min(costs.values()) / cost) ** 4 for flat, cost in costs.items()}
    return image.interleaved if view.choose("flat_channels", weights) else []


def _column_phases(view: View, image: Image) -> int:
    """With phases, reads of a smaller image are plain, but others and the store are shuffled."""
    period = period_of(view.body, image.columns)
    if period == 1:
        return 1
    is_tested = period_of(view.body, image.columns, tests_only=True) > 1
    return view.choose("phases", {1: 0.2, period: 1} if is_tested else {1: 0.5, period: 1})
