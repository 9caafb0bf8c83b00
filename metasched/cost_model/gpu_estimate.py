"""The analytic estimate of one GPU kernel's time, with the quantities behind it as features.

A multiprocessor is bound either by its busiest unit, or by how long its resident blocks wait.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from metasched.cost_model.gpu_costs import GpuCosts, gpu_costs
from metasched.cost_model.gpu_products import (
    element_reads,
    matrix_reads,
    operand_arithmetic,
    product_count,
)
from metasched.cost_model.traffic import access_of
from metasched.cost_model.warps import SECTOR_BYTES, Request, matrices_request, request_of
from metasched.integers import ceil_div, round_up
from metasched.ir.nodes import Load, Node, loads_in
from metasched.schedule.analysis.nest import Nest, NestLoop
from metasched.schedule.analysis.recurrences import step_site
from metasched.schedule.analysis.scans import carrying_loops
from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.summary import Group
from metasched.schedule.analysis.typical import typical_loops, typical_value
from metasched.schedule.analysis.work import instructions, step_cost
from metasched.schedule.body import Buffer
from metasched.schedule.forms.recurrence import Recurrent
from metasched.schedule.forms.scan import Scan
from metasched.schedule.gpu.fragments import WarpTile, warp_tile
from metasched.schedule.gpu.launch import Launch, launch_of, own_points
from metasched.schedule.gpu.recurrences import shares_state, step_barriers
from metasched.schedule.gpu.scans import run_loops, shared_totals
from metasched.schedule.gpu.teams import Teams, team_loops
from metasched.schedule.state import WRITTEN_OUT, LoopKind
from metasched.target.gpus import SM_REGISTERS, WARP, Gpu
from metasched.workload import Workload

# These describe the generated code, so they are the same on every GPU.
_LOOP_INSTRUCTIONS = 3
_ADDRESS_INSTRUCTIONS = 2
# NVRTC unrolls a loop this often if its body is short, and the loads then wait together.
AUTOMATIC_UNROLL, _SHORT_BODY_STEPS = 4, 16
# The driver keeps this much shared memory for each block, and hands out registers in groups.
_RESERVED_SHARED_BYTES, _REGISTER_GROUP = 1024, 8


class KernelCost(NamedTuple):
    """Cycles are those of one block. `occupancy` is the share of a multiprocessor's threads."""

    microseconds: float
    issue_cycles: float
    arithmetic_cycles: float
    memory_unit_cycles: float
    l2_cycles: float
    tensor_cycles: float
    waiting_cycles: float
    dram_microseconds: float
    blocks: float
    threads: float
    resident_blocks: float
    occupancy: float
    waves: float
    registers: float
    shared_bytes: float
    global_requests: float
    sectors_per_request: float
    shared_requests: float
    passes_per_request: float
    bank_conflicts: float
    barriers: float
    shuffles: float
    totals: float
    unrolled_steps: float
    double_buffers: float


class _Sweep(NamedTuple):
    """One access to global memory: the bytes that a block asks for and touches, and the kernel."""

    buffer: Buffer
    stage: int
    asked: float
    by_block: float
    by_kernel: float


@dataclass
class _Work:
    """Of one warp."""

    arithmetic: float = 0
    overhead: float = 0
    global_requests: float = 0
    sectors: float = 0
    lines: float = 0
    shared_requests: float = 0
    passes: float = 0
    conflicts: float = 0
    products: float = 0
    waits: float = 0
    barriers: float = 0
    shuffles: float = 0
    unrolled_steps: float = 0
    sweeps: list[_Sweep] = field(default_factory=list)


