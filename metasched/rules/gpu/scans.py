"""Blocks and threads for a scan, such that neighbouring threads read neighbouring terms.

    along rows                               down columns
    for rows:       blocks and threadIdx.y   for columns:    blocks and threadIdx.x
      for chunks:                              for chunks:
        for team:   threadIdx.x                  for team:   threadIdx.y
          for run:  unrolled                       for run:  unrolled

Where there are points enough to fill the GPU, a team is a single thread.
"""

import math

from metasched.integers import ceil_div
from metasched.ir.limits import MAX_RANK
from metasched.rules.gpu.traits import near, powers_of_two
from metasched.rules.rule import TargetRule
from metasched.rules.scans import scan_axis
from metasched.rules.view import View, choose
from metasched.schedule.forms.scan import Scan
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.schedule import Schedule
from metasched.target.gpus import WARP

# With fewer neighbours than fill a sector of memory, threads do better along the scan.
_FEWEST_COLUMNS = 8
_USUAL_THREADS = 256
_LONGEST_RUN = 16
_MOST_UNROLLED_NODES = 2048
_MOST_HELD_BYTES = 256
_TILE_POINTS = {512: 0.3, 1024: 0.7, 2048: 1, 4096: 0.7}
# Spreading reads the terms twice, and takes two more launches.
_SHORTEST_TO_SPREAD, _LIKELY_TO_SPREAD = 1 << 13, 1 << 15


