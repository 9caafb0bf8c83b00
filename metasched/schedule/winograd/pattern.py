"""Finding a small convolution in a stage's indices."""

import math
from dataclasses import dataclass
from functools import lru_cache

from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call, Const, Node, Var
from metasched.ir.operations import Op
from metasched.ir.tensor import Reduction, ReductionKind
from metasched.schedule.body import Axis, Body, loop_variable
from metasched.schedule.state import StageState, initial_state
from metasched.schedule.winograd.matrices import MOST_POINTS
from metasched.workload import Workload

MOST_TAPS = MOST_POINTS - 1
_MOST_SLIDING_AXES = 3


@dataclass(frozen=True, slots=True)
class Sliding:
    """The image depends on `output` and `tap` only through `position`, which is their sum.

    `number` is the output's place among the stage's axes. A `flipped` filter's taps count from
    the other end.
    """

    number: int
    output: Axis
    tap: Axis
    position: Axis
    flipped: bool

    @property
    def taps(self) -> int:
        return self.tap.extent.hi


@dataclass(frozen=True, slots=True)
class Convolution:
    """The sum of `image * weights` over the taps and the `channels`.

    `image` is in terms of the sliding axes' positions. Of the other spatial axes, only the
    weights depend on the `filters`, and the rest are the `batch`.
    """

    image: Node
    weights: Node
    sliding: tuple[Sliding, ...]
    channels: tuple[Axis, ...]
    batch: tuple[Axis, ...]
    filters: tuple[Axis, ...]
    image_is_first: bool

    @property
    def taps(self) -> int:
        return math.prod(each.taps for each in self.sliding)

    @property
    def largest_tile(self) -> int:
        return MOST_POINTS + 1 - max(each.taps for each in self.sliding)

    @property
    def shares_transforms(self) -> bool:
        """Transforms cost more than they save, unless many products use each of them."""
        return bool(self.filters) and any(axis.extent.hi > 1 for axis in self.channels)


@lru_cache(maxsize=16)
def stated_convolutions(workload: Workload) -> dict[int, Convolution]:
    """By stage. The error bound is stated for these, and not for sums that inlining makes."""
    stages, stated = initial_state(workload).stages, {}
    for number, definition in enumerate(workload.definitions):
        match definition.value:
            case Reduction(ReductionKind.SUM, values=(Call(Op.MUL),)):
                if found := _convolution_in(stages[number].body):
                    stated[number] = found
            case _:
                pass
    return stated


def gains_from_winograd(workload: Workload) -> bool:
    return any(each.shares_transforms for each in stated_convolutions(workload).values())


def convolution_of(stage: StageState, workload: Workload) -> Convolution | None:
    """As the stage has it now, if it still slides as the workload states."""
    stated = stated_convolutions(workload).get(stage.id)
    found = _convolution_in(stage.body) if stated else None
    if stated and found and _slides(stated) == _slides(found):
        return found
    return None


def _slides(convolution: Convolution) -> set[tuple[Axis, Axis]]:
    return {(each.output, each.tap) for each in convolution.sliding}


@lru_cache(maxsize=1024)
def _convolution_in(body: Body) -> Convolution | None:
    if not body.terms or body.conditions or body.is_ragged:
        return None
    match body.terms[0]:
        case Call(Op.MUL, (left, right)) if left.dtype in (DType.FLOAT32, DType.FLOAT64):
            return _with_roles(body, left, right) or _with_roles(body, right, left)
    return None


def _with_roles(body: Body, image: Node, weights: Node) -> Convolution | None:
    image_is_first = image is body.terms[0].args[0]
    channels, sliding = list(body.reduce), list[Sliding]()
    for number, output in enumerate(body.spatial):
        moves_image_alone = output.variable in image.variables - weights.variables
        if moves_image_alone and (found := _slide(image, number, output, channels)):
            axis, image = found
            sliding.append(axis)
            channels.remove(axis.tap)
    if not 1 <= len(sliding) <= _MOST_SLIDING_AXES:
        return None
    others = [axis for axis in body.spatial if all(axis != each.output for each in sliding)]
    filters = [axis for axis in others if axis.variable in weights.variables - image.variables]
    batch = [axis for axis in others if axis not in filters]
    return Convolution(
        image,
        weights,
        tuple(sliding),
        tuple(channels),
        tuple(batch),
        tuple(filters),
        image_is_first,
    )


def _slide(
    image: Node, number: int, output: Axis, reduced: list[Axis]
) -> tuple[Sliding, Node] | None:
    """The tap that slides along the output's axis, and the image in terms of their position."""
    for tap in reduced:
        is_short = isinstance(tap.extent, Const) and 2 <= tap.extent.hi <= MOST_TAPS
        if not is_short or tap.variable not in image.variables:
            continue
        extent = index.shift(output.extent, tap.extent.hi - 1)
        variable = loop_variable(f"{output.variable.name}_position", extent)
        for flipped in (False, True):
            sliding = Sliding(number, output, tap, Axis(output.name, variable, extent), flipped)
            moved = substitute(image, _output_by_position(sliding))
            if tap.variable not in moved.variables:
                return sliding, moved
    return None


def _output_by_position(sliding: Sliding) -> dict[Var, Node]:
    offset: Node = sliding.tap.variable
    if sliding.flipped:
        offset = index.subtract(Const(sliding.taps - 1), offset)
    return {sliding.output.variable: index.subtract(sliding.position.variable, offset)}
