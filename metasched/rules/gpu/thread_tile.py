"""Choosing how many of a tiled reduction's points a thread and a block take, on each axis."""

import math
from dataclasses import dataclass

from metasched.integers import ceil_div, round_up
from metasched.rules.gpu.traits import length_of, near, points_of, powers_of_two, reuse_of, sharers
from metasched.rules.view import View
from metasched.target.gpus import SM_REGISTERS, WARP

_MOST_TOTAL_BYTES, _USUAL_TOTAL_BYTES = 512, 256
_USUAL_THREADS = 256
_POINTS, _USUAL_POINTS = (1, 2, 3, 4, 7, 8, 16), 8
_MOST_SLICES = 16
_LEAST_GROUP = 4
_LEAST_TERMS_IN_A_SLICE = 16


@dataclass(frozen=True, slots=True)
class ThreadTile:
    """By axis: the `points` of one thread, and the `threads` of a block. Results lie side by side
    along `column`, and one vector holds `lanes` of them. The block holds `slices` such sets of
    threads, which share out the terms."""

    column: int
    points: dict[int, int]
    threads: dict[int, int]
    lanes: int
    slices: int

    @property
    def size(self) -> int:
        return math.prod(self.points.values())

    def run(self, axis: int) -> int:
        """How many of a thread's points are neighbours."""
        points = self.points.get(axis, 1)
        return self.lanes if points % self.lanes == 0 else points

    def span(self, axis: int) -> int:
        return self.points.get(axis, 1) * self.threads.get(axis, 1)


def sample_thread_tile(view: View) -> ThreadTile:
    """As many points for a thread as still leave threads for the whole GPU."""
    *others, column = [axis for axis in view.spatial if view.sizes[axis] > 1]
    shared = [load for load in view.operands if reuse_of(view, load) > 1]
    streamed = [load for load in shared if sharers(view, load, column) == 1]
    # A block keeps within one group of columns, which all read the same elements.
    groups = [n for load in view.operands if (n := sharers(view, load, column)) >= _LEAST_GROUP]
    group = min(groups, default=view.sizes[column])
    sharing = [axis for axis in others if not all(view.uses(load, axis) for load in streamed)]
    rows = sorted(others, key=lambda axis: (axis not in sharing, -axis))
    total_bytes = sum(max(term.dtype.itemsize, 4) for term in view.body.terms)
    most = max(_MOST_TOTAL_BYTES // total_bytes, 1)
    multiprocessors = view.target.gpu.multiprocessors
    likely = min(max(points_of(view) / multiprocessors / _USUAL_THREADS, 1), most)
    likely = min(likely, max(_USUAL_TOTAL_BYTES // total_bytes, 1))
    wide = max(math.sqrt(likely), min(likely, view.lanes)) if sharing else likely
    points = {column: _sample_points(view, "columns", column, wide, min(most, group))}
    if sharing:
        tall, room = likely / points[column], min(most // points[column], _USUAL_POINTS)
        points[rows[0]] = _sample_points(view, "rows", rows[0], tall, room)
    left = {axis: ceil_div(view.sizes[axis], points.get(axis, 1)) for axis in (column, *rows)}
    size = math.prod(points.values())
    limit = min(view.target.block_limit, SM_REGISTERS // max(64, min(4 * size, 128), 2 * size))
    usual = min(max(points_of(view) / size / multiprocessors, 2 * WARP), _USUAL_THREADS)
    count = view.choose("threads", near(usual, powers_of_two(WARP, limit)))
    across = math.sqrt(count * size) / points[column] if sharing else count
    options = {min(n, ceil_div(group, points[column])) for n in powers_of_two(4, count)}
    threads = {column: view.choose("column_threads", near(across, sorted(options)))}
    count //= threads[column]
    for position, axis in enumerate(rows):
        threads[axis] = min(count, left[axis])
        if position == 0 and len(sharing) > 1:
            options = {
                n for n in range(1, threads[axis] + 1) if count % n == 0 or left[axis] % n == 0
            }
            weights = {
                n: _filled(left[axis], n) ** 8 * w
                for n, w in near(math.sqrt(count), options).items()
            }
            threads[axis] = view.choose("row_threads", dict(sorted(weights.items())))
        count //= threads[axis]
    slices = _sample_slices(view, size, limit // math.prod(threads.values()))
    return ThreadTile(column, points, threads, min(view.lanes, 4), slices)


def _sample_slices(view: View, size: int, room: int) -> int:
    """Where the points are too few to give every multiprocessor its threads."""
    if view.body.is_ordered:  # Slices take turns.
        return 1
    wanted = view.target.gpu.multiprocessors * _USUAL_THREADS * size / points_of(view)
    most = min(room, length_of(view) // _LEAST_TERMS_IN_A_SLICE, _MOST_SLICES, int(4 * wanted))
    return view.choose("slices", near(wanted, powers_of_two(1, max(most, 1))))


def _sample_points(view: View, what: str, axis: int, likely: float, most: int) -> int:
    """Odd counts only where they divide the axis, and long ones, slow to build, only if likely."""
    size = view.sizes[axis]
    longest = min(size, most, max(2 * likely, _USUAL_POINTS))
    counts = [n for n in _POINTS if n <= longest and (n.bit_count() == 1 or size % n == 0)]
    weights = near(likely, counts)
    return view.choose(
        what, {n: w * (1 if n.bit_count() == 1 else 0.4) for n, w in weights.items()}
    )


def _filled(extent: int, size: int) -> float:
    return extent / round_up(extent, size)
