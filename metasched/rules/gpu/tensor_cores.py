"""Giving a product to the tensor cores.

    for blocks:                             blockIdx.x, in an order that shares the L2 cache
      for warps:                            threadIdx.z
        for steps of the reduction:         the block fetches a later step's operands here
          for the instructions of a step:   unrolled, over the terms and then the warp's tile

The rows of a block may be a box of several axes, as the pixels of a convolution are. In a product
by groups, the steps count the groups, and each group's totals stay in registers.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from metasched.errors import ScheduleError
from metasched.instructions.tensor_cores import COLUMNS, ROWS, WarpInstruction
from metasched.integers import ceil_div, round_up
from metasched.ir.limits import MAX_RANK
from metasched.ir.nodes import Node, loads_in
from metasched.rules.gpu.staging import streamed_operands
from metasched.rules.gpu.traits import near, powers_of_two, sharers
from metasched.rules.gpu.warp_staging import Staging
from metasched.rules.gpu.warp_tiles import WarpTiles, fitting_instructions, has_tensor_cores
from metasched.rules.nested import NestedView, view_to_tile
from metasched.rules.rule import TargetRule
from metasched.rules.view import View
from metasched.schedule.analysis.summary import group_of
from metasched.schedule.core import state_of
from metasched.schedule.gpu.launch import checked_launch
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.schedule import Schedule
from metasched.schedule.traces.choices import divisors
from metasched.target.gpus import WARP

# With fewer, reading the other operand takes all the time, and plain threads do as well.
_FEWEST_ROWS = 4
_USUAL_SIDE, _LONGEST_SIDE = 128, 256
_USUAL_WARPS, _MOST_WARPS = 4, 8
# Of one warp. A product by groups has two sets of totals.
_MOST_TILE_INSTRUCTIONS = 32
_USUAL_INSTRUCTIONS_IN_A_STEP, _MOST_INSTRUCTIONS_IN_A_STEP = 4, 8
_USUAL_DEPTH = 3
_ROWS_OF_BLOCKS_AT_ONCE = 8
_LEAST_STEPS_IN_A_PART = 4


class TensorCores(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        view = view_to_tile(schedule, stage, self.target) if has_tensor_cores(self.target) else None
        if not view or view.is_attached or not (use := _use_of(view)):
            return [schedule]
        if view.choose("tensor_cores", {True: 1, False: 0.05}):
            # A guard or a limit that is in the way shows only in the finished kernel.
            with suppress(ScheduleError):
                trial = view_to_tile(schedule.copy(), stage, self.target)
                assert trial
                root = _Kernel(trial, use).arrange()
                checked_launch(group_of(state_of(trial.schedule), root.id), self.target)
                return [trial.schedule]
        return [schedule]


@dataclass(frozen=True, slots=True)
class _Use:
    """Axes of the stage. Each `group` of neighbouring columns shares the first operand."""

    instruction: WarpInstruction
    rows: tuple[int, ...]
    column: int
    group: int
    terms: int


def _use_of(view: View) -> _Use | None:
    summed = [axis for axis in view.reduce if axis not in view.groups]
    if not summed or view.schedule.trace.uses_winograd:
        return None
    terms = max(summed, key=lambda axis: (min(view.sizes[axis], WARP), axis))
    found = fitting_instructions(view)
    for column in reversed([axis for axis in view.spatial if view.sizes[axis] >= COLUMNS]):
        for instruction, (first, second) in found:
            group = _group_of(view, first, column)
            rows = [x for x in view.spatial if view.uses(first, x) and not view.uses(second, x)]
            is_ample = math.prod(view.sizes[axis] for axis in rows) >= _FEWEST_ROWS
            is_long = _fills_enough(view, instruction, terms, summed)
            if group >= COLUMNS and view.uses(second, column) and is_ample and is_long:
                return _Use(instruction, tuple(rows), column, group, terms)
    return None


def _fills_enough(view: View, instruction: WarpInstruction, terms: int, summed: list[int]) -> bool:
    """An instruction takes its terms from one axis. Over a long sum, a quarter of them pays."""
    is_long = math.prod(view.sizes[axis] for axis in summed) >= 2 * instruction.terms
    return (4 if is_long else 2) * view.sizes[terms] >= instruction.terms


def _group_of(view: View, operand: Node, column: int) -> int:
    """A power of two, since a block's columns must lie within one."""
    if not view.uses(operand, column):
        return _LONGEST_SIDE
    return math.gcd(_LONGEST_SIDE, *(sharers(view, x, column) for x in loads_in((operand,))))


