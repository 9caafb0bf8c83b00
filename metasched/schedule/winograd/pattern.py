"""Finding a small convolution in a stage's indices."""

import math
from dataclasses import dataclass
from functools import lru_cache

from metasched.instructions.matching import widened_first
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call, Const, Node, Var
from metasched.ir.operations import Op
from metasched.ir.tensor import Reduction, ReductionKind
from metasched.schedule.analysis.tensorized import summed_term
from metasched.schedule.body import Axis, Body, loop_variable
from metasched.schedule.state import StageState, initial_state
from metasched.schedule.winograd.matrices import MOST_POINTS, MOST_WHOLE_POINTS
from metasched.workload import Workload

MOST_TAPS = MOST_POINTS - 1
_MOST_SLIDING_AXES = 3
# The most by which the transforms of whole numbers magnify these, along each axis.
_IMAGE_GAIN, _WEIGHTS_GAIN, _TOTALS_GAIN = 2, 3, 2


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
    def is_exact(self) -> bool:
        """Integers do not round, so they need no consent."""
        return self.image.dtype.is_integer

    @property
    def largest_tile(self) -> int:
        points = MOST_WHOLE_POINTS if self.is_exact else MOST_POINTS
        return points + 1 - max(each.taps for each in self.sliding)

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
                is_in_step = number not in stages or stages[number].site
                if not is_in_step and (found := _convolution_in(stages[number].body)):
                    stated[number] = found
            case _:
                pass
    return stated


def gains_from_winograd(workload: Workload) -> bool:
    return any(each.shares_transforms for each in stated_convolutions(workload).values())


def convolution_of(stage: StageState, workload: Workload) -> Convolution | None:
    """As the stage has it now. One of floats must still slide as the workload states."""
    if exact := _exact_convolution_in(stage.body):
        return exact
    stated = stated_convolutions(workload).get(stage.id)
    found = _convolution_in(stage.body) if stated else None
    if stated and found and _slides(stated) == _slides(found):
        return found
    return None


def _slides(convolution: Convolution) -> set[tuple[Axis, Axis]]:
    return {(each.output, each.tap) for each in convolution.sliding}


@lru_cache(maxsize=1024)
def _convolution_in(body: Body) -> Convolution | None:
    if not body.is_plain_reduction or body.conditions or body.is_ragged:
        return None
    match body.terms[0]:
        case Call(Op.MUL, (left, right)) if left.dtype in (DType.FLOAT32, DType.FLOAT64):
            return _in_product(body, left, right)
    return None


@lru_cache(maxsize=1024)
def _exact_convolution_in(body: Body) -> Convolution | None:
    """Its transformed factors must fit int16, and its totals int32 even when they are scaled."""
    term = summed_term(body)
    if term is None or term.dtype is not DType.INT32 or body.conditions or body.is_ragged:
        return None
    term = widened_first(term)
    is_product = isinstance(term, Call) and term.op is Op.MUL
    found = _in_product(body, *term.args) if is_product else None
    if found is None or found.largest_tile < 2:
        return None
    rank = len(found.sliding)
    image, weights = (max(-each.lo, each.hi) for each in (found.image, found.weights))
    factors = image * _IMAGE_GAIN**rank, weights * _WEIGHTS_GAIN**rank
    scaled_total = image * weights * body.most_terms * _TOTALS_GAIN**rank
    fits = max(factors) <= DType.INT16.limits[1] and scaled_total <= DType.INT32.limits[1]
    return found if fits else None


def _in_product(body: Body, left: Node, right: Node) -> Convolution | None:
    found = _with_roles(body, left, right, image_is_first=True)
    return found or _with_roles(body, right, left, image_is_first=False)


def _with_roles(
    body: Body, image: Node, weights: Node, *, image_is_first: bool
) -> Convolution | None:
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
