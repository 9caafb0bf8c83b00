"""From a schedule to CUDA: one kernel for each group, through one ordered list of passes."""

from dataclasses import replace

from metasched.codegen.cuda.barriers import place_barriers
from metasched.codegen.cuda.conditions import share_conditions, version_interiors
from metasched.codegen.cuda.divergence import converge
from metasched.codegen.cuda.kernels import Source
from metasched.codegen.cuda.program import CudaProgram, KernelCall
from metasched.codegen.cuda.spreading import spread
from metasched.codegen.cuda.stages import lower_kernel
from metasched.codegen.cuda.threads import Grid, bind_loops, thread_rank
from metasched.codegen.memories import Memories
from metasched.codegen.passes.bounds import tighten_bounds
from metasched.codegen.passes.checks import bounds_checks
from metasched.codegen.passes.loops import memories_at
from metasched.codegen.passes.unrolling import unroll_loops
from metasched.codegen.statements import NOTHING, Allocate, Memory, Statement, Store, walk
from metasched.schedule.analysis.summary import Group, summarize
from metasched.schedule.core import state_of
from metasched.schedule.gpu.launch import Launch, checked_launch
from metasched.schedule.schedule import Schedule
from metasched.target.target import Target


def generate(schedule: Schedule, target: Target) -> CudaProgram:
    workload = schedule.workload
    groups = summarize(state_of(schedule))
    launches = {group: checked_launch(group, target) for group in groups}
    shared = {id for launch in launches.values() for id in launch.shared}
    arguments = len(workload.inputs) + len(workload.outputs)
    memories = Memories(groups, arguments, scratch_outputs=False, shared=shared)
    checks = bounds_checks(workload)
    scratch = [*checks.memories, *(m for g in groups for m in memories_at(g, None, memories))]
    first_scratch = arguments + len(memories.prepared)
    source = Source(list(workload.typical), scratch, first_scratch, checked=bool(checks.failures))

    def kernels(chosen: list[Group], *, checked: bool) -> list[KernelCall]:
        calls = []
        for group in chosen:
            launch = launches[group]
            if (body := _lower(group, launch, memories)) is not NOTHING:
                grid = Grid.of(launch.grid)
                call = source.add(body, grid, launch.block, launch.registers, checked=checked)
                calls.append(replace(call, stage=group.root))
        return calls

    prepare = kernels(memories.prepared_groups, checked=False)
    run = [
        source.add(*spread(step), 0, checked=True) for step in checks.steps if step is not NOTHING
    ]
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


def _lower(group: Group, launch: Launch, memories: Memories) -> Statement:
    statement = lower_kernel(group, launch, memories)
    statement = bind_loops(statement, group, Grid.of(launch.grid), launch.block)
    written = {m for each in walk(statement) if isinstance(each, Store) for m in each.memories}
    if launch.threads > 1:
        statement = place_barriers(statement, written - _synchronized(statement, group, memories))
    # After barriers, which it must keep out of the tests that it moves.
    statement = converge(statement, thread_rank(launch.block).variables, written)
    # Before unrolling, while a tile's guard is still one expression of its loops.
    statement = version_interiors(statement)
    return share_conditions(unroll_loops(tighten_bounds(statement)))


def _synchronized(statement: Statement, group: Group, memories: Memories) -> set[Memory]:
    """The memories that need no more barriers: a thread's own, and double buffers."""
    own = {m for each in walk(statement) if isinstance(each, Allocate) for m in each.memories}
    doubled = [group.nests[id].stage for id, storage in group.storage.items() if storage.turn]
    return own | {memories.home(stage.body.outputs[0])[0] for stage in doubled}
