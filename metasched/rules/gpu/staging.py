"""Copying a tile's operands to shared memory, with all of a block's threads."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from metasched.ir.algebra import index
from metasched.ir.nodes import Const, Load
from metasched.rules.gpu.thread_tile import ThreadTile
from metasched.rules.gpu.traits import is_spread, sharers
from metasched.rules.view import View
from metasched.schedule.analysis.regions import needed_region
from metasched.schedule.analysis.summary import nest_of
from metasched.schedule.body import Buffer
from metasched.schedule.core import state_of
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.traces.choices import divisors
from metasched.target.gpus import VECTOR_BYTES

_LARGEST_COPY_BYTES = 24 << 10
_MOST_UNROLLED_FETCHES = 16
MOST_VALUES_FETCHED_AHEAD = 32


def stage_operands(view: View, tile: ThreadTile, step: Loop) -> None:
    """An operand is copied at each step if the block's threads share it, or read it scattered."""
    schedule = view.schedule
    block = (math.prod(tile.threads.values()), tile.slices)
    copies: dict[Stage, int] = {}
    for number, load in enumerate(streamed_operands(view)):
        widths = block_region(view, load.source, step)
        if not widths or math.prod(widths) * load.dtype.itemsize > _LARGEST_COPY_BYTES:
            continue
        readers = math.prod(min(n, sharers(view, load, axis)) for axis, n in tile.threads.items())
        pays = readers >= 4 or is_spread(view, load, tile.column)
        if view.choose(f"share{number}", {True: 1, False: 0.1 if pays else 2}):
            cache, values = copy_to_shared(view, number, load, step, tile, widths, block)
            copies[cache] = values
    fits = sum(copies.values()) <= MOST_VALUES_FETCHED_AHEAD
    if copies and fits and schedule.typical_extent(step) > 2:
        for cache in copies if view.choose("double_buffer", {True: 1, False: 0.5}) else ():
            schedule.double_buffer(cache)


def streamed_operands(view: View) -> list[Load]:
    """One load of each buffer that the reduction runs through."""
    reduced = {view.variable(axis) for axis in view.reduce}
    streams = {x.source: x for x in view.operands if not reduced.isdisjoint(x.variables)}
    return list(streams.values())


def copy_to_shared(
    view: View,
    number: int,
    load: Load,
    site: Loop,
    tile: ThreadTile,
    widths: list[int],
    block: tuple[int, int],
) -> tuple[Stage, int]:
    """`block` counts threads along x and y. Gives the copy, and the values that each fetches."""
    schedule = view.schedule
    reads = state_of(schedule).stages[view.stage.id].body.reads
    cache = schedule.cache_read(view.stage, reads.index(load.source), "shared")
    schedule.compute_at(cache, site)
    _lay_out(view, number, cache, load, tile, widths)
    fetch = fetch_together(view, number, cache, load.source, widths, block, range(len(widths)))
    return cache, fetch.values


def block_region(view: View, buffer: Buffer, step: Loop) -> list[int] | None:
    """The widths of what a block reads in one step, if they are fixed."""
    state = state_of(view.schedule)
    nest = nest_of(state, state.stages[view.stage.id])
    if any(not node.reads.isdisjoint([buffer]) for node in view.body.outside_reduction):
        return None
    widths = [w.width for w in needed_region((buffer,), (nest,), nest.depth_of(step.site), True)]
    return [width.hi for width in widths] if all(isinstance(w, Const) for w in widths) else None


def _lay_out(
    view: View, number: int, cache: Stage, load: Load, tile: ThreadTile, widths: list[int]
) -> None:
    """A thread's run of points may be put side by side. Padding moves rows to other banks."""
    schedule, order = view.schedule, list(range(len(widths)))
    runs = [view.variable(axis) for axis in tile.points if tile.run(axis) > 1]
    running = [n for n in order if widths[n] > 1]
    along = [n for n in running if any(variable in load.args[n].variables for variable in runs)]
    crossed = along and along[-1] != running[-1]
    if crossed and view.choose(f"transpose{number}", {True: 1, False: 0.6}):
        order.append(order.pop(along[-1]))
        schedule.set_layout(cache, [(axis, 1) for axis in order])
    if len(running) > 1:
        vector = VECTOR_BYTES // load.dtype.itemsize
        strided = is_spread(view, load, tile.column) and not crossed
        weights = {0: 1, vector: 2 if crossed else 0.3, 1: 2 if strided else 0.2}
        if padding := view.choose(f"padding{number}", weights):
            rows = [place for place, axis in enumerate(order) if axis in running][-2]
            schedule.storage_align(cache, 0, rows, 2 * padding, padding)


class Fetch(NamedTuple):
    """How many `values` each thread takes, in vectors of this `width`."""

    values: int
    width: int


def fetch_together(
    view: View,
    number: int,
    cache: Stage,
    buffer: Buffer,
    widths: list[int],
    block: Sequence[int],
    order: Sequence[int],
) -> Fetch:
    """Neighbouring threads copy neighbouring vectors. The buffer's axes lie in this `order`."""
    schedule, volume, threads = view.schedule, math.prod(widths), math.prod(block)
    row = buffer.extents[order[-1]]
    widest = math.gcd(VECTOR_BYTES // buffer.dtype.itemsize, widths[order[-1]])
    widest = math.gcd(widest, *index.alignment(row))
    weights = {n: n if volume >= n * threads else 0.3 for n in (1, 2, 4, 8, 16) if n <= widest}
    width = view.choose(f"fetch{number}", weights)
    loops = [schedule.get_loops(cache)[axis] for axis in order]
    if list(order) != sorted(order):
        schedule.reorder(*loops)
    turns, members, lanes = schedule.split(schedule.fuse(*loops), [None, threads, width])
    for axis in reversed(range(1, len(block))):
        if block[axis] > 1:
            rows, members = view.split(members, math.prod(block[:axis]))
            schedule.bind(rows, f"threadIdx.{'xyz'[axis]}")
    schedule.bind(members, "threadIdx.x")
    schedule.vectorize(lanes)
    if (count := schedule.typical_extent(turns)) > _MOST_UNROLLED_FETCHES:
        # Misaligned rows take many narrow loads, which wait together only in unrolled code.
        together = max(n for n in divisors(count) if n <= _MOST_UNROLLED_FETCHES)
        schedule.unroll(view.split(turns, together)[1])
        return Fetch(MOST_VALUES_FETCHED_AHEAD + 1, width)
    schedule.unroll(turns)
    return Fetch(count * width, width)
