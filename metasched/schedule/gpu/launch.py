"""A group of stages as one GPU kernel. Rules, the cost model and lowering all read this."""

import math
from dataclasses import dataclass
from functools import lru_cache

from metasched.errors import ScheduleError
from metasched.instructions.tensor_cores import (
    FIRST_SM,
    THREAD_COLUMNS,
    THREAD_ROWS,
    WarpInstruction,
)
from metasched.integers import ceil_div, round_up
from metasched.ir.nodes import ONE, Const
from metasched.schedule.analysis.nest import Nest, NestLoop
from metasched.schedule.analysis.recurrences import step_loops
from metasched.schedule.analysis.summary import Group
from metasched.schedule.body import Buffer
from metasched.schedule.forms.ranking import Ranking
from metasched.schedule.forms.scan import Scan
from metasched.schedule.forms.scatter import scatter_of
from metasched.schedule.gpu.fragments import warp_tile
from metasched.schedule.gpu.recurrences import loops_in_tile, shares_state
from metasched.schedule.gpu.registers import check_registers
from metasched.schedule.gpu.rows import uniform_row
from metasched.schedule.gpu.scans import (
    check_scan_bindings,
    held_points,
    shared_totals,
    with_few_carries,
)
from metasched.schedule.gpu.scatters import check_scatter_bindings, shared_tile, tile_types
from metasched.schedule.gpu.teams import Block, Teams, axis_of
from metasched.schedule.gpu.tiles import (
    MOST_PRIVATE_ELEMENTS,
    Tile,
    aligned,
    buffers_in,
    spilled_tiles,
)
from metasched.schedule.state import WRITTEN_OUT, LoopKind, StageState
from metasched.target.gpus import (
    MAX_BLOCK,
    MAX_GRID,
    MAX_THREAD_REGISTERS,
    SM_REGISTERS,
    WARP,
)
from metasched.target.target import Target

MAX_PRIVATE_BYTES = 1 << 16
# For addresses, counters and operands, beside the values that a schedule keeps.
_WORKING_REGISTERS = 24


