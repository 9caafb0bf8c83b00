"""What the busiest thread does for one stage, counted from its nest."""

import itertools
import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from metasched.cost_model.traffic import Access, access_of, fetched_bytes
from metasched.ir.nodes import Load, Var
from metasched.schedule.analysis.nest import Nest, NestLoop
from metasched.schedule.analysis.summary import Storage
from metasched.schedule.analysis.typical import typical_extents, typical_loops
from metasched.schedule.analysis.work import (
    MOST_UNROLLED_VECTORS,
    PIECE_BYTES,
    instructions,
    shared_costs,
    step_cost,
    tested_axes,
)
from metasched.schedule.body import Body, Role
from metasched.schedule.state import LoopKind
from metasched.target.target import Target
from metasched.workload import Workload

_LINE = 64
_SHUFFLED_STRIDES = (-1, 2, 3, 4)
_MOVES = ("vector_loads", "scalar_loads", "straddling", "shuffled", "gathered_lanes")


class Counts(NamedTuple):
    """Up to `launches`, they are instructions, bytes and events. The rest describe the tiles.

    A `chained` step waits for the one before it. `straddling` vectors cross a cache line.
    `border_loads` test their indices, in tiles at the edge of inlined padding.
    `stream_starts` and `unforeseen_bytes` are what misses the second cache and no prefetch covers.
    """

    arithmetic: float
    vector_loads: float
    scalar_loads: float
    straddling: float
    shuffled: float
    gathered_lanes: float
    border_loads: float
    spills: float
    chained: float
    prefetches: float
    stores: float
    tile_ends: float
    iterations: float
    loop_entries: float
    l1_bytes: float
    l2_bytes: float
    l3_bytes: float
    stream_starts: float
    unforeseen_bytes: float
    lone_stream_bytes: float
    tasks: float
    launches: float
    thread_share: float
    overshoot: float
    lane_use: float
    vectors: float
    rows: float
    unrolled_terms: float
    run_length: float
    inner_extent: float
    tiles_per_block: float
    reduce_blocks: float
    entries: float
    local_bytes: float
    tile_footprint: float
    block_footprint: float
    task_footprint: float
    packed_operands: float
    prefetch_distance: float


@lru_cache(maxsize=4096)
def counts_of(
    nest: Nest, storages: tuple[Storage, ...], workload: Workload, target: Target, warm_from: int
) -> Counts:
    """`storages` belong to the body's reads, in order, and last to its outputs.

    The whole kernel's data fits the cache of level `warm_from`, counted from 0.
    """
    return _Counter(nest, storages, workload, target).counts(warm_from)