def kernel_cost(
    group: Group, homes: Mapping[Buffer, Storage], workload: Workload, gpu: Gpu
) -> KernelCost:
    launch, work, costs = launch_of(group), _Work(), gpu_costs(gpu)
    for nest in group.nests.values():
        _StageWork(group, nest, homes, workload, costs, work).add()
    blocks = math.prod(max(typical_value(loop.extent, workload), 1) for loop in launch.grid)
    warps, resident = ceil_div(launch.threads, WARP), resident_blocks(launch, gpu)
    own_blocks = ceil_div(blocks, gpu.multiprocessors)
    l2_bytes, dram_bytes = _traffic(work.sweeps, min(resident, own_blocks), gpu, costs)
    issued = work.arithmetic + work.overhead + work.global_requests + work.shared_requests
    issued += work.products
    units = (
        warps * issued / costs.instructions_per_cycle + costs.block_start_cycles,
        warps * work.arithmetic * WARP / gpu.float_lanes,
        warps * (work.lines + work.passes + work.shuffles),
        l2_bytes / costs.l2_bytes_per_cycle,
        warps * work.products * gpu.warp_product_cycles,
    )
    waiting = (
        work.waits
        + issued * costs.instruction_wait_cycles
        + work.barriers * costs.barrier_wait_cycles
        + work.shuffles * costs.shuffle_wait_cycles
    )
    busy = own_blocks * (max(units) + costs.unit_interference * sum(units))
    idle = ceil_div(own_blocks, resident) * waiting
    computing = overlapped(busy, idle, costs.wait_interference) / gpu.hertz * 1e6
    dram = dram_bytes / gpu.bandwidth * 1e6
    return KernelCost(
        costs.launch_microseconds + overlapped(computing, dram, costs.memory_interference),
        *units,
        waiting,
        dram,
        blocks,
        launch.threads,
        resident,
        occupancy=min(resident, own_blocks) * warps * WARP / gpu.sm_threads,
        waves=blocks / (resident * gpu.multiprocessors),
        registers=launch.registers,
        shared_bytes=launch.shared_bytes,
        global_requests=work.global_requests,
        sectors_per_request=work.sectors / max(work.global_requests, 1),
        shared_requests=work.shared_requests,
        passes_per_request=work.passes / max(work.shared_requests, 1),
        bank_conflicts=warps * work.conflicts,
        barriers=work.barriers,
        shuffles=work.shuffles,
        totals=math.prod(max(x.extent.hi, 0) for x in own_points(group.nests[group.root])),
        unrolled_steps=work.unrolled_steps,
        double_buffers=sum(storage.rotation is not None for storage in group.storage.values()),
    )


def overlapped(first: float, second: float, interference: float) -> float:
    return max(first, second) + interference * min(first, second)


def _traffic(sweeps: list[_Sweep], resident: int, gpu: Gpu, costs: GpuCosts) -> tuple[float, float]:
    """The bytes that a block takes from the L2 cache, and that the kernel takes from memory.

    A stage finds what an earlier one read if the cache holds that for all resident blocks.
    """
    l2_bytes, l2_room = 0.0, costs.usable_l2_share * gpu.l2_bytes
    first_reader: dict[Buffer, int] = {}
    swept: dict[tuple[Buffer, int], float] = {}
    for buffer, stage, asked, by_block, by_kernel in sweeps:
        again = first_reader.setdefault(buffer, stage) != stage
        live = by_block * resident
        if not (again and live <= costs.l1_bytes):
            l2_bytes += min(asked, by_block) if by_block <= costs.l1_bytes else asked
        if not (again and live * gpu.multiprocessors <= l2_room):
            swept[buffer, stage] = max(swept.get((buffer, stage), 0), by_kernel)
    # Kernels are timed warm, so what fits in the L2 cache stays there.
    total = sum(swept.values())
    return l2_bytes, total if total > l2_room else 0