class GpuScan(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        view = View.of(schedule, stage, self.target, Scan)
        if view and not view.is_attached:
            along = view.loops[scan_axis(view)]
            others = [loop for loop in view.loops if loop is not along]
            if along is not view.loops[-1]:
                schedule.reorder(*others, along)
            if _column_count(view) >= _FEWEST_COLUMNS:
                _down_columns(view, schedule.fuse(*others), along)
            else:
                _along_rows(view, others, along)
        return [schedule]


class SpreadScan(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        """Offer a variant in which many blocks share a long scan that has few rows or columns."""
        view = View.of(schedule, stage, self.target, Scan)
        if not view or view.is_attached or len(view.spatial) >= MAX_RANK:
            return [schedule]
        axis, gpu = scan_axis(view), self.target.gpu
        length = view.sizes[axis]
        width = min(view.sizes[-1], WARP, self.target.block_limit) if view.loops[axis + 1 :] else 1
        blocks = ceil_div(_scan_count(view), width)
        most = min(length // 2, gpu.shared_bytes // (2 * width * _total_bytes(view)))
        # Threads divide a power of two evenly, so that a tile reads nothing of the next one.
        padded = 1 << (width - 1).bit_length()
        lengths = {n // padded: w for n, w in _TILE_POINTS.items() if 1 < n // padded <= most}
        if length * width < _SHORTEST_TO_SPREAD or blocks >= 2 * gpu.multiprocessors or not lengths:
            return [schedule]
        variant = schedule.copy()
        size = choose(variant, f"{stage.id}.scan_block", lengths)
        *_, within = variant.split_scan(stage, size)
        _scan_in_tiles(View(variant, within, self.target), stage, size, width)
        likely = length * width >= _LIKELY_TO_SPREAD and 2 * blocks <= gpu.multiprocessors
        return [variant, schedule] if likely else [schedule, variant]


def _scan_in_tiles(within: View, stage: Stage, size: int, width: int) -> None:
    """A block scans its tile into shared memory, and then adds the totals of the earlier tiles.

    The tile has `size` points along the scan, in `width` neighbouring columns.
    """
    schedule, axis = within.schedule, scan_axis(within) - 1
    run = _sample_run(within, size * width / _USUAL_THREADS, size)
    team = max(powers_of_two(1, min(size // run, within.target.block_limit // width)))
    team_axis = "threadIdx.y" if width > 1 else "threadIdx.x"
    blocks, columns = schedule.get_loops(stage), list[Loop]()
    blocks[axis], points = within.split(blocks[axis], size)
    if width > 1:
        blocks[-1], *columns = within.split(blocks[-1], width)
    schedule.reorder(*blocks, *columns, points)
    _bind_team(within, points, team, 1 if columns else min(run, within.lanes), team_axis)
    block = schedule.fuse(*blocks)
    schedule.bind(block, "blockIdx.x")
    for loop in columns:
        schedule.bind(loop, "threadIdx.x")

    schedule.set_scope(within.stage, 0, "shared")
    schedule.compute_at(within.stage, block)
    along = within.loops[axis + 1]
    schedule.reorder(*(loop for loop in within.loops if loop is not along), along)
    _bind_team(within, along, team, run, team_axis)
    if columns:
        schedule.bind(within.split(within.loops[-1], width)[1], "threadIdx.x")


def _along_rows(view: View, others: list[Loop], along: Loop) -> None:
    schedule, limit = view.schedule, view.target.block_limit
    length, rows = view.sizes[scan_axis(view)], _scan_count(view)
    run = _sample_run(view, view.lanes, length)
    needed = ceil_div(length, run)
    likely = min(needed, max(_USUAL_THREADS, _threads_to_fill(view) / rows))
    team = view.choose("scan_team", near(likely, powers_of_two(1, min(2 * needed - 1, limit))))
    _bind_team(view, along, team, run, "threadIdx.x")
    if others:
        likely = min(_USUAL_THREADS / team, rows / view.target.gpu.multiprocessors)
        heights = powers_of_two(1, min(limit // team, rows))
        height = view.choose("scan_rows", near(max(likely, WARP / team), heights))
        axis = "threadIdx.y" if team > 1 else "threadIdx.x"
        _bind_blocks(view, schedule.fuse(*others), height, axis)


def _down_columns(view: View, columns: Loop, along: Loop) -> None:
    limit, length, count = view.target.block_limit, view.sizes[scan_axis(view)], _scan_count(view)
    run = _sample_run(view, 4, length)
    # Each member adds up a piece for every other, so a team pays only while it is small.
    teams = powers_of_two(1, max(min(limit // WARP, length // run), 1))
    team = view.choose("scan_team", near(min(_threads_to_fill(view) / count, 16), teams))
    likely = max(min(_USUAL_THREADS / team, count / view.target.gpu.multiprocessors), WARP)
    widths = powers_of_two(_FEWEST_COLUMNS, min(limit // team, 2 * count - 1))
    _bind_team(view, along, team, run, "threadIdx.y")
    _bind_blocks(view, columns, view.choose("scan_columns", near(likely, widths)), "threadIdx.x")


def _bind_team(view: View, loop: Loop, team: int, run: int, axis: str) -> None:
    _, members, points = view.schedule.split(loop, [None, team, run])
    view.schedule.unroll(points)
    if team > 1:
        view.schedule.bind(members, axis)


def _bind_blocks(view: View, loop: Loop, threads: int, axis: str) -> None:
    if threads > 1:
        loop, inner = view.split(loop, threads)
        view.schedule.bind(inner, axis)
    view.schedule.bind(loop, "blockIdx.x")


def _sample_run(view: View, likely: float, length: int) -> int:
    """How many neighbouring points a thread takes from each chunk, and holds in registers."""
    room = min(_MOST_UNROLLED_NODES // view.body.size, _MOST_HELD_BYTES // _total_bytes(view))
    runs = powers_of_two(1, max(min(_LONGEST_RUN, length, room), 1))
    return view.choose("scan_run", near(likely, runs))


def _total_bytes(view: View) -> int:
    return sum(max(term.dtype.itemsize, 4) for term in view.body.terms)


def _threads_to_fill(view: View) -> float:
    return view.target.gpu.multiprocessors * view.target.gpu.sm_threads / 2


def _column_count(view: View) -> int:
    """How many scans lie side by side in the output."""
    return math.prod(view.sizes[scan_axis(view) + 1 :])


def _scan_count(view: View) -> int:
    return math.prod(view.sizes) // view.sizes[scan_axis(view)]
