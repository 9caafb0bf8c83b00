"""The analytic estimate of one stage's cycles, with the quantities behind it as features."""

import itertools
import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from metasched.cost_model.traffic import Access, access_of, fetched_bytes
from metasched.ir.nodes import loads_in
from metasched.ir.workload import Workload
from metasched.schedule.nest import Nest, NestLoop
from metasched.schedule.state import LoopKind
from metasched.schedule.summary import Storage
from metasched.schedule.typical import typical_extents, typical_loops
from metasched.schedule.work import instructions, step_cost
from metasched.target.target import Target

# A generic core. What is wrong with these numbers, the learned model makes up for.
_PIPELINES = 2
_LATENCY = 4
_LOOP_ENTRY = 6
_LAUNCH = 3000
_BYTES_PER_CYCLE = (32, 14, 5)


class StageCost(NamedTuple):
    cycles: float
    arithmetic: float
    loads: float
    stalls: float
    tile_ends: float
    l1_fetches: float
    l2_fetches: float
    l3_fetches: float
    steps: float
    overshoot: float
    lane_use: float
    vectors: float
    rows: float
    unrolled_terms: float
    run_length: float
    inner_extent: float
    tiles_per_block: float
    reduce_blocks: float
    tasks: float
    thread_share: float
    launches: float
    entries: float
    scattered: float
    local_bytes: float
    tile_footprint: float
    block_footprint: float
    task_footprint: float
    packed_operands: float


@lru_cache(maxsize=4096)
def stage_cost(
    nest: Nest, storages: tuple[Storage, ...], workload: Workload, target: Target
) -> StageCost:
    """`storages` belong to the body's reads, in order, and last to its outputs."""
    return _Estimate(nest, storages, workload, target).cost()


