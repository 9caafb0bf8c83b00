"""What a learned model is told of a stage on a CPU, beside the counts that the estimate weighs.

The units carry over between workloads and machines: footprints are shares of the target's caches,
tiles are shares of its registers, and widths are counted in its vectors.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from metasched.cost_model.loops import Loops
from metasched.cost_model.totals import combining_cost, reduce_blocks
from metasched.cost_model.traffic import Access
from metasched.schedule.analysis.work import step_cost, tested_axes
from metasched.schedule.forms.ranking import Method, Ranking
from metasched.schedule.forms.scan import Scan
from metasched.target.processors import LINE_BYTES
from metasched.target.target import Target


class Formula(NamedTuple):
    """What the stage computes. `method` is 0, or counts a ranking's from 1."""

    step_cost: float
    combining_cost: float
    operands: int
    buffers: int
    itemsize: int
    tested_axes: int
    is_scan: bool
    method: int
    has_instruction: bool


class Tile(NamedTuple):
    """The innermost loops. `partial_vectors` is the share of a row's vectors that it cuts short."""

    overshoot: float
    lane_use: float
    partial_vectors: float
    lanes_reduce: bool
    vectors: float
    rows: int
    totals_of_registers: float
    tile_of_registers: float
    unrolled_terms: int
    unrolled_vectors: float
    unrolled_code: float
    run_length: int
    inner_extent: int
    tiles_per_block: int
    reduce_blocks: int


class Place(NamedTuple):
    """Where the stage runs, and how evenly the threads share it."""

    tasks_per_thread: float
    thread_balance: float
    is_attached: bool
    steps_per_entry: float


class Data(NamedTuple):
    """A `crowding` of 1 means that a tile's runs all compete for the same sets of a cache.

    `task_lines` is how many cache lines in a row a task writes. Few of them are shared by threads.
    """

    local_of_l1: float
    local_of_l2: float
    tile_of_l1: float
    block_of_l1: float
    block_of_l2: float
    task_of_l2: float
    read_runs: float
    read_run_lines: float
    read_crowding: float
    written_runs: float
    written_crowding: float
    block_lines: float
    task_lines: float
    writes_locally: bool
    local_operands: int
    packed_operands: int
    prefetch_distance: int
    bypasses_cache: bool
    slides: bool


NAMES = (*Formula._fields, *Tile._fields, *Place._fields, *Data._fields)


def traits_of(
    loops: Loops, reads: Sequence[Access], write: Access, target: Target, way_bytes: int
) -> tuple[float, ...]:
    """In the order of `NAMES`."""
    data = _data(loops, reads, write, target, way_bytes)
    return (*_formula(loops), *_tile(loops, target), *_place(loops, target), *data)


def _formula(loops: Loops) -> Formula:
    body = loops.nest.stage.body
    return Formula(
        step_cost=step_cost(body),
        combining_cost=combining_cost(body) if body.combiner else 0,
        operands=len(body.operands),
        buffers=len(body.reads),
        itemsize=body.itemsize,
        tested_axes=len(tested_axes(body)),
        is_scan=isinstance(body.form, Scan),
        method=1 + list(Method).index(body.form.method) if isinstance(body.form, Ranking) else 0,
        has_instruction=loops.fit is not None,
    )


def _tile(loops: Loops, target: Target) -> Tile:
    vectors, rows = loops.width / loops.lanes, loops.trips(loops.rows)
    totals, terms = rows * vectors, loops.trips(loops.terms)
    return Tile(
        overshoot=loops.overshoot,
        lane_use=loops.width / max(loops.vectors * loops.lanes, 1),
        partial_vectors=_partial_vectors(loops),
        lanes_reduce=loops.lanes_reduce,
        vectors=vectors,
        rows=rows,
        totals_of_registers=totals / target.vector_registers,
        tile_of_registers=(totals + min(rows, vectors) + 1) / target.vector_registers,
        unrolled_terms=terms,
        unrolled_vectors=totals * terms,
        unrolled_code=loops.trips(loops.unrolled) * step_cost(loops.nest.stage.body),
        run_length=loops.trips([loop for loop in loops.tile if loop.reduces]),
        inner_extent=loops.trips(loops.outside(loops.unrolled)[-1:]),
        tiles_per_block=loops.trips([loop for loop in loops.block if loop not in loops.tile]),
        reduce_blocks=reduce_blocks(loops),
    )


def _partial_vectors(loops: Loops) -> float:
    nest = loops.nest
    roots = zip(nest.stage.body.axes, nest.stage.roots, strict=False)
    along = [root for axis, root in roots if loops.lane in nest.values[axis.variable].variables]
    length = math.prod([loops.sizes[root] for root in along])
    return 1 / math.ceil(length / loops.lanes) if length % loops.lanes else 0


def _place(loops: Loops, target: Target) -> Place:
    threading = loops.threading
    return Place(
        tasks_per_thread=threading.tasks / target.threads,
        thread_balance=threading.share * target.threads,
        is_attached=bool(loops.nest.outer),
        steps_per_entry=loops.trips(loops.own),
    )


def _data(
    loops: Loops, reads: Sequence[Access], write: Access, target: Target, way_bytes: int
) -> Data:
    accesses, stage = [*reads, write], loops.nest.stage
    tile, block = loops.depth_of(loops.tile), loops.depth_of(loops.block)
    task = loops.threading.task_depth

    def footprint(depth: int) -> float:
        return sum([access.regions[depth].footprint for access in accesses])

    def crowding(access: Access) -> float:
        pitch_bytes = access.regions[tile].pitch_bytes
        return math.gcd(pitch_bytes, way_bytes) / way_bytes if pitch_bytes else 0

    local_bytes = sum([access.local_bytes for access in accesses if access.storage.site])
    widest = max(reads or [write], key=lambda access: access.regions[tile].footprint)
    return Data(
        local_of_l1=local_bytes / target.l1_bytes,
        local_of_l2=local_bytes / target.l2_bytes,
        tile_of_l1=footprint(tile) / target.l1_bytes,
        block_of_l1=footprint(block) / target.l1_bytes,
        block_of_l2=footprint(block) / target.l2_bytes,
        task_of_l2=footprint(task) / target.l2_bytes,
        read_runs=sum([access.regions[tile].pieces for access in reads]),
        read_run_lines=widest.regions[tile].run_bytes / LINE_BYTES,
        read_crowding=max(map(crowding, reads), default=0),
        written_runs=write.regions[tile].pieces,
        written_crowding=crowding(write),
        block_lines=write.regions[block].run_bytes / LINE_BYTES,
        task_lines=write.regions[task].run_bytes / LINE_BYTES,
        writes_locally=write.storage.site is not None,
        local_operands=sum([access.storage.site is not None for access in reads]),
        packed_operands=sum([access.storage.layout is not None for access in accesses]),
        prefetch_distance=sum([each.distance for each in stage.prefetches]),
        bypasses_cache=stage.bypasses_cache,
        slides=write.storage.ring is not None,
    )
