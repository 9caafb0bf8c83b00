"""Kernels that run one after another, as tables that `steps.ll` follows, here and in exports."""

from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

from metasched.runtime.size_table import Code, Slot

# A run has an array of base addresses. These start it, and the caller's arrays come next.
NOTHING, MEMORY, WEIGHTS, FIRST_ARRAY = range(4)


class Address(NamedTuple):
    """A position among the bases, and the slot of a size table that is added to it."""

    base: int
    offset: Slot


class Step(NamedTuple):
    """The arguments of one call of a program. It is left out if the slot `when` holds 0.

    Idle threads may prefetch the `upcoming` weights meanwhile.
    """

    buffers: Sequence[Address]
    dims: Sequence[Slot]
    scratch: Address
    when: Slot
    upcoming: Address
    upcoming_bytes: Slot


class StepRow(NamedTuple):
    """Where a step's sources start, and how many buffers and dims are among them."""

    start: int
    buffers: int
    dims: int
    when: Slot


class StepTables(NamedTuple):
    """`words` is the most arguments that any step has."""

    rows: list[StepRow]
    sources: list[Address]
    words: int


def step_tables(steps: Sequence[Step]) -> StepTables:
    rows, sources = [], list[Address]()
    for buffers, dims, scratch, when, upcoming, upcoming_bytes in steps:
        rows.append(StepRow(len(sources), len(buffers), len(dims), when))
        sources += [*buffers, *(Address(NOTHING, slot) for slot in dims), scratch]
        sources += [upcoming, Address(NOTHING, upcoming_bytes)]
    return StepTables(rows, sources, max((x.buffers + x.dims + 3 for x in rows), default=0))


def driver_source() -> str:
    """It defines `evaluate_sizes` and `run_steps`."""
    folder = resources.files(__package__)
    evaluator = folder.joinpath("size_table.ll").read_text()
    for code in Code:
        evaluator = evaluator.replace(f"i64 {code.name},", f"i64 {code.value},")
    return evaluator + folder.joinpath("steps.ll").read_text()
