"""From a schedule to CUDA: one kernel for each group, through one ordered list of passes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from metasched.codegen.cuda.asynchronous import copy_asynchronously
from metasched.codegen.cuda.barriers import place_barriers
from metasched.codegen.cuda.divergence import converge
from metasched.codegen.cuda.kernels import Source
from metasched.codegen.cuda.program import CudaProgram, KernelCall
from metasched.codegen.cuda.quick_math import use_quick_math
from metasched.codegen.cuda.scatters import lower_scatter
from metasched.codegen.cuda.spilling import spill_memories
from metasched.codegen.cuda.spreading import spread
from metasched.codegen.cuda.stages import lower_kernel
from metasched.codegen.cuda.threads import Grid, bind_loops, thread_rank
from metasched.codegen.dispatch import switches
from metasched.codegen.listing import Listing, Pass, run_passes
from metasched.codegen.loop_nests.checks import Checks, bounds_checks
from metasched.codegen.loop_nests.loops import memories_at
from metasched.codegen.memories import Memories, memories_of_variants, prepared_bytes
from metasched.codegen.passes.bounds import tighten_bounds
from metasched.codegen.passes.conditions import share_conditions
from metasched.codegen.passes.tiles import version_unrolled_tiles
from metasched.codegen.passes.unrolling import unroll_loops
from metasched.codegen.statements import NOTHING, Memory, Statement
from metasched.ir.algebra import index
from metasched.ir.nodes import Node
from metasched.schedule.analysis.summary import Group, summarize
from metasched.schedule.core import state_of
from metasched.schedule.forms.scatter import scatter_of
from metasched.schedule.gpu.launch import Launch, checked_launch
from metasched.schedule.schedule import Schedule
from metasched.schedule.variants import Variants
from metasched.target.target import Target


def generate(
    schedules: Schedule | Variants, target: Target, *, listing: Listing | None = None
) -> CudaProgram:
    """The variants that do not run at a call's dims have empty grids, and no scratch."""
    variants = Variants.of(schedules)
    workload = variants.workload
    summaries = [summarize(state_of(each)) for each in variants.schedules]
    launches = [{group: checked_launch(group, target) for group in each} for each in summaries]
    shared = [{x for launch in each.values() for x in launch.shared} for each in launches]
    arguments = len(workload.inputs) + len(workload.outputs)
    all_memories = memories_of_variants(summaries, arguments, shared)
    checks, prepared = bounds_checks(workload, on_gpu=True), prepared_bytes(all_memories)
    dims, first_scratch = list(workload.typical), arguments + len(prepared)
    source = Source(dims, checks.memories, first_scratch, checked=bool(checks.failures))
    prepare: list[KernelCall] = []
    run: list[KernelCall] = []
    switch_of: dict[Memory, Node] = {}
    for own, memories, switch in zip(launches, all_memories, switches(variants), strict=True):
        kernels = _Kernels(source, own, memories, checks, listing)
        prepare += kernels.of_groups(memories.groups_to_prepare, checked=False)
        if memories is all_memories[0]:
            run += [call for step in checks.steps for call in kernels.spread_out(step)]
        known, groups = len(source.scratch), memories.groups_to_run
        source.scratch += [x for group in groups for x in memories_at(group, None, memories)]
        run += [_switched(call, switch) for call in kernels.of_groups(groups, checked=True)]
        switch_of |= dict.fromkeys(source.scratch[known:], switch)
    return CudaProgram(
        source.text(),
        tuple(prepare),
        tuple(map(source.finished, run)),
        prepared,
        source.scratch_bytes(switch_of),
        checks.failures,
    )


def _switched(call: KernelCall, switch: Node) -> KernelCall:
    x, y, z = call.grid
    return replace(call, grid=(index.multiply(x, switch), y, z))