def resident_blocks(launch: Launch, gpu: Gpu) -> int:
    """How many of the kernel's blocks one multiprocessor holds at a time."""
    threads = round_up(launch.threads, WARP)
    shared_bytes = launch.shared_bytes + _RESERVED_SHARED_BYTES
    by_memory = (gpu.shared_bytes + _RESERVED_SHARED_BYTES) // shared_bytes
    by_registers = SM_REGISTERS // (threads * round_up(launch.registers, _REGISTER_GROUP))
    return max(min(gpu.sm_blocks, gpu.sm_threads // threads, by_memory, by_registers), 1)


class _StageWork:
    def __init__(
        self,
        group: Group,
        nest: Nest,
        homes: Mapping[Buffer, Storage],
        workload: Workload,
        costs: GpuCosts,
        work: _Work,
    ) -> None:
        self._nest, self._homes, self._workload, self._work = nest, homes, workload, work
        self._costs = costs
        self._launch = launch = launch_of(group)
        self._extents = typical_loops(nest, workload)
        loops = nest.outer + nest.loops
        self._bound = tuple(loop for loop in loops if loop.on_threads)
        self._own = [loop for loop in loops if loop.kind is not LoopKind.THREAD]
        rolled = [
            x for x in self._own if x.kind not in WRITTEN_OUT and self._extents[x.variable] != 1
        ]
        start = self._own.index(rolled[-1]) + 1 if rolled else 0
        self._flat = tuple(self._own[start:])
        storage, self._tile = group.storage[nest.stage.id], warp_tile(group, nest.stage.id)
        self._tiles_ahead = storage.rotation.copies - 1 if storage.rotation else 0
        self._is_shared = nest.stage.is_cooperative and not storage.in_threads
        own = [x for id in launch.private for x in group.nests[id].stage.body.outputs]
        self._scopes = {
            buffer: "shared" if buffer in launch.shared else "private"
            for buffer in launch.shared.union(own, group.carried) - launch.spilled
        }
        self._step_barriers = sum(step_barriers(group)) if shares_state(group) else 0

    def _trips(self, loops: Iterable[NestLoop]) -> int:
        return math.prod(self._extents[loop.variable] for loop in loops)

    def add(self) -> None:
        nest, body, work = self._nest, self._nest.stage.body, self._work
        steps, unrolled = self._trips(self._own), max(self._trips(self._flat), 1)
        spatial = [loop for loop in self._own if loop in nest.outer or not loop.reduces]
        points = self._trips(spatial)
        wide = self._costs.wide_arithmetic_ratio if body.itemsize == 8 else 1
        if self._tile:
            self._multiply(self._tile)
        else:
            work.arithmetic += wide * steps * (step_cost(body) - self._hoisted())
        work.overhead += steps / unrolled * _LOOP_INSTRUCTIONS
        work.unrolled_steps = max(work.unrolled_steps, unrolled)
        streamed = loads_in((*body.terms, *body.conditions) or body.results)
        for load, indices in nest.accesses.items():
            if self._tile and load in streamed:
                continue
            self._access(load.source, indices, self._own if load in streamed else spatial)
        for buffer in body.outputs:
            self._access(buffer, nest.point, spatial)
        shares_scan = isinstance(body.form, Scan) and team_loops(nest)
        is_short = unrolled <= _SHORT_BODY_STEPS and not (nest.stage.is_cooperative or shares_scan)
        steps_per_wait = unrolled * (AUTOMATIC_UNROLL if is_short else 1)
        work.waits += self._wait_cycles(streamed) * ceil_div(steps, steps_per_wait)
        if self._is_shared:
            entries = self._trips(loop for loop in self._own if loop in nest.outer)
            work.barriers += entries * (0.5 if self._tiles_ahead else 1)
        if isinstance(body.form, Recurrent):
            self._carry(body.form)
        if body.combiner:
            work.arithmetic += wide * points * instructions(body.results)
            teams = Teams.of(nest, self._launch.block)
            if teams and isinstance(body.form, Scan):
                self._share_scan(teams, steps)
            elif teams:
                merge = instructions(body.combiner.results) + len(body.terms)
                work.shuffles += points * len(teams.distances) * len(body.terms)
                work.overhead += points * merge * len(teams.distances)
                work.barriers += teams.pieces > 1
                work.waits += points * (teams.pieces - 1) * (merge + self._costs.piece_wait_cycles)

    def _multiply(self, tile: WarpTile) -> None:
        inside = {*tile.loops, *tile.product.loops}
        around, work = [loop for loop in self._own if loop not in inside], self._work
        steps = self._trips(around)
        work.products += steps * product_count(tile)
        work.arithmetic += steps * operand_arithmetic(tile)
        for buffer, matrices in matrix_reads(tile):
            size, block = buffer.dtype.itemsize, self._launch.block
            request = matrices_request(matrices, size, self._bound, block, self._workload)
            self._in_shared(steps * matrices.turns.extent.hi, request)
        for buffer, indices, loops in element_reads(tile):
            self._extents = {**self._extents, loops[-1].variable: loops[-1].extent.hi}
            self._access(buffer, indices, [*around, *loops], loops[-1:])

    def _in_shared(self, requests: float, request: Request) -> None:
        self._work.shared_requests += requests
        self._work.passes += requests * request.passes
        self._work.conflicts += requests * request.conflicts

    def _share_scan(self, teams: Teams, steps: int) -> None:
        """In each chunk, a member takes totals from its warp, and then adds up all the pieces."""
        nest, body, work = self._nest, self._nest.stage.body, self._work
        assert body.combiner
        run, along = run_loops(nest), carrying_loops(nest)
        exchanges = steps / max(self._trips(loop for loop in run if loop in along), 1)
        merge, components = instructions(body.combiner.results), len(body.terms)
        shuffles = len(teams.distances) + bool(teams.distances)
        work.arithmetic += steps * merge
        work.shuffles += exchanges * shuffles * components
        work.overhead += exchanges * shuffles * (merge + components)
        if shared_totals(nest, teams):
            work.barriers += 2 * steps / max(self._trips(run), 1)
            work.shared_requests += exchanges * (teams.pieces + 1) * components
            work.passes += exchanges * (teams.pieces + 1) * components
            work.overhead += exchanges * teams.pieces * (merge + components)
            work.waits += exchanges * self._costs.shared_wait_cycles

    def _carry(self, form: Recurrent) -> None:
        for buffer in form.carried:
            self._access(buffer, self._nest.point, self._own)
        last = self._nest.depth_of(step_site(self._nest.stage))
        steps = self._trips(loop for loop in self._nest.loops[:last] if loop in self._own)
        self._work.barriers += steps * self._step_barriers

    def _wait_cycles(self, loads: list[Load]) -> float:
        """Loads that start together take as long as the one from the farthest memory."""
        scopes, costs = {self._scopes.get(load.source) for load in loads}, self._costs
        share = costs.double_buffer_wait_share / self._tiles_ahead if self._tiles_ahead else 1
        if None in scopes:
            return share * costs.global_wait_cycles
        return share * costs.shared_wait_cycles if "shared" in scopes else 0

    def _hoisted(self) -> float:
        """The instructions of a step that unrolled code saves, by making each operand once."""
        body, saved = self._nest.stage.body, 0.0
        for operand in {arg for term in body.terms for arg in term.args if arg.reads}:
            values = [self._nest.values.get(axis, axis) for axis in operand.variables]
            used = {variable for value in values for variable in value.variables}
            uses = self._trips(loop for loop in self._flat if loop.variable not in used)
            saved += instructions([operand]) * (1 - 1 / max(uses, 1))
        return min(saved, step_cost(body) - 1) if saved else 0

    def _access(
        self,
        buffer: Buffer,
        indices: tuple[Node, ...],
        loops: list[NestLoop],
        elements: tuple[NestLoop, ...] = (),
    ) -> None:
        """The loop over the `elements` of a fragment is unrolled too."""
        flat = (*self._flat, *elements)
        scope, work, itemsize = self._scopes.get(buffer), self._work, buffer.dtype.itemsize
        if scope == "private":
            return
        storage = self._homes.get(buffer) or Storage.dense(buffer)
        offset, block = storage.offset(indices), self._launch.block
        request = request_of(offset, itemsize, self._bound, flat, block, self._workload)
        # Unrolled code loads each element once.
        distinct = [x for x in loops if x not in flat or x.variable in offset.variables]
        requests = self._trips(distinct) / request.width
        if scope == "shared":
            return self._in_shared(requests, request)
        work.global_requests += requests
        work.sectors += requests * request.sectors
        work.lines += requests * request.lines
        work.overhead += _ADDRESS_INSTRUCTIONS * requests
        access = access_of(buffer, storage, indices, self._extents, self._workload)
        everything = self._nest.outer + self._nest.loops
        depth = max((n + 1 for n, loop in enumerate(everything) if loop.on_blocks), default=0)
        asked = requests * request.sectors * SECTOR_BYTES * ceil_div(self._launch.threads, WARP)
        touched = access.regions[depth].footprint, access.regions[0].footprint
        work.sweeps.append(_Sweep(buffer, self._nest.stage.id, asked, *touched))
