"""Dealing out a block's tile to its warps, as the tensor cores hold their totals."""

from collections.abc import Sequence
from dataclasses import dataclass

from metasched.instructions import table
from metasched.instructions.matching import matches
from metasched.instructions.tensor_cores import (
    COLUMNS,
    FIRST_SM,
    ROWS,
    THREAD_COLUMNS,
    THREAD_ROWS,
    WarpInstruction,
)
from metasched.ir.nodes import Node
from metasched.rules.view import View
from metasched.schedule.analysis.rounding import why_not_rounded
from metasched.schedule.analysis.tensorized import summed_term
from metasched.schedule.core import state_of
from metasched.schedule.handles import Loop
from metasched.schedule.schedule import Schedule
from metasched.target.gpus import WARP
from metasched.target.target import Target

_MOST_UNROLLED_PRODUCTS = 256


def has_tensor_cores(target: Target) -> bool:
    return target.gpu.sm >= FIRST_SM and target.warp_size == WARP and target.block_limit >= WARP


def fitting_instructions(view: View) -> list[tuple[WarpInstruction, tuple[Node, ...]]]:
    """Those that the stage may use, each with one way to match its operands. Exact ones lead."""
    state, term = state_of(view.schedule), summed_term(view.body)
    if term is None or view.body.is_ragged:
        return []
    stage, workload = state.stages[view.stage.id], view.schedule.workload
    return [
        (instruction, operands)
        for instruction in table.of_warps().values()
        for operands in matches(instruction, term)
        if not why_not_rounded(state, stage, instruction, workload)
    ]


@dataclass(frozen=True, slots=True)
class WarpTiles:
    """A block's warps stand `down` × `across`. Each has `rows` × `columns` instructions' totals.

    All stages that are dealt out by the same tiles give a thread the same points.
    """

    down: int
    across: int
    rows: int
    columns: int

    @property
    def height(self) -> int:
        return self.down * self.rows * ROWS

    @property
    def width(self) -> int:
        return self.across * self.columns * COLUMNS

    @property
    def block(self) -> tuple[int, int, int]:
        return THREAD_COLUMNS, THREAD_ROWS, self.down * self.across

    def multiply(
        self,
        schedule: Schedule,
        points: tuple[Loop, Loop],
        steps: Sequence[Loop],
        terms: Loop,
        instruction: WarpInstruction,
    ) -> None:
        """The loops of the `points`, the `steps` and the `terms` are the stage's innermost."""
        down, rows, row = schedule.split(points[0], [self.down, self.rows, ROWS])
        across, columns, column = schedule.split(points[1], [self.across, self.columns, COLUMNS])
        turns, term = schedule.split(terms, [None, instruction.terms])
        schedule.reorder(down, across, *steps, turns, rows, columns, row, column, term)
        schedule.bind(schedule.fuse(down, across), "threadIdx.z")
        schedule.tensorize(row, instruction)
        count = schedule.get_extent(turns)
        is_short = count is not None and count * self.rows * self.columns <= _MOST_UNROLLED_PRODUCTS
        for loop in (rows, columns, *[turns] * is_short):
            schedule.unroll(loop)

    def deal_out(self, schedule: Schedule, row_loop: Loop, column_loop: Loop) -> None:
        """For a stage without an instruction. If its columns are reduced, one warp has them all."""
        down, rows, half, row = schedule.split(row_loop, [self.down, self.rows, 2, THREAD_ROWS])
        factors = [self.across, self.columns, THREAD_COLUMNS, 2]
        across, columns, column, neighbour = schedule.split(column_loop, factors)
        if column_loop.reduces:
            schedule.reorder(down, rows, row, half, across, columns, column, neighbour)
        else:
            schedule.reorder(down, across, row, column, rows, half, columns, neighbour)
            down = schedule.fuse(down, across)
        for loop, axis in ((down, "z"), (row, "y"), (column, "x")):
            schedule.bind(loop, f"threadIdx.{axis}")
        for loop in (rows, columns, half, neighbour):
            schedule.unroll(loop)