@dataclass(frozen=True, slots=True)
class Launch:
    """`shared` buffers belong to a block, and the results of `private` stages to a thread.

    Those that are `spilled` lie in global memory, where each block or thread has its own part.
    `registers` is an estimate for one thread.
    """

    grid: tuple[NestLoop, ...]
    block: Block
    shared: frozenset[Buffer]
    spilled: frozenset[Buffer]
    private: frozenset[int]
    shared_bytes: int
    private_bytes: int
    registers: int

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @property
    def register_limit(self) -> int:
        """Warps are dealt to four quarters of the register file, and registers come in eights."""
        per_thread = SM_REGISTERS // round_up(self.threads, 4 * WARP)
        return min(per_thread // 8 * 8, MAX_THREAD_REGISTERS)


def checked_launch(group: Group, target: Target) -> Launch:
    """Raises a `ScheduleError` if the kernel is past one of the target's limits."""
    launch, name = launch_of(group), group.nests[group.root].stage.name
    limits = [
        ("threads in a block", launch.threads, target.block_limit),
        ("threads along z", launch.block[2], MAX_BLOCK[2]),
        ("bytes of shared memory", launch.shared_bytes, target.gpu.shared_bytes),
        ("bytes of local memory a thread", launch.private_bytes, MAX_PRIVATE_BYTES),
        ("registers a thread", launch.registers, launch.register_limit),
        # With a size known at call time, each block takes as many turns as are needed.
        *(
            (f"blocks along {loop.thread}", loop.extent.lo, MAX_GRID[axis_of(loop)])
            for loop in launch.grid
        ),
    ]
    if target.gpu.sm < FIRST_SM:
        for stage in (nest.stage for nest in group.nests.values()):
            if stage.instruction or stage.is_pipelined:
                what = stage.instruction.name if stage.instruction else "asynchronous copies"
                raise ScheduleError(f"stage {stage.name!r} uses {what}, which {target} lacks")
    for what, needed, limit in limits:
        if needed > limit:
            raise ScheduleError(
                f"the kernel of stage {name!r} needs too many {what}.\n"
                f"It may need {needed:,}, and {target} allows {limit:,}."
            )
    return launch


@lru_cache(maxsize=256)
def launch_of(group: Group) -> Launch:
    """Raises a `ScheduleError` if no GPU could run the group as it is bound."""
    grid = tuple(loop for loop in group.nests[group.root].loops if loop.on_blocks)
    sizes = [1, 1, 1]
    for id, nest in group.nests.items():
        _check_bindings(nest, grid, is_root=id == group.root)
        if not group.carried:  # A step's ranking cannot be cut into kernels, so it spills.
            _check_ranks(nest.stage)
        if isinstance(nest.stage.body.form, Scan):
            check_scan_bindings(group, nest)
        if scatter_of(nest.stage.body):
            check_scatter_bindings(group, nest)
        for loop in (each for each in nest.loops if each.on_threads):
            sizes[axis_of(loop)] = max(sizes[axis_of(loop)], loop.extent.hi)
    block = (sizes[0], sizes[1], sizes[2])
    for id, storage in group.storage.items():
        if warp_tile(group, id) and block[:2] != (THREAD_COLUMNS, THREAD_ROWS):
            raise ScheduleError(
                f"with tensor cores, a block has {THREAD_COLUMNS} × {THREAD_ROWS} threads along x "
                f"and y, not {block[0]} × {block[1]}; bind its warps to threadIdx.z"
            )
        if storage.in_threads:
            check_registers(group, id, block)
    inside = [id for id, storage in group.storage.items() if storage.site]
    private = frozenset(id for id in inside if not _is_shared(group, id))
    in_block = [Tile.of(group, id) for id in inside if id not in private]
    in_thread = [Tile.of(group, id) for id in private]
    spilled: list[Tile] = []
    if group.carried:
        (in_block if shares_state(group) else in_thread).append(Tile.of_state(group))
        spilled = spilled_tiles(in_block, in_thread)
    shared_bytes = sum(tile.bytes for tile in in_block if tile not in spilled)
    private_bytes = sum(tile.bytes for tile in in_thread if tile not in spilled)
    staged = kept = largest_tile = 0
    for id, nest in group.nests.items():
        if scatter_of(nest.stage.body):  # Its totals are in memory.
            if held := shared_tile(nest):
                shared_bytes += sum(aligned(held.size.hi * x.itemsize) for x in tile_types(nest))
            continue
        points = own_points(with_few_carries(group, nest))
        count = math.prod(max(loop.extent.hi, 0) for loop in points)
        # Registers have no addresses, so they hold only what constants index.
        is_flat = all(loop.kind in WRITTEN_OUT or loop.extent is ONE for loop in points)
        in_registers = count if is_flat else 0
        if combiner := nest.stage.body.combiner:
            widths = [total.dtype.itemsize for total in combiner.left]
            are_spilled = group.carried and count > MOST_PRIVATE_ELEMENTS
            private_bytes += 0 if are_spilled else count * sum(widths)
            words = [ceil_div(n, 4) for n in widths]
            # A square tile of totals takes a row and a column of operands.
            operands = 2 * math.isqrt(in_registers) * max(words)
            if group.storage[id].in_threads:  # Its results wait beside its consumer's totals.
                kept += group.storage[id].size.hi * sum(words)
            else:
                totals = in_registers * sum(words) - _repeated_words(nest, points)
                largest_tile = max(largest_tile, totals + operands)
            if teams := Teams.of(nest, block):
                is_scan = isinstance(nest.stage.body.form, Scan)
                totals = shared_totals(nest, teams) if is_scan else count * (teams.pieces > 1)
                shared_bytes += sum(
                    aligned(totals * teams.count * teams.pieces * n) for n in widths
                )
        elif group.storage[id].rotation:
            _check_fetching_ahead(group, nest)
            width = 0 if nest.stage.is_pipelined else nest.stage.body.outputs[0].dtype.itemsize
            private_bytes += count * width
            staged += in_registers * ceil_div(width, 4)
    registers = _WORKING_REGISTERS + largest_tile + staged + kept
    if group.carried and not shares_state(group):
        registers += _state_registers(group)
    return Launch(
        grid,
        block,
        buffers_in(in_block),
        buffers_in(spilled),
        private,
        shared_bytes,
        private_bytes,
        registers,
    )


def first_reduction_loop(loops: tuple[NestLoop, ...] | list[NestLoop]) -> int:
    """Its position, or the number of loops if no reduction has more than one step."""
    adding = (n for n, loop in enumerate(loops) if loop.reduces and loop.extent is not ONE)
    return next(adding, len(loops))


def own_points(nest: Nest) -> list[NestLoop]:
    """The loops over the values that one thread holds at once: totals, or else a fetched tile."""
    if isinstance(nest.stage.body.form, Scan):
        return held_points(nest)
    first = first_reduction_loop(nest.loops) if nest.stage.body.combiner else 0
    return [x for x in nest.loops[first:] if not x.reduces and x.kind is not LoopKind.THREAD]


def _repeated_words(nest: Nest, points: list[NestLoop]) -> int:
    """The totals that take no registers of their own, since their row has the same."""
    row = uniform_row(nest, points)
    count, length = (math.prod(each.extent.hi for each in loops) for loops in (points, row.loops))
    return (count - count // length) * sum(ceil_div(x.dtype.itemsize, 4) for x in row.totals)


def _state_registers(group: Group) -> int:
    """A state that is too large for them lies in the thread's local memory."""
    nest = group.nests[group.root]
    points = [each for each in loops_in_tile(nest) if each.site.loop not in step_loops(nest.stage)]
    is_flat = all(each.kind in WRITTEN_OUT or each.extent is ONE for each in points)
    return min(Tile.of_state(group).bytes // 4, MAX_THREAD_REGISTERS // 2) if is_flat else 0


def _check_ranks(stage: StageState) -> None:
    if isinstance(form := stage.body.form, Ranking):
        entry_bytes = sum(term.dtype.itemsize for term in stage.body.terms)
        if form.rank_axis(stage.body).extent.hi * entry_bytes > MAX_PRIVATE_BYTES:
            raise ScheduleError(
                f"a thread cannot hold all ranks of a row of {stage.name!r}; "
                "use rank_parts and merge_parts, or the rules"
            )


def _check_bindings(nest: Nest, grid: tuple[NestLoop, ...], *, is_root: bool) -> None:
    stage = nest.stage
    if stage.instruction and not isinstance(stage.instruction, WarpInstruction):
        raise ScheduleError(f"stage {stage.name!r} uses {stage.instruction.name}, which is a CPU's")
    for loop in nest.loops:
        where = f"loop {stage.loops[loop.site.loop].name!r} of stage {stage.name!r}"
        if loop.on_blocks and not is_root:
            raise ScheduleError(f"{where} is bound to blocks inside another stage's kernel")
        if loop.on_threads and not isinstance(loop.extent, Const):
            raise ScheduleError(
                f"{where} is bound to threads but has no fixed extent; split it, and bind the "
                "inner part"
            )
        if loop.on_threads and stage.on_demand and stage.scope == "local":
            raise ScheduleError(f"{where} is bound to threads, so its scope must be 'shared'")
        if loop.on_threads and stage.follows and any(x.thread == loop.thread for x in nest.outer):
            raise ScheduleError(f"{where} and a loop around it are both bound to {loop.thread}")
    if stage.follows and not set(grid) <= set(nest.outer):
        raise ScheduleError(f"stage {stage.name!r} would need the results of other blocks")


def _is_shared(group: Group, id: int) -> bool:
    nest, site = group.nests[id], group.storage[id].site
    if nest.stage.on_demand or site is None:
        return nest.stage.is_cooperative and not group.storage[id].in_threads
    loops, depth = nest.outer + nest.loops, nest.depth_of(site)
    shared = any(loop.on_threads for loop in loops[depth:])
    if shared and any(loop.on_threads for loop in loops[:depth]):
        raise ScheduleError(
            f"the stages that follow {nest.stage.name!r} must be computed inside all of its loops "
            "that are bound to threads, or outside all of them"
        )
    return shared


def _check_fetching_ahead(group: Group, nest: Nest) -> None:
    stage = nest.stage
    made_here = {buffer for each in group.nests.values() for buffer in each.stage.body.outputs}
    made_here |= group.carried.keys()
    if not stage.is_cooperative or not made_here.isdisjoint(stage.body.reads):
        kind = "pipelined" if stage.is_pipelined else "double-buffered"
        raise ScheduleError(
            f"stage {stage.name!r} is {kind}, so it must be in shared memory and read "
            "only what is finished before its kernel starts"
        )
