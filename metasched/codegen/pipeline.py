"""From a schedule to a program: the one ordered list of passes."""

from metasched.codegen.llvm.program import emit_program
from metasched.codegen.memories import Memories
from metasched.codegen.passes.bounds import tighten_bounds
from metasched.codegen.passes.checks import bounds_checks
from metasched.codegen.passes.loops import memories_at
from metasched.codegen.passes.stages import lower_group
from metasched.codegen.passes.unrolling import unroll_loops
from metasched.codegen.passes.versions import version_tiles
from metasched.codegen.program import Program
from metasched.codegen.statements import Statement, allocate, block, memories_in
from metasched.codegen.timers import BOUNDS_CHECKS, with_timer
from metasched.schedule.analysis.summary import Group, summarize
from metasched.schedule.core import state_of
from metasched.schedule.schedule import Schedule
from metasched.target.target import Target

PASSES = (
    # Before unrolling, while a tile's guard is still one expression of its loops.
    version_tiles,
    # After versions, so that a loop whose last iteration is a tail is cut in two.
    tighten_bounds,
    unroll_loops,
)


def generate(schedule: Schedule, target: Target, *, timed: bool = False) -> Program:
    """A `timed` program also reads the clock around the bounds checks and each root stage."""
    workload = schedule.workload
    groups = summarize(state_of(schedule))
    arguments = len(workload.inputs) + len(workload.outputs)
    memories = Memories(groups, arguments, scratch_outputs=False)
    checks = bounds_checks(workload)
    prepare = _lower(memories.prepared_groups, memories, target, timed)
    run = _lower([g for g in groups if g not in memories.prepared_groups], memories, target, timed)
    run = block([with_timer(checks.statement, BOUNDS_CHECKS) if timed else checks.statement, run])
    source, scratch_bytes = emit_program(prepare, run, list(workload.typical), target)
    slots = frozenset(memory.slot for memory in memories_in(run))
    prepared_bytes = tuple(memory.size.hi * memory.dtype.itemsize for memory in memories.prepared)
    return Program(source, scratch_bytes, prepared_bytes, checks.failures, slots)


def _lower(groups: list[Group], memories: Memories, target: Target, timed: bool) -> Statement:
    roots = {group.root: lower_group(group, memories, target.vector_bytes) for group in groups}
    statement = block(with_timer(body, id) if timed else body for id, body in roots.items())
    for step in PASSES:
        statement = step(statement)
    return allocate([m for group in groups for m in memories_at(group, None, memories)], statement)