@dataclass(frozen=True, slots=True)
class _Kernels:
    """It adds those of one variant to the source."""

    source: Source
    launches: dict[Group, Launch]
    memories: Memories
    checks: Checks
    listing: Listing | None

    def of_groups(self, groups: list[Group], *, checked: bool) -> list[KernelCall]:
        return [
            replace(call, stage=group.root)
            for group in groups
            for call in self._of_group(group, checked=checked)
        ]

    def spread_out(self, loops: Statement) -> Iterator[KernelCall]:
        if loops is not NOTHING:
            tree, grid, block = spread(loops)
            tree = spill_memories(tree, grid, block, self.source.scratch)
            if self.listing:
                self.listing.note_finished(self.source.next_name, tree)
            yield self.source.add(tree, grid, block, 0, checked=True)

    def _of_group(self, group: Group, *, checked: bool) -> Iterator[KernelCall]:
        launch = self.launches[group]
        if not scatter_of(group.nests[group.root].stage.body):
            tree = lower_kernel(group, launch, self.memories)
            tree = tree if checked else self.checks.made_safe_ahead(tree)
            yield from self._scheduled(tree, group, checked=checked)
            return
        scatter = lower_scatter(group, launch, self.memories)
        self.source.scratch += scatter.scratch
        yield from self.spread_out(scatter.start)
        for updates in scatter.updates:
            yield from self._scheduled(updates, group, checked=checked)
        yield from self.spread_out(scatter.finish)

    def _scheduled(self, tree: Statement, group: Group, *, checked: bool) -> Iterator[KernelCall]:
        source, launch, name = self.source, self.launches[group], self.source.next_name
        if self.listing:
            self.listing.note("loop_nests", name, tree)
        # `prepare` has no scratch.
        passes = kernel_passes(group, launch, self.memories, source.scratch if checked else None)
        tree = run_passes(tree, passes, self.listing, name)
        if tree is not NOTHING:
            grid = Grid.of(launch.grid)
            yield source.add(tree, grid, launch.block, launch.registers, checked=checked)


def kernel_passes(
    group: Group, launch: Launch, memories: Memories, scratch: list[Memory] | None
) -> list[Pass]:
    grid = Grid.of(launch.grid)
    # A scatter's threads share nothing but atomics, and its own barriers are in place.
    threads = 1 if scatter_of(group.nests[group.root].stage.body) else launch.threads
    spilled = sorted(launch.spilled & launch.shared, key=lambda buffer: buffer.name)
    of_blocks = [memories.home(buffer)[0] for buffer in spilled]
    stages = {id: nest.stage for id, nest in group.nests.items()}
    kept = _results(group, memories, [id for id in stages if group.storage[id].in_threads])
    ahead = [id for id in stages if stages[id].is_pipelined and group.storage[id].rotation]
    rounds = any(getattr(stage.instruction, "rounds_to", None) for stage in stages.values())
    return [
        partial(bind_loops, group=group, grid=grid, block=launch.block),
        partial(place_barriers, threads=threads, exempt=_with_own_barriers(group, memories)),
        # After barriers, which it must keep out of the tests that it moves.
        partial(converge, threads=thread_rank(launch.block).variables),
        # Before unrolling, while a tile's guard is still one expression of its loops.
        partial(version_unrolled_tiles, masked=kept),
        tighten_bounds,
        unroll_loops,
        share_conditions,
        # After conditions, which give the elements of a vector one test.
        partial(copy_asynchronously, tiles=_results(group, memories, ahead) - set(of_blocks)),
        partial(use_quick_math, kept=kept, rounds=rounds),
        # After barriers, which would take its buffers for shared ones.
        partial(
            spill_memories, grid=grid, block=launch.block, scratch=scratch, of_blocks=of_blocks
        ),
    ]


def _results(group: Group, memories: Memories, ids: list[int]) -> frozenset[Memory]:
    return frozenset(memories.home(x)[0] for id in ids for x in group.nests[id].stage.body.outputs)


def _with_own_barriers(group: Group, memories: Memories) -> set[Memory]:
    """Tiles that are fetched ahead, scatters and a recurrence's state come with theirs."""
    results = [
        buffer
        for id, nest in group.nests.items()
        if group.storage[id].rotation or scatter_of(nest.stage.body)
        for buffer in nest.stage.body.outputs
    ]
    return {memories.home(buffer)[0] for buffer in (*results, *group.carried)}
