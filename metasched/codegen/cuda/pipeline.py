"""From a schedule to CUDA: one kernel for each group, through one ordered list of passes."""

from dataclasses import replace
from functools import partial

from metasched.codegen.cuda.barriers import place_barriers
from metasched.codegen.cuda.divergence import converge
from metasched.codegen.cuda.kernels import Source
from metasched.codegen.cuda.program import CudaProgram, KernelCall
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
from metasched.schedule.gpu.launch import Launch, checked_launch
from metasched.schedule.schedule import Schedule
from metasched.target.target import Target


def generate(schedule: Schedule, target: Target, *, listing: Listing | None = None) -> CudaProgram:
    workload = schedule.workload
    groups = summarize(state_of(schedule))
    launches = {group: checked_launch(group, target) for group in groups}
    shared = {id for launch in launches.values() for id in launch.shared}
    arguments = len(workload.inputs) + len(workload.outputs)
    memories = Memories(groups, arguments, scratch_outputs=False, shared=shared)
    checks = bounds_checks(workload, on_gpu=True)
    scratch = [*checks.memories, *(m for g in groups for m in memories_at(g, None, memories))]
    first_scratch = arguments + len(memories.prepared)
    source = Source(list(workload.typical), scratch, first_scratch, checked=bool(checks.failures))

    def kernel_of(group: Group, *, checked: bool) -> KernelCall | None:
        launch, name = launches[group], source.next_name
        tree = lower_kernel(group, launch, memories)
        if listing:
            listing.note("loop_nests", name, tree)
        tree = run_passes(tree, kernel_passes(group, launch, memories), listing, name)
        if tree is NOTHING:
            return None
        grid = Grid.of(launch.grid)
        call = source.add(tree, grid, launch.block, launch.registers, checked=checked)
        return replace(call, stage=group.root)

    def kernels(chosen: list[Group], *, checked: bool) -> list[KernelCall]:
        return [call for group in chosen if (call := kernel_of(group, checked=checked))]

    def checking_kernel(step: Statement) -> KernelCall:
        tree, grid, block = spread(step)
        if listing:
            listing.note_finished(source.next_name, tree)
        return source.add(tree, grid, block, 0, checked=True)

    prepare = kernels(memories.prepared_groups, checked=False)
    run = [checking_kernel(step) for step in checks.steps if step is not NOTHING]
    run += kernels([g for g in groups if g not in memories.prepared_groups], checked=True)
    prepared_bytes = tuple(memory.size.hi * memory.dtype.itemsize for memory in memories.prepared)
    return CudaProgram(
        source.text(),
        tuple(prepare),
        tuple(run),
        prepared_bytes,
        source.scratch_bytes(),
        checks.failures,
    )


def kernel_passes(group: Group, launch: Launch, memories: Memories) -> list[Pass]:
    return [
        partial(bind_loops, group=group, grid=Grid.of(launch.grid), block=launch.block),
        partial(place_barriers, threads=launch.threads, exempt=_double_buffers(group, memories)),
        # After barriers, which it must keep out of the tests that it moves.
        partial(converge, threads=thread_rank(launch.block).variables),
        # Before unrolling, while a tile's guard is still one expression of its loops.
        version_unrolled_tiles,
        tighten_bounds,
        unroll_loops,
        share_conditions,
    ]


def _double_buffers(group: Group, memories: Memories) -> set[Memory]:
    """Their loops come with barriers."""
    doubled = [
        group.nests[id].stage for id, storage in group.storage.items() if storage.double_buffer_loop
    ]
    return {memories.home(stage.body.outputs[0])[0] for stage in doubled}
