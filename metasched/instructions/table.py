"""The instructions that this process knows: the built-in ones, and those that its user added."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache

from metasched.errors import ScheduleError, unknown_choice
from metasched.instructions.arm import arm_instructions
from metasched.instructions.instruction import Instruction
from metasched.instructions.tensor_cores import WarpInstruction, warp_instructions
from metasched.instructions.x86 import x86_instructions

_added: dict[str, Instruction] = {}


@cache
def of_warps() -> dict[str, WarpInstruction]:
    """The built-in ones of GPUs."""
    return {each.name: each for each in warp_instructions()}


@cache
def built_in() -> dict[str, Instruction]:
    """Those of processors."""
    return {each.name: each for each in (*x86_instructions(), *arm_instructions())}


def added() -> list[Instruction]:
    return list(_added.values())


def add(instructions: Iterable[Instruction]) -> None:
    """Without testing them. One takes the place of an earlier one of its name."""
    _added.update((each.name, each) for each in instructions)


@contextmanager
def trying(instruction: Instruction) -> Iterator[None]:
    """Add it, unless the block raises."""
    before = dict(_added)
    add([instruction])
    try:
        yield
    except BaseException:
        _added.clear()
        _added.update(before)
        raise


def named(name: str) -> Instruction:
    """A trace holds only the name, so no stored record can bring code of its own."""
    known = built_in() | _added
    if name not in known:  # A program for a processor need not make these.
        known |= of_warps()
    if name not in known:
        raise ScheduleError(
            f"{unknown_choice('instruction', name, known)} "
            "(one of your own needs ms.add_instruction in each process)"
        )
    return known[name]


def available(features: frozenset[str]) -> list[Instruction]:
    return [each for each in (built_in() | _added).values() if each.features <= features]


def stand_in(instruction: Instruction, features: frozenset[str]) -> Instruction | None:
    """The instruction itself if the features allow it, or else the cheapest that means the same."""
    if instruction.features <= features:
        return instruction
    alike = [
        each
        for each in available(features)
        if each.workload.key == instruction.workload.key and each.ranges in ({}, instruction.ranges)
    ]
    return min(alike, key=lambda each: each.cost, default=None)
