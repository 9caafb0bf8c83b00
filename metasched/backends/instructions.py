"""`add_instruction`, and the test of an instruction against its own meaning."""

import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from metasched.backends.build import build
from metasched.codegen.pipeline import generate
from metasched.errors import ArgumentError
from metasched.instructions import table
from metasched.instructions.instruction import Instruction
from metasched.instructions.meaning import Vector
from metasched.ir.expr import Expr
from metasched.ir.language import reductions
from metasched.ir.language.compute import compute
from metasched.ir.language.elementwise import clip
from metasched.ir.nodes import Load, Node, loads_in, replace_nodes
from metasched.ir.placeholders import placeholder
from metasched.schedule.schedule import Schedule
from metasched.target.target import Target, known_processors
from metasched.workload import Workload

_CASES = 512
# More than one, so that the instruction also meets totals that are not zero.
_STEPS = 3
# Products and sums of such whole numbers are exact in every float type that adds them.
_EXACT_FLOATS = 16
_LONGEST_COMPLAINT = 400
_COMPILING = """
import sys
from metasched.codegen.llvm.machine import compile_object
from metasched.target.target import Target

try:
    compile_object(sys.stdin.read(), Target(sys.argv[1]))
except RuntimeError as error:
    sys.exit(str(error))
"""


def add_instruction(instruction: Instruction) -> None:
    """Let schedules and rules use it, in this process and in those that it tunes with.

    It must compile for each target that has its features. If this machine is one, it must also do
    what its meaning says.
    """
    if not isinstance(instruction, Instruction):
        raise ArgumentError(f"expected an Instruction, not {type(instruction).__name__}")
    if instruction.name in table.built_in() | table.of_warps():
        raise ArgumentError(f"{instruction.name} is built in; choose another name")
    with table.trying(instruction):
        _check(instruction)


def _check(instruction: Instruction) -> None:
    able = [each for each in known_processors() if instruction.features <= each.features]
    if not able:
        needs = ", ".join(sorted(instruction.features))
        raise ArgumentError(f"{instruction.name} needs {needs}, and no known target has all that")
    schedule = trial_of(instruction)
    # A feature that the list lacks shows only on the processors that have the fewest others.
    least = [x for x in able if not any(other.features < x.features for other in able)]
    for each in {x.features: x for x in least}.values():
        if complaint := _complaint_of_llvm(schedule, Target(each.portable_spec, threads=1)):
            raise ArgumentError(
                f"LLVM refuses the spelling of {instruction.name} for {each.portable_spec}, which "
                f"has all the `features` that it lists:\n{complaint}"
            )
    if (target := Target(able[0].portable_spec, threads=1)).runs_here:
        kernel, inputs = build(schedule, target), list(trial_inputs(instruction))
        got, expected = kernel(*inputs), schedule.workload.reference(*inputs)
        for case in np.flatnonzero((got != expected).reshape(_CASES, -1).any(axis=1))[:1]:
            raise ArgumentError(
                f"the spelling of {instruction.name} does not do what its meaning says: it gave "
                f"{got[case].ravel().tolist()} in place of {expected[case].ravel().tolist()}"
            )


def _complaint_of_llvm(schedule: Schedule, target: Target) -> str | None:
    """LLVM ends its process when the target lacks an intrinsic, so a child does the compiling."""
    child = subprocess.run(
        [sys.executable, "-P", "-c", _COMPILING, target.portable_spec],
        input=generate(schedule, target).source,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        check=False,
    )
    if child.returncode == 0:
        return None
    return child.stderr.strip()[:_LONGEST_COMPLAINT] or f"it ended with status {child.returncode}"


def trial_of(instruction: Instruction) -> Schedule:
    """The instruction alone, for many cases of a few steps each. An input's last axis is lanes."""
    meaning = instruction.meaning
    inputs = [
        placeholder((_CASES, _STEPS, each.lanes), each.dtype, name=each.name)
        for each in meaning.operands
    ]
    term = instruction.workload.definitions[0].roots[0]
    written = {load.source: load for load in loads_in((term,))}
    loads = [written[tensor] for tensor in instruction.workload.inputs]
    step = reductions.reduce_axis(_STEPS)
    summed = [reductions.reduce_axis(meaning.extents[axis]) for axis in meaning.reduce]

    def total(case: Expr, *point: Expr) -> Expr:
        reads: dict[Load, Node] = {}
        for load, vector, tensor in zip(loads, meaning.operands, inputs, strict=True):
            read = tensor[case, step, vector.lane_at((*point, *summed))]
            narrowed = vector.dtype.is_integer and vector.value_range != vector.dtype.limits
            reads[load] = (clip(read, *vector.value_range) if narrowed else read).node
        return reductions.sum(Expr(replace_nodes([term], reads)[0]), [step, *summed])

    shape = (_CASES, *(meaning.extents[axis] for axis in meaning.spatial))
    schedule = Schedule(Workload(inputs, [compute(shape, total, "total")]))
    _, *loops = schedule.get_loops("total")
    steps = loops.pop(len(meaning.spatial))
    schedule.reorder(steps, *loops)
    schedule.tensorize(loops[0], instruction)
    return schedule


def trial_inputs(instruction: Instruction) -> Iterator[Any]:
    """Half of the cases hold only extreme values, where an instruction might saturate."""
    rng = np.random.default_rng(0)
    for vector in instruction.meaning.operands:
        low, high = _values_of(vector)
        shape = (_CASES // 2, _STEPS, vector.lanes)
        kind = np.uint64 if low >= 0 else np.int64
        anything = rng.integers(low, high, shape, kind, endpoint=True)
        extremes = rng.choice(np.array([low, high], kind), shape)
        # Some cases take one end in all their lanes.
        extremes[: _CASES // 8] = extremes[: _CASES // 8, :1, :1]
        yield np.concatenate([extremes, anything]).astype(vector.dtype.numpy)


def _values_of(vector: Vector) -> tuple[int, int]:
    return (-_EXACT_FLOATS, _EXACT_FLOATS) if vector.dtype.is_float else vector.value_range
