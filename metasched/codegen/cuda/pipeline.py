"""From a schedule to CUDA: one kernel for each group, through one ordered list of passes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from metasched.codegen.cuda.barriers import place_barriers
from metasched.codegen.cuda.divergence import converge
from metasched.codegen.cuda.kernels import Source
from metasched.codegen.cuda.program import CudaProgram, KernelCall
from metasched.codegen.cuda.scatters import lower_scatter
from metasched.codegen.cuda.spilling import spill_memories
from metasched.codegen.cuda.spreading import spread
from metasched.codegen.cuda.stages import lower_kernel
from metasched.codegen.cuda.threads import Grid, bind_loops, thread_rank
from metasched.codegen.listing import Listing, Pass, run_passes
from metasched.codegen.loop_nests.checks import bounds_checks
from metasched.codegen.loop_nests.loops import memories_at
from metasched.codegen.memories import Memories
from metasched.codegen.passes.bounds import tighten_bounds
from metasched.codegen.passes.conditions import share_conditions
from metasched.codegen.passes.tiles import version_unrolled_tiles
from metasched.codegen.passes.unrolling import unroll_loops
from metasched.codegen.statements import NOTHING, Memory, Statement
from metasched.schedule.analysis.summary import Group, summarize
from metasched.schedule.core import state_of
from metasched.schedule.forms.scatter import scatter_of
from metasched.schedule.gpu.launch import Launch, checked_launch
from metasched.schedule.schedule import Schedule
from metasched.target.target import Target


def generate(schedule: Schedule, target: Target, *, listing: Listing | None = None) -> CudaProgram:
    workload = schedule.workload
    groups = summarize(state_of(schedule))
    launches = {group: checked_launch(group, target) for group in groups}
    shared = {buffer for launch in launches.values() for buffer in launch.shared}
    arguments = len(workload.inputs) + len(workload.outputs)
    memories = Memories(groups, arguments, scratch_outputs=False, shared=shared, on_gpu=True)
    checks = bounds_checks(workload, on_gpu=True)
    scratch = [*checks.memories, *(m for g in groups for m in memories_at(g, None, memories))]
    first_scratch = arguments + len(memories.prepared)
    source = Source(list(workload.typical), scratch, first_scratch, checked=bool(checks.failures))

    def scheduled(tree: Statement, group: Group, *, checked: bool) -> Iterator[KernelCall]:
        launch, name = launches[group], source.next_name
        if listing:
            listing.note("loop_nests", name, tree)
        # `prepare` has no scratch.
        passes = kernel_passes(group, launch, memories, source.scratch if checked else None)
        tree = run_passes(tree, passes, listing, name)
        if tree is not NOTHING:
            grid = Grid.of(launch.grid)
            yield source.add(tree, grid, launch.block, launch.registers, checked=checked)

    def spread_out(loops: Statement) -> Iterator[KernelCall]:
        if loops is not NOTHING:
            tree, grid, block = spread(loops)
            tree = spill_memories(tree, grid, block, source.scratch)
            if listing:
                listing.note_finished(source.next_name, tree)
            yield source.add(tree, grid, block, 0, checked=True)

    def kernels_of(group: Group, *, checked: bool) -> Iterator[KernelCall]:
        launch = launches[group]
        if not scatter_of(group.nests[group.root].stage.body):
            yield from scheduled(lower_kernel(group, launch, memories), group, checked=checked)
            return
        scatter = lower_scatter(group, launch, memories)
        source.scratch += scatter.scratch
        yield from spread_out(scatter.start)
        for updates in scatter.updates:
            yield from scheduled(updates, group, checked=checked)
        yield from spread_out(scatter.finish)

    def kernels(chosen: list[Group], *, checked: bool) -> list[KernelCall]:
        return [
            replace(call, stage=group.root)
            for group in chosen
            for call in kernels_of(group, checked=checked)
        ]

    prepare = kernels(memories.prepared_groups, checked=False)
    run = [call for step in checks.steps for call in spread_out(step)]
    run += kernels([g for g in groups if g not in memories.prepared_groups], checked=True)
    prepared_bytes = tuple(memory.size.hi * memory.dtype.itemsize for memory in memories.prepared)
    return CudaProgram(
        source.text(),
        tuple(prepare),
        tuple(map(source.finished, run)),
        prepared_bytes,
        source.scratch_bytes(),
        checks.failures,
    )


def kernel_passes(
    group: Group, launch: Launch, memories: Memories, scratch: list[Memory] | None
) -> list[Pass]:
    grid = Grid.of(launch.grid)
    # A scatter's threads share nothing but atomics, and its own barriers are in place.
    threads = 1 if scatter_of(group.nests[group.root].stage.body) else launch.threads
    spilled = sorted(launch.spilled & launch.shared, key=lambda buffer: buffer.name)
    of_blocks = [memories.home(buffer)[0] for buffer in spilled]
    return [
        partial(bind_loops, group=group, grid=grid, block=launch.block),
        partial(place_barriers, threads=threads, exempt=_with_own_barriers(group, memories)),
        # After barriers, which it must keep out of the tests that it moves.
        partial(converge, threads=thread_rank(launch.block).variables),
        # Before unrolling, while a tile's guard is still one expression of its loops.
        version_unrolled_tiles,
        tighten_bounds,
        unroll_loops,
        share_conditions,
        # After barriers, which would take its buffers for shared ones.
        partial(
            spill_memories, grid=grid, block=launch.block, scratch=scratch, of_blocks=of_blocks
        ),
    ]


def _with_own_barriers(group: Group, memories: Memories) -> set[Memory]:
    """Double buffers, scatters and a recurrence's state come with theirs."""
    results = [
        buffer
        for id, nest in group.nests.items()
        if group.storage[id].double_buffer_loop or scatter_of(nest.stage.body)
        for buffer in nest.stage.body.outputs
    ]
    return {memories.home(buffer)[0] for buffer in (*results, *group.carried)}