class _Kernel:
    def __init__(self, view: View, use: _Use) -> None:
        self._view, self._use, self._schedule = view, use, view.schedule
        self._is_nested = isinstance(view, NestedView)
        self._tiles = self._sample_tiles()
        self._spans = dict.fromkeys(view.spatial, 1) | self._box()
        self._spans[use.column] = self._tiles.width

    def arrange(self) -> Stage:
        """Gives the kernel's root stage."""
        if isinstance(self._view, NestedView):
            return self._by_groups(self._view)
        depth = self._sample_depth()
        view, terms = self._split_over_blocks(depth)
        points = self._tile_blocks(view)
        steps, inner = view.split(view.loops[terms], depth)
        others = [view.loops[axis] for axis in view.reduce if axis != terms]
        view.schedule.reorder(*others, steps, inner)
        step = view.schedule.fuse(*others, steps)
        self._tiles.multiply(view.schedule, points, [step], inner, self._use.instruction)
        staging = Staging(self._tiles, step)
        staging.copy(view, streamed_operands(view), terms)
        staging.fetch_ahead(view, _USUAL_DEPTH, view.target.gpu.shared_bytes)
        return view.stage

    def _by_groups(self, view: NestedView) -> Stage:
        schedule, use, outer = self._schedule, self._use, view.outer
        length = math.prod(view.sizes[axis] for axis in view.reduce if axis not in view.groups)
        *others, groups = (view.loops[axis] for axis in view.groups)
        together = min(max(self._sample_depth() // length, 1), view.sizes[view.groups[-1]])
        steps, group = view.split(groups, together)
        rows, columns = self._tile_blocks(view, view.single_loops)
        schedule.reorder(*others, steps, group, rows, columns)
        step = schedule.fuse(*others, steps)
        self._tiles.deal_out(schedule, rows, columns)
        schedule.set_scope(view.stage, 0, "registers")
        schedule.compute_at(view.stage, group)

        inner = View(schedule, view.stage, view.target)
        *summed, terms = sorted(inner.reduce, key=lambda axis: axis == use.terms)
        rest = [axis for axis in inner.spatial if axis not in (*use.rows, use.column)]
        order = (*rest, *use.rows, use.column, *summed, terms)
        schedule.reorder(*(inner.loops[axis] for axis in order))
        points = schedule.fuse(*(inner.loops[axis] for axis in use.rows)), inner.loops[use.column]
        around = [inner.loops[axis] for axis in summed]
        self._tiles.multiply(schedule, points, around, inner.loops[terms], use.instruction)
        staging = Staging(self._tiles, step)
        staging.copy(inner, streamed_operands(inner), terms)
        staging.copy(outer, streamed_operands(outer), None)
        staging.fetch_ahead(view, _USUAL_DEPTH, view.target.gpu.shared_bytes)
        return outer.stage

    def _sample_tiles(self) -> WarpTiles:
        """As large as still gives every multiprocessor a block."""
        view, use = self._view, self._use
        all_rows = math.prod(view.sizes[axis] for axis in use.rows)
        points = math.prod(view.sizes[axis] for axis in view.spatial)
        most = _MOST_TILE_INSTRUCTIONS // (1 + self._is_nested)
        area = min(points / view.target.gpu.multiprocessors, _USUAL_WARPS * most * ROWS * COLUMNS)
        heights = powers_of_two(ROWS, min(2 * all_rows - 1, _LONGEST_SIDE))
        height = view.choose("height", near(math.sqrt(area), [max(n, ROWS) for n in heights]))
        most_warps = min(_MOST_WARPS, view.target.block_limit // WARP)
        widest = min(2 * view.sizes[use.column] - 1, use.group)
        widest = max(min(widest, most_warps * most * ROWS * COLUMNS // height), COLUMNS)
        likely = max(area / height, _USUAL_WARPS * COLUMNS)
        width = view.choose("width", near(likely, powers_of_two(COLUMNS, widest)))
        rows, columns = height // ROWS, width // COLUMNS
        fewest = ceil_div(rows * columns, most)
        counts = powers_of_two(fewest, max(min(rows * columns, most_warps), fewest))
        warps = view.choose("warps", near(_USUAL_WARPS, counts))
        # The squarer a warp's tile, the less it reads from shared memory.
        downs = [n for n in powers_of_two(1, min(warps, rows)) if warps // n <= columns]
        down = min(downs, key=lambda n: height // n + width * n // warps)
        return WarpTiles(down, warps // down, rows // down, columns * down // warps)

    def _box(self) -> dict[int, int]:
        """Powers of two that waste the fewest rows. Of equals, the last axis is the longest."""
        sizes = self._view.sizes
        box = dict.fromkeys(self._use.rows, 1)

        def growth(axis: int) -> float:
            return round_up(sizes[axis], 2 * box[axis]) / round_up(sizes[axis], box[axis])

        while math.prod(box.values()) < self._tiles.height:
            box[min(reversed(box), key=growth)] *= 2
        return box

    def _sample_depth(self) -> int:
        """The terms of one step. The rows of a copy are then 128 bytes long, where that fits."""
        view, instruction = self._view, self._use.instruction
        length = math.prod(view.sizes[x] for x in (self._use.terms, *view.groups))
        most = min(2 * ceil_div(length, instruction.terms) - 1, _MOST_INSTRUCTIONS_IN_A_STEP)
        weights = near(_USUAL_INSTRUCTIONS_IN_A_STEP, powers_of_two(1, most))

        def filled(count: int) -> float:
            return length / round_up(length, count * instruction.terms)

        count = view.choose("depth", {n: w * filled(n) ** 8 for n, w in weights.items()})
        return count * instruction.terms

    def _split_over_blocks(self, depth: int) -> tuple[View, int]:
        """Where the blocks are too few, each takes a part of the terms, and a kernel adds those.

        Gives the stage that multiplies, and its axis of terms.
        """
        view, terms = self._view, self._use.terms
        blocks = math.prod(ceil_div(view.sizes[axis], n) for axis, n in self._spans.items())
        wanted = view.target.gpu.multiprocessors / blocks
        steps = ceil_div(view.sizes[terms], depth)
        most = min(steps // _LEAST_STEPS_IN_A_PART, int(4 * wanted))
        if wanted <= 1 or most < 2 or len(view.spatial) >= MAX_RANK:
            return view, terms
        if (parts := view.choose("parts_of_terms", near(wanted, powers_of_two(1, most)))) == 1:
            return view, terms
        outer, _ = view.split(view.loops[terms], ceil_div(steps, parts) * depth)
        partial = View(view.schedule, view.schedule.rfactor(outer, len(view.spatial)), view.target)
        self._spans[len(view.spatial)] = 1
        return partial, terms + 1

    def _tile_blocks(self, view: View, single: Sequence[Loop] = ()) -> tuple[Loop, Loop]:
        """Gives the loops over a block's rows and columns."""
        schedule, use = view.schedule, self._use
        blocks, points = {axis: view.loops[axis] for axis in view.spatial}, {}
        for axis in (*use.rows, use.column):
            blocks[axis], points[axis] = view.split(blocks[axis], self._spans[axis])
        columns, tallest = blocks.pop(use.column), max(use.rows, key=self._spans.__getitem__)
        batches = [loop for axis, loop in blocks.items() if axis not in use.rows]
        rows = [blocks[axis] for axis in use.rows if axis != tallest]
        # Blocks that run at the same time then share both operands.
        count = schedule.get_extent(blocks[tallest]) or 1
        at_once = max(n for n in divisors(count) if n <= _ROWS_OF_BLOCKS_AT_ONCE)
        band, within = view.split(blocks[tallest], at_once)
        order = [*single, *batches, *rows, band, columns, within]
        schedule.reorder(*order, *points.values())
        schedule.bind(schedule.fuse(*order[len(single) :]), "blockIdx.x")
        return schedule.fuse(*(points[axis] for axis in use.rows)), points[use.column]
