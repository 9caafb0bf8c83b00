"""From a schedule to a program for a CPU, through the ordered lists of passes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

from metasched.codegen.dispatch import dispatched, largest_in_range
from metasched.codegen.listing import Listing, Pass, run_passes
from metasched.codegen.llvm.program import emit_program
from metasched.codegen.loop_nests.checks import bounds_checks
from metasched.codegen.loop_nests.loops import memories_at
from metasched.codegen.loop_nests.quick_checks import quickened
from metasched.codegen.loop_nests.stages import lower_group
from metasched.codegen.memories import Memories, memories_of_variants, prepared_bytes
from metasched.codegen.passes.borders import peel_borders
from metasched.codegen.passes.bounds import tighten_bounds
from metasched.codegen.passes.hoisting import hoist_indices
from metasched.codegen.passes.masks import mask_lanes
from metasched.codegen.passes.narrow_values import narrow_values
from metasched.codegen.passes.narrowing import narrow_indices
from metasched.codegen.passes.parallel import share_out_loops
from metasched.codegen.passes.prefetches import place_prefetches
from metasched.codegen.passes.speculation import protect_loads
from metasched.codegen.passes.storage import ScratchLayout, place_memories
from metasched.codegen.passes.tiles import version_register_tiles
from metasched.codegen.passes.transposing import transpose_in_registers
from metasched.codegen.passes.unrolling import unroll_loops
from metasched.codegen.passes.vectorizing import vectorize_loops
from metasched.codegen.program import THREADS, Program
from metasched.codegen.statements import NOTHING, Statement, allocate, block
from metasched.codegen.timers import BOUNDS_CHECKS, with_timer
from metasched.codegen.traversal import memories_in
from metasched.ir.algebra import index
from metasched.ir.nodes import Node
from metasched.schedule.analysis.demand import used_constraints
from metasched.schedule.analysis.summary import Group, running_stages, summarize
from metasched.schedule.core import state_of
from metasched.schedule.schedule import Schedule
from metasched.schedule.variants import Variants, format_ranges
from metasched.target.target import Target


def loop_passes() -> list[Pass]:
    """They reshape the stages' loops. The bounds checks have nothing to gain from them."""
    return [
        # Before unrolling, while a tile's guard is still one expression of its loops.
        version_register_tiles,
        # After versions, so that a loop whose last iteration is a tail is cut in two.
        tighten_bounds,
        # After bounds, which have cut off the tail.
        peel_borders,
        unroll_loops,
    ]


def machine_passes(target: Target, scratch: ScratchLayout) -> list[Pass]:
    """They leave a tree in which each node stands for a few instructions."""
    return [
        place_prefetches,
        # Before masks, while an `If` still shows which vectors are not full.
        protect_loads,
        mask_lanes,
        partial(vectorize_loops, quick_masked_stores="avx512f" in target.features),
        # Before narrowing, which hides where each lane's address is.
        transpose_in_registers,
        narrow_indices,
        narrow_values,
        partial(share_out_loops, threads=scratch.threads.hi if scratch.threads else target.threads),
        partial(place_memories, scratch=scratch),
        # Last, since it takes indices out of their normal form.
        hoist_indices,
    ]


def generate(
    schedules: Schedule | Variants,
    target: Target,
    *,
    timed: bool = False,
    open_threads: bool = False,
    listing: Listing | None = None,
) -> Program:
    """A `timed` program also reads the clock around the bounds checks and each root stage.

    With `open_threads`, each call gives the number of threads, which sizes the scratch too.
    """
    variants = Variants.of(schedules)
    workload, states = variants.workload, list(map(state_of, variants.schedules))
    arguments = len(workload.inputs) + len(workload.outputs)
    all_memories = memories_of_variants(map(summarize, states), arguments)
    checks = bounds_checks(workload)
    checking = allocate(checks.memories, block(quickened(step, workload) for step in checks.steps))
    checking = with_timer(checking, BOUNDS_CHECKS) if timed else checking
    prepares, runs = [], []
    for state, memories, ranges in zip(states, all_memories, variants.ranges, strict=True):
        lowering = _Lowering(memories, target, timed, open_threads, listing)
        where = f" where {format_ranges(ranges)}" if ranges else ""
        # What is prepared serves every call, whichever of its points that one uses.
        early, late = memories.groups_to_prepare, memories.groups_to_run
        nests = checks.made_safe_ahead(lowering.nests(early, {}))
        prepares.append(lowering.lowered(f"prepare{where}", NOTHING, early, nests))
        nests = lowering.nests(late, used_constraints(running_stages(state)))
        runs.append(lowering.lowered(f"run{where}", checking, late, nests))
    prepare = block(each.tree for each in prepares)
    run = dispatched(variants, [each.tree for each in runs])
    run_scratch = largest_in_range(variants, [each.scratch_bytes for each in runs])
    return Program(
        emit_program(prepare, run, [*workload.typical, *[THREADS] * open_threads], target),
        reduce(index.maximum, [*(each.scratch_bytes for each in prepares), run_scratch]),
        prepared_bytes(all_memories),
        checks.failures,
        frozenset(memory.slot for memory in memories_in(run)),
    )


class _Lowered(NamedTuple):
    tree: Statement
    scratch_bytes: Node


@dataclass(frozen=True, slots=True)
class _Lowering:
    """Of one variant."""

    memories: Memories
    target: Target
    timed: bool
    open_threads: bool
    listing: Listing | None

    def nests(self, groups: list[Group], used: Mapping[int, list[Node]]) -> Statement:
        memories, target = self.memories, self.target
        roots = {
            group.root: lower_group(group, memories, target.vector_bytes, used, target.features)
            for group in groups
        }
        return block(with_timer(body, id) if self.timed else body for id, body in roots.items())

    def lowered(
        self, name: str, first: Statement, groups: list[Group], tree: Statement
    ) -> _Lowered:
        """Its part of one function, from the tree of the groups' `nests`."""
        memories, target, listing = self.memories, self.target, self.listing
        if listing:
            listing.note("loop_nests", name, tree)
        tree = run_passes(tree, loop_passes(), listing, name)
        temporaries = [memory for group in groups for memory in memories_at(group, None, memories)]
        tree = block([first, allocate(temporaries, tree)])
        scratch = ScratchLayout(THREADS if self.open_threads else None)
        tree = run_passes(tree, machine_passes(target, scratch), listing, name)
        return _Lowered(tree, scratch.size)
