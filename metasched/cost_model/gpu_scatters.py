"""The analytic estimate of a scatter's kernels on a GPU. Its indices count as evenly spread."""

import math

from metasched.cost_model.gpu_costs import gpu_costs
from metasched.cost_model.gpu_estimate import (
    AUTOMATIC_UNROLL,
    KernelCost,
    overlapped,
    resident_blocks,
)
from metasched.cost_model.warps import SECTOR_BYTES, Request, request_of
from metasched.integers import ceil_div
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import Load, loads_in
from metasched.schedule.analysis.nest import NestLoop
from metasched.schedule.analysis.scatters import scatter_loops
from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.summary import Group
from metasched.schedule.analysis.typical import typical_loops, typical_value
from metasched.schedule.analysis.work import buffer_bytes, point_count, step_cost
from metasched.schedule.forms.scatter import scatter_of, starts_in_place
from metasched.schedule.gpu.launch import launch_of
from metasched.schedule.gpu.scatters import shared_tile
from metasched.schedule.state import LoopKind
from metasched.target.gpus import WARP, Gpu
from metasched.workload import Workload

# Of the loop, the window's test and the address.
_STEP_INSTRUCTIONS = 8
_KERNELS_FOR_LAST_WINS = 3


def scatter_cost(group: Group, workload: Workload, gpu: Gpu) -> KernelCost:
    return _Scatter(group, workload, gpu).cost()


class _Scatter:
    def __init__(self, group: Group, workload: Workload, gpu: Gpu) -> None:
        self._workload, self._gpu, self._costs = workload, gpu, gpu_costs(gpu)
        self._launch, self._nest = launch_of(group), group.nests[group.root]
        nest, form = self._nest, scatter_of(self._nest.stage.body)
        assert form
        self._body, self._form, self._tile = nest.stage.body, form, shared_tile(nest)
        self._extents, roles = typical_loops(nest, workload), scatter_loops(nest)
        own = [
            x for x in nest.loops if x.kind is not LoopKind.THREAD and x.site not in roles.solved
        ]
        self._steps, self._blocks = self._trips(own), max(self._trips(list(self._launch.grid)), 1)
        self._warps = ceil_div(self._launch.threads, WARP)
        sizes = {axis.variable: typical_value(axis.extent, workload) for axis in self._body.spatial}
        self._bins = max(math.prod(sizes[axis] for axis in form.axes), 1)
        held = math.prod(typical_value(each.width, workload) for each in roles.windows.values())
        self._own_share = min(held / self._bins, 1)  # Of the updates that a thread looks at.
        self._total_bytes = sum(term.dtype.itemsize for term in self._body.terms)
        destination = substitute_all(self._body.point, dict(form.destination))
        self._write = self._request(Load(self._body.outputs[0], tuple(destination)))

    def cost(self) -> KernelCost:
        launch, gpu, costs = self._launch, self._gpu, self._costs
        own_blocks, resident = (
            ceil_div(self._blocks, gpu.multiprocessors),
            resident_blocks(launch, gpu),
        )
        issue = self._warps * self._steps * (step_cost(self._body) + _STEP_INSTRUCTIONS)
        issue = issue / costs.instructions_per_cycle + costs.block_start_cycles
        memory_unit, waiting = self._memory_unit_cycles(), self._waiting_cycles()
        busy = own_blocks * overlapped(issue, memory_unit, costs.unit_interference)
        cycles = overlapped(busy, ceil_div(own_blocks, resident) * waiting, costs.wait_interference)
        atomics = self._atomic_cycles()
        read = {load.source for load in loads_in(self._body.inside_reduction)}
        dram = self._moving(sum(buffer_bytes(buffer, self._workload) for buffer in read))
        computing = max(cycles, atomics) / gpu.hertz * 1e6
        updates = costs.launch_microseconds + overlapped(computing, dram, costs.memory_interference)
        kernels = _KERNELS_FOR_LAST_WINS if self._form.atomic and self._form.replaces else 1
        return KernelCost(*[0] * len(KernelCost._fields))._replace(
            microseconds=kernels * updates + self._start_and_finish(),
            issue_cycles=issue,
            memory_unit_cycles=memory_unit,
            l2_cycles=atomics,
            waiting_cycles=waiting,
            dram_microseconds=dram,
            blocks=self._blocks,
            threads=launch.threads,
            resident_blocks=resident,
            waves=self._blocks / (resident * gpu.multiprocessors),
            shared_bytes=launch.shared_bytes,
            global_requests=self._steps,
            sectors_per_request=self._write.sectors,
        )

    def _memory_unit_cycles(self) -> float:
        """Of one block."""
        reads = sum(self._request(load).lines for load in self._body.operands)
        if not self._tile:
            return self._warps * self._steps * (reads + self._own_share * self._write.lines)
        # The lanes that name one bin take turns.
        turns = max(self._write.passes, self._write.sectors / self._bins)
        tile_requests = 2 * typical_value(self._tile.size, self._workload) / WARP
        return self._warps * self._steps * (reads + turns) + tile_requests

    def _waiting_cycles(self) -> float:
        """A plain update waits for the total, which the update before may have stored."""
        wait = self._costs.global_wait_cycles
        reads_total = not self._form.atomic and not self._form.replaces
        return wait + self._steps * wait * (1 / AUTOMATIC_UNROLL + self._own_share * reads_total)

    def _atomic_cycles(self) -> float:
        """The L2 cache works on many sectors at a time, but on each for one request."""
        if not self._form.atomic:
            return 0
        if self._tile:
            size = typical_value(self._tile.size, self._workload)
            touched = min(size, self._steps * self._launch.threads)
            sectors = self._blocks * min(touched, size * self._total_bytes / SECTOR_BYTES)
        else:
            requests = self._blocks * self._warps * self._steps * self._own_share
            sectors = requests * self._write.sectors
        distinct = ceil_div(self._totals_size, SECTOR_BYTES)
        at_once = max(min(distinct, self._gpu.multiprocessors), 1)
        return sectors / at_once * self._costs.atomic_cycles

    def _start_and_finish(self) -> float:
        launch, size = self._costs.launch_microseconds, self._totals_size
        start = launch + self._moving(size * (1 + bool(self._form.initial)))
        finish = launch + self._moving(2 * size)
        return start * (not starts_in_place(self._body)) + finish * (not self._body.stores_totals)

    @property
    def _totals_size(self) -> int:
        return point_count(self._body, self._workload) * self._total_bytes

    def _moving(self, size: int) -> float:
        return size / self._gpu.bandwidth * 1e6

    def _trips(self, loops: list[NestLoop]) -> int:
        return math.prod(self._extents[loop.variable] for loop in loops)

    def _request(self, load: Load) -> Request:
        indices = tuple(substitute_all(load.args, self._nest.values))
        bound = tuple(loop for loop in self._nest.loops if loop.on_threads)
        offset, itemsize = Storage.dense(load.source).offset(indices), load.dtype.itemsize
        return request_of(offset, itemsize, bound, (), self._launch.block, self._workload)