class _Estimate:
    def __init__(
        self, nest: Nest, storages: tuple[Storage, ...], workload: Workload, target: Target
    ) -> None:
        self._nest, self._target, self._storages = nest, target, storages
        self._body = body = nest.stage.body
        self._extents = typical_loops(nest, workload)
        self._own = own = [loop for loop in nest.loops if self._extents[loop.variable] != 1]
        lane = own[-1].variable if own and own[-1].kind is LoopKind.VECTOR else None
        self._lanes = target.vector_bytes // body.itemsize if lane else 1
        self._width = self._extents[lane] if lane else 1
        self._counts = self._extents | ({lane: -(-self._width // self._lanes)} if lane else {})
        homes = dict(zip(body.reads, storages, strict=False))
        self._accesses = {
            load: access_of(load.source, homes[load.source], indices, self._extents, lane, workload)
            for load, indices in nest.accesses.items()
        }
        self._store = access_of(
            body.outputs[0], storages[-1], nest.point, self._extents, lane, workload
        )
        sizes = typical_extents(nest, workload)
        exact = math.prod(sizes[root] for root in nest.stage.roots)
        self._overshoot = max(math.prod(sizes[n] for n in nest.stage.leaves) / max(exact, 1), 1)
        self._flat = self._suffix(lambda loop: loop.kind in (LoopKind.UNROLLED, LoopKind.VECTOR))
        self._run = self._suffix(lambda loop: loop.reduces or loop in self._flat)

    def _suffix(self, belongs: Callable[[NestLoop], bool]) -> list[NestLoop]:
        return list(itertools.takewhile(belongs, reversed(self._own)))[::-1]

    def _trips(self, loops: Iterable[NestLoop]) -> int:
        return math.prod(self._counts[loop.variable] for loop in loops)

    def _slots(self, access: Access) -> float:
        """What one vector of the access costs, in plain loads."""
        return (
            1
            if access.stride in (0, 1)
            else 3
            if access.stride in (-1, 2, 3, 4)
            else 3 * self._lanes
        )

    def cost(self) -> StageCost:
        nest, body, flat, run = self._nest, self._body, self._flat, self._run
        loops = (*nest.outer, *self._own)
        # Tails do less work than whole tiles, but do it less well.
        steps = self._trips(loops) / self._overshoot**0.6
        blocks = steps / max(self._trips(flat), 1)
        totals = self._trips(x for x in flat if not x.reduces or x.kind is LoopKind.VECTOR)
        operands = [
            self._accesses[x] for x in loads_in((*body.terms, *body.conditions) or body.results)
        ]
        loads = blocks * sum(
            self._slots(access) * self._trips(x for x in flat if x.variable in access.variables)
            for access in operands
        )
        arithmetic = steps * step_cost(body)
        stalls = tile_ends = 0.0
        reduce_blocks = self._trips(x for x in self._own if x.reduces and x not in run)
        tiles = steps / max(self._trips(run), 1)
        if body.combiner:
            stalls = (
                steps / max(totals, 1) * _LATENCY * (1 + instructions(body.combiner.results) // 3)
            )
            spilled = max(totals * len(body.terms) + 2 - self._target.vector_registers, 0)
            loads += 3 * steps * spilled / max(totals, 1)
            tile_ends = tiles * self._tile_end(totals, reduce_blocks)
        else:
            tile_ends = steps * self._slots(self._store) / 2
        serial = [loop for loop in self._own if loop not in flat]
        inner_extent = self._counts[serial[-1].variable] if serial else 1
        control = blocks * (0.5 + _LOOP_ENTRY / max(inner_extent, 1) * bool(serial))
        issue = (arithmetic / _PIPELINES, loads / _PIPELINES, stalls)
        compute = max(issue) + 0.1 * sum(issue) + tile_ends + control
        accesses = [*self._accesses.values(), self._store]
        fetches = self._fetches(accesses)
        memory = sum(size / rate for size, rate in zip(fetches, _BYTES_PER_CYCLE, strict=True))
        tasks, share, launches, task_depth = self._threads()
        cycles = (max(compute, memory) + 0.3 * min(compute, memory)) * share + launches * _LAUNCH

        def footprint(first: NestLoop | None) -> float:
            depth = list(self._extents).index(first.variable) if first else len(self._extents)
            return sum(access.footprints[depth] for access in accesses)

        in_block = self._suffix(
            lambda loop: loop in run or not (loop.reduces or loop.kind is LoopKind.PARALLEL)
        )
        return StageCost(
            cycles + 1,
            arithmetic,
            loads,
            stalls,
            tile_ends,
            *fetches,
            steps=steps,
            overshoot=self._overshoot,
            lane_use=self._width / max(-(-self._width // self._lanes) * self._lanes, 1),
            vectors=self._width / self._lanes,
            rows=self._trips(x for x in flat if x.kind is LoopKind.UNROLLED and not x.reduces),
            unrolled_terms=self._trips(
                x for x in flat if x.kind is LoopKind.UNROLLED and x.reduces
            ),
            run_length=self._trips(x for x in run if x.reduces),
            inner_extent=inner_extent,
            tiles_per_block=self._trips(x for x in in_block if x not in run),
            reduce_blocks=reduce_blocks,
            tasks=tasks,
            thread_share=share,
            launches=launches,
            entries=self._trips(nest.outer),
            scattered=sum(access.stride not in (0, 1) for access in accesses),
            local_bytes=sum(a.local_bytes for a in accesses if a.local_bytes < math.inf),
            tile_footprint=footprint(run[0] if run else None),
            block_footprint=footprint(in_block[0] if in_block else None),
            task_footprint=sum(access.footprints[task_depth] for access in accesses),
            packed_operands=sum(storage.layout is not None for storage in self._storages),
        )

    def _tile_end(self, totals: int, reduce_blocks: int) -> float:
        """Starting the totals, folding their lanes, and storing the results."""
        body = self._body
        assert body.combiner
        each = self._slots(self._store) + 3 * (reduce_blocks > 1)
        each += instructions(body.results) / _PIPELINES / max(reduce_blocks, 1)
        if self._lanes > 1 and self._own[-1].reduces:
            folds = math.log2(self._lanes) / max(self._counts[self._own[-1].variable], 1) + 1
            each += folds * (1 + instructions(body.combiner.results))
        return totals * each + _LOOP_ENTRY

    def _fetches(self, accesses: list[Access]) -> tuple[float, float, float]:
        target, extents = self._target, list(self._extents.values())
        l1, l2, l3 = (
            fetched_bytes(accesses, extents, capacity) / self._overshoot
            for capacity in (
                target.l1_bytes,
                target.l2_bytes,
                max(target.l3_bytes, target.l2_bytes),
            )
        )
        return l1, l2, l3

    def _threads(self) -> tuple[int, float, int, int]:
        """Tasks, the busiest thread's share of them, launches, and the depth of a task's loops."""
        loops = self._nest.outer + self._nest.loops
        depth = next((n for n, loop in enumerate(loops) if loop.kind is LoopKind.PARALLEL), None)
        if depth is None:
            return 1, 1, 0, 0
        tasks, threads = max(self._trips(loops[depth : depth + 1]), 1), self._target.threads
        launches = self._trips(loops[:depth]) if depth >= len(self._nest.outer) else 0
        # Threads never finish together: on average one waits for part of another's last task.
        share = min((-(-tasks // threads) + 0.1) / tasks, 1)
        return tasks, share, launches, depth + 1
