"""The ways in which an instruction could lie on a stage's axes, and how fast each would be."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from metasched.instructions.instruction import Instruction
from metasched.instructions.matching import matches
from metasched.instructions.meaning import Vector
from metasched.integers import round_up
from metasched.ir.nodes import Load, Node, loads_in
from metasched.rules.codes import Codes, codes_of
from metasched.rules.view import View
from metasched.schedule.analysis.access import Broadcast

# A packed copy costs about as much as this many reads of it.
_PACKING_COST = 4
_GATHERED_SPEED = 0.03
# Against a tile of spatial lanes: each vector is used less often, and the lanes must be added up.
_SHARED_SUM_SPEED = 0.6


class InstructionUse(NamedTuple):
    """`axes` has the stage's axis for each of the instruction's, and `operands` their expressions.

    Without `axes`, all the instruction's lanes share one sum.
    """

    instruction: Instruction
    axes: tuple[int, ...]
    operands: tuple[Node, ...]

    @property
    def extents(self) -> dict[int, int]:
        """How much of each of those axes the instruction covers."""
        return dict(zip(self.axes, self.instruction.meaning.extents, strict=False))

    @property
    def spatial_axes(self) -> tuple[int, ...]:
        return self.axes[: len(self.instruction.meaning.spatial)]

    def loads(self) -> Iterator[tuple[Vector, Load]]:
        for vector, expression in zip(
            self.instruction.meaning.operands, self.operands, strict=True
        ):
            yield from ((vector, load) for load in loads_in((expression,)))

    def codes(self, view: View) -> Codes | None:
        """Those of the operand that has the last spatial axis, in words of its own type."""
        meaning = self.instruction.meaning
        vector, along = self.spatial_axes[-1], self.axes[-1]
        for operand, expression in zip(meaning.operands, self.operands, strict=True):
            word_bits = min(8 * operand.dtype.itemsize, 32)
            step = operand.layout[-1].size if operand.layout[-1].axis in meaning.reduce else 1
            codes = codes_of(view, vector, along, word_bits, step)
            if codes and codes.source in expression.reads:
                return codes
        return None

    def lane_axes(self, view: View, vector: Vector, load: Load) -> list[int]:
        """The stage's axes along which the operand's lanes differ, the slowest first."""
        axes = [self.axes[axis] for axis in vector.axes]
        return [axis for axis in axes if not isinstance(view.access(load, axis), Broadcast)]


def uses_of(
    view: View, instruction: Instruction, term: Node, free: list[int]
) -> list[InstructionUse]:
    """`free` are the spatial axes that may lie inside the reduction."""
    meaning = instruction.meaning
    summed = [axis for axis in view.reduce if view.sizes[axis] > 1 and axis not in view.groups]
    tiles = itertools.product(
        itertools.permutations(free, len(meaning.spatial)),
        itertools.permutations(summed, len(meaning.reduce)),
    )
    found = matches(instruction, term)
    uses = [InstructionUse(instruction, a + b, each) for a, b in tiles for each in found]
    uses = [use for use in uses if _operands_have_their_axes(view, use)]
    has_all_axes = all(len(vector.axes) == len(meaning.extents) for vector in meaning.operands)
    if has_all_axes and not view.groups:
        uses += [
            InstructionUse(instruction, (), each) for each in found if len(meaning.spatial) == 1
        ]
    # `tensorize` itself takes the first match that fits.
    return list({use.axes: use for use in reversed(uses)}.values())[::-1]


def _operands_have_their_axes(view: View, use: InstructionUse) -> bool:
    for vector, expression in zip(use.instruction.meaning.operands, use.operands, strict=True):
        lacked = [own for axis, own in enumerate(use.axes) if axis not in vector.axes]
        if any(view.variable(axis) in expression.variables for axis in lacked):
            return False
    return True


def speed_of(view: View, use: InstructionUse) -> float:
    """From 0 to 1, as a share of the instruction's peak."""
    if not use.axes:
        return _speed_of_shared_sum(view, use)
    filled = math.prod(
        view.sizes[axis] / round_up(view.sizes[axis], n) for axis, n in use.extents.items()
    )
    loading = min((_load_speed(view, use, *pair) for pair in use.loads()), default=1)
    terms = math.prod(view.sizes[axis] for axis in view.reduce)
    store_speed = view.access_speed(view.output, use.spatial_axes[-1])
    return filled * loading * terms / (terms + 1 / store_speed - 1)


def _speed_of_shared_sum(view: View, use: InstructionUse) -> float:
    width, terms = use.instruction.meaning.term_count, math.prod(view.sizes[x] for x in view.reduce)

    def speed_along(axis: int) -> float:
        loading = min((view.access_speed(load, axis) for _, load in use.loads()), default=1)
        return loading * view.sizes[axis] / round_up(view.sizes[axis], width)

    return max(map(speed_along, view.reduce)) * _SHARED_SUM_SPEED * terms / (terms + 2 * width)


def _load_speed(view: View, use: InstructionUse, vector: Vector, load: Load) -> float:
    axes = use.lane_axes(view, vector, load)
    if (codes := use.codes(view)) and load.source is codes.source:
        return 1
    if lies_in_order(view, load, axes):
        return 1
    splits_an_axis = len(vector.layout) > len(vector.axes)  # Only codes are packed like that.
    if splits_an_axis or positions_of(view, load, axes) is None:
        return _GATHERED_SPEED
    reuse = view.reuse(load)
    return 1 if load.source.constant else reuse / (reuse + _PACKING_COST)


def lies_in_order(view: View, load: Load, axes: list[int]) -> bool:
    """Whether one plain load, or a broadcast of one, gives the lanes on these axes."""
    return len(axes) <= 1 and all(view.is_contiguous(load, axis) for axis in axes)


def positions_of(view: View, load: Load, axes: list[int]) -> list[int] | None:
    """The subscript that each of the axes is, if a copy could put them in the lanes' order."""
    positions = [view.plain_position(load, axis) for axis in axes]
    found = [position for position in positions if position is not None]
    return found if len(found) == len(positions) else None