class _Counter:
    def __init__(
        self, nest: Nest, storages: tuple[Storage, ...], workload: Workload, target: Target
    ) -> None:
        self._nest, self._target, self._storages = nest, target, storages
        self._body = body = nest.stage.body
        self._extents = extents = dict(typical_loops(nest, workload))
        self._own = own = [loop for loop in nest.loops if extents[loop.variable] != 1]
        self._tasks, self._share, self._launches, self._task_depth = self._among_threads()
        lane = own[-1].variable if own and own[-1].kind is LoopKind.VECTOR else None
        self._lanes = target.vector_bytes // body.itemsize if lane else 1
        self._width = extents[lane] if lane else 1
        self._counts = extents | ({lane: -(-self._width // self._lanes)} if lane else {})
        homes = dict(zip(body.reads, storages, strict=False))
        self._accesses = {
            load: access_of(load.source, homes[load.source], indices, extents, lane, workload)
            for load, indices in nest.accesses.items()
        }
        self._store = access_of(body.outputs[0], storages[-1], nest.point, extents, lane, workload)
        self._sizes = sizes = typical_extents(nest, workload)
        exact = math.prod([sizes[root] for root in nest.stage.roots])
        self._overshoot = max(math.prod([sizes[n] for n in nest.stage.leaves]) / max(exact, 1), 1)
        self._flat = self._suffix(lambda loop: loop.kind in (LoopKind.UNROLLED, LoopKind.VECTOR))
        if lane and self._counts[lane] > MOST_UNROLLED_VECTORS and not own[-1].reduces:
            self._flat = []
        self._run = self._suffix(lambda loop: loop.reduces or loop in self._flat)
        self._prefetched = {each.buffer for each in nest.stage.prefetches}

    def _among_threads(self) -> tuple[int, float, int, int]:
        """Tasks, the busiest thread's share, launches, and the depth of a task's loops.

        It cuts the parallel loop's extent to that thread's tasks.
        """
        loops, extents = self._nest.outer + self._nest.loops, self._extents
        depth = next((n for n, loop in enumerate(loops) if loop.kind is LoopKind.PARALLEL), None)
        if depth is None:
            return 1, 1, 0, 0
        tasks = max(extents[loops[depth].variable], 1)
        launches = math.prod([extents[loop.variable] for loop in loops[:depth]])
        own = extents[loops[depth].variable] = -(-tasks // self._target.threads)
        return tasks, own / tasks, launches * (depth >= len(self._nest.outer)), depth + 1

    def _suffix(self, belongs: Callable[[NestLoop], bool]) -> list[NestLoop]:
        return list(itertools.takewhile(belongs, reversed(self._own)))[::-1]

    def _trips(self, loops: Iterable[NestLoop]) -> int:
        return math.prod([self._counts[loop.variable] for loop in loops])

    def _copies(self, variables: Iterable[Var]) -> int:
        """How many the unrolled body holds of what depends on these loops."""
        return self._trips([loop for loop in self._flat if loop.variable in variables])

    def counts(self, warm_from: int) -> Counts:
        nest, body, flat, run = self._nest, self._body, self._flat, self._run
        # Tails do less work than whole tiles, but do it less well.
        steps = self._trips((*nest.outer, *self._own)) / self._overshoot**0.8
        blocks = steps / max(self._trips(flat), 1)
        serial = self._own[: len(self._own) - len(flat)]
        inner_extent = self._counts[serial[-1].variable] if serial else 1
        reduce_blocks = self._trips([x for x in self._own if x.reduces and x not in run])
        moves = dict.fromkeys(_MOVES, 0.0)
        for load in body.operands:
            access = self._accesses[load]
            self._add_moves(moves, load, access, blocks * self._copies(access.variables))
        prefetches = blocks * sum(
            self._copies(access.variables)
            for load, access in self._accesses.items()
            if load.source in self._prefetched
        )
        stores, spills, chained, tile_ends = steps, 0.0, 0.0, 0.0
        if body.combiner:
            totals = max(self._trips([x for x in flat if not x.reduces or x is flat[-1]]), 1)
            stores = steps / max(self._trips(run), 1) * totals
            chained = steps / totals * (1 + _combining_cost(body) // 3)
            excess = totals * len(body.terms) + self._held() - self._target.vector_registers
            spills = steps * max(excess, 0) / totals
            tile_ends = stores * self._tile_end(reduce_blocks)
        if self._store.stride not in (0, 1):
            self._add_moves(moves, None, self._store, stores)
        accesses = [*self._accesses.values(), self._stored_totals()]
        in_block = self._suffix(
            lambda loop: loop in run or not (loop.reduces or loop.kind is LoopKind.PARALLEL)
        )
        depths = [list(self._extents).index(x[0].variable) if x else -1 for x in (run, in_block)]
        tile, block, task = (
            sum([access.footprints[depth] for access in accesses])
            for depth in (*depths, self._task_depth)
        )
        return Counts(
            **moves,
            **self._fetches(accesses, warm_from),
            arithmetic=steps * step_cost(body) - self._shared_work(steps, blocks),
            border_loads=blocks * self._border_loads(),
            spills=spills,
            chained=chained,
            prefetches=prefetches,
            stores=stores,
            tile_ends=tile_ends,
            iterations=blocks,
            loop_entries=blocks / max(inner_extent, 1),
            tasks=self._tasks * self._launches,
            launches=self._launches,
            thread_share=self._share,
            overshoot=self._overshoot,
            lane_use=self._width / max(-(-self._width // self._lanes) * self._lanes, 1),
            vectors=self._width / self._lanes,
            rows=self._trips([x for x in flat if x.kind is LoopKind.UNROLLED and not x.reduces]),
            unrolled_terms=self._trips(
                [x for x in flat if x.kind is LoopKind.UNROLLED and x.reduces]
            ),
            run_length=self._trips([x for x in run if x.reduces]),
            inner_extent=inner_extent,
            tiles_per_block=self._trips(in_block[: len(in_block) - len(run)]),
            reduce_blocks=reduce_blocks,
            entries=self._trips(nest.outer),
            local_bytes=sum([a.local_bytes for a in accesses if a.local_bytes < math.inf]),
            tile_footprint=tile,
            block_footprint=block,
            task_footprint=task,
            packed_operands=sum([storage.layout is not None for storage in self._storages]),
            prefetch_distance=sum([each.distance for each in nest.stage.prefetches]),
        )

    def _stored_totals(self) -> Access:
        """While they are in registers, they take no room in a cache."""
        if not (self._body.combiner and self._run):
            return self._store
        outside = list(self._extents).index(self._run[0].variable)
        pressures = [x * (depth <= outside) for depth, x in enumerate(self._store.pressures)]
        return self._store._replace(pressures=pressures)

    def _held(self) -> int:
        """The registers for a tile's operands. A sliding window keeps its rows across terms."""
        points = [loop for loop in self._flat if loop.kind is LoopKind.UNROLLED]
        rows = {loop.variable for loop in points if not loop.reduces}
        terms = {loop.variable for loop in points if loop.reduces}
        if not rows or self._flat[-1].reduces:
            return 2
        sides = self._copies(rows), -(-self._width // self._lanes)
        subscripts = [x.variables for indices in self._nest.accesses.values() for x in indices]
        slides = any(each & rows and each & terms for each in subscripts)
        held = sum(sides) if slides and sides[0] >= sides[1] else min(sides) + 1
        # Between unrolled terms, LLVM moves totals into the registers of intermediate values.
        wandering = math.prod(sides) // 2 if terms and step_cost(self._body) > 1 else 0
        return held + wandering

    def _border_loads(self) -> float:
        """In the unrolled body, on average over all tiles."""
        tested, values, interior = tested_axes(self._body), self._nest.values, 1.0
        for axis, root in zip(self._body.spatial, self._nest.stage.roots, strict=False):
            if axis.variable in tested:
                tiles = self._sizes[root] / max(self._copies(values[axis.variable].variables), 1)
                interior *= 1 - 2 / max(tiles, 2)
        loads = [x for load, x in self._accesses.items() if load.variables >= tested]
        return (1 - interior) * sum(self._copies(access.variables) for access in loads)

    def _add_moves(
        self, moves: dict[str, float], load: Load | None, access: Access, count: float
    ) -> None:
        """No `load` means the store."""
        if access.stride == 0:
            moves["scalar_loads"] += count
        elif access.stride == 1:
            moves["vector_loads"] += count
            # The caller's arrays seldom start at a cache line.
            if load and load.source.role is Role.INPUT and not load.source.constant:
                moves["straddling"] += (
                    count * min(self._width, self._lanes) * load.dtype.itemsize / _LINE
                )
        elif access.stride in _SHUFFLED_STRIDES or self._is_transposed(access):
            moves["shuffled"] += count
        else:
            moves["gathered_lanes"] += count * self._lanes

    def _is_transposed(self, access: Access) -> bool:
        piece = PIECE_BYTES // self._body.itemsize
        length = self._copies(access.neighbours)
        return access.stride is not None and length >= piece and self._width >= self._lanes

    def _shared_work(self, steps: float, blocks: float) -> float:
        values, saved = self._nest.values, 0.0
        for axes, cost in shared_costs(self._body).items():
            loops = frozenset().union(*[values[a].variables for a in axes if a in values])
            saved += cost * (steps - blocks * self._copies(loops))
        return saved

    def _tile_end(self, reduce_blocks: int) -> float:
        """For each vector of totals: merging it with earlier blocks, folding and finishing it."""
        each = 3 * (reduce_blocks > 1) + _finishing_cost(self._body) / max(reduce_blocks, 1)
        if self._lanes > 1 and self._own[-1].reduces:
            folds = 2 * math.log2(self._lanes) / max(self._counts[self._own[-1].variable], 1) + 1
            each += folds * _combining_cost(self._body)
        return each

    def _fetches(self, accesses: list[Access], warm_from: int) -> dict[str, float]:
        target, extents = self._target, list(self._extents.values())
        capacities = (
            target.l1_bytes,
            target.l2_bytes,
            max(target.l3_bytes * self._share, target.l2_bytes),
        )
        l1, l2, l3 = (
            fetched_bytes(accesses, extents, capacity, warm=level >= warm_from)
            for level, capacity in enumerate(capacities)
        )
        starts = unforeseen = lone = 0.0
        for load, access, near, far in zip([*self._accesses, None], accesses, l2, l3, strict=True):
            if load and (load.source not in self._prefetched or far):
                unforeseen += near
                starts += (near + 3 * far) / max(access.stream_bytes, _LINE)
                lone += far / access.streams
        fetched = {"l1_bytes": sum(l1), "l2_bytes": sum(l2), "l3_bytes": sum(l3)}
        fetched |= {
            "stream_starts": starts,
            "unforeseen_bytes": unforeseen,
            "lone_stream_bytes": lone,
        }
        return {name: each / self._overshoot for name, each in fetched.items()}


@lru_cache(maxsize=1024)
def _combining_cost(body: Body) -> float:
    assert body.combiner
    return instructions(body.combiner.results)


@lru_cache(maxsize=1024)
def _finishing_cost(body: Body) -> float:
    return instructions(body.results)
