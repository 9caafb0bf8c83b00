"""Seeing a stage as an image, each point of which reads a small neighbourhood of other images."""

import itertools
import math
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute, substitute_all
from metasched.ir.nodes import Call, Const, Load, Node, Var, postorder
from metasched.ir.operations import Op
from metasched.schedule.analysis.access import without_clamps
from metasched.schedule.analysis.work import axis_sizes
from metasched.schedule.body import Body
from metasched.workload import Workload

MOST_CHANNELS = 4
LONGEST_PERIOD = 4
_MOST_TERMS = 81
# A multiple of every factor by which images are commonly resampled.
_WHOLE_PERIODS = 1680


class Image(NamedTuple):
    """The numbers of a stage's spatial axes. `channels` are short, and `batch` are the others."""

    rows: int
    columns: int
    channels: tuple[int, ...]
    batch: tuple[int, ...]

    @property
    def interleaved(self) -> list[int]:
        return [axis for axis in self.channels if axis > self.columns]


class Stencil(NamedTuple):
    """How a stage reads an image: `rate` of its rows for each own row, and `taps` rows at once.

    Its rows that correspond to the image's first read up to the image's row `lead`.
    """

    rate: Fraction
    taps: int
    lead: int
    is_pointwise: bool


@lru_cache(maxsize=1024)
def image_of(body: Body, workload: Workload) -> Image | None:
    """None unless the stage has two long axes, and its reduction, if any, is a small stencil."""
    spatial = range(len(body.spatial))
    long = [axis for axis in spatial if body.spatial[axis].extent.hi > MOST_CHANNELS]
    channels = tuple(axis for axis in spatial if axis not in long)
    lengths = [axis.extent for axis in (*body.reduce, *(body.spatial[n] for n in channels))]
    if body.form or len(long) < 2 or not all(isinstance(length, Const) for length in lengths):
        return None
    sizes = axis_sizes(body, workload)
    terms = math.prod(sizes[axis.variable] for axis in body.reduce)
    planes = math.prod(sizes[body.spatial[axis].variable] for axis in channels)
    if 0 in sizes.values() or terms > _MOST_TERMS or planes > MOST_CHANNELS:
        return None
    # An operand that only some long axes share makes a product, which register tiles suit better.
    variables = {body.spatial[axis].variable for axis in long}
    plane = {body.spatial[axis].variable for axis in long[-2:]}
    for load in body.operands if body.reduce else ():
        if load.variables & plane and not load.variables >= variables:
            return None
    return Image(long[-2], long[-1], channels, tuple(long[:-2]))


@lru_cache(maxsize=4096)
def stencil_of(consumer: Body, producer: Body, workload: Workload) -> Stencil | None:
    """None unless rows follow rows, and columns columns, each at a steady rate."""
    own, read = image_of(consumer, workload), image_of(producer, workload)
    if own is None or read is None:
        return None
    row, column = (consumer.spatial[axis].variable for axis in (own.rows, own.columns))
    batch = {consumer.spatial[axis].variable for axis in own.batch}
    loads = [load for load in consumer.loads if load.source in producer.outputs]
    rates = set()
    for load in loads:
        down, across = load.args[read.rows], load.args[read.columns]
        if column in down.variables or row in across.variables or not _rate(across, column):
            return None
        if {load.args[axis] for axis in read.batch} != batch:
            return None
        rates.add(_rate(down, row))
    if len(rates) != 1 or not (rate := rates.pop()):
        return None
    places = {(load.args[read.rows], load.args[read.columns]) for load in loads}
    rows = {down for down, _ in places}
    windows = [axis for axis in consumer.reduce if any(axis.variable in x.variables for x in rows)]
    taps = len(rows) * math.prod(axis.extent.hi for axis in windows)
    shifted = all(index.variable_part(x) in (row, column) for x in itertools.chain(*places))
    first_rows = {row: Const(rate.denominator - 1)}
    lead = max(substitute(without_clamps(down, row), first_rows).hi for down in rows)
    return Stencil(rate, taps, min(lead, taps), is_pointwise=len(places) == 1 and shifted)


def _rate(subscript: Node, variable: Var) -> Fraction | None:
    """How far the subscript moves forwards for each step of the variable, away from borders."""
    if subscript.reads:
        return None
    bare = without_clamps(subscript, variable)
    later = substitute(bare, {variable: index.shift(variable, _WHOLE_PERIODS)})
    distance = index.subtract(later, bare)
    if not isinstance(distance, Const) or distance.value <= 0:
        return None
    return Fraction(distance.value, _WHOLE_PERIODS)


@lru_cache(maxsize=4096)
def period_of(body: Body, axis: int, *, tests_only: bool = False) -> int:
    """After how many steps the axis's quotients and remainders repeat, or 1 if it is too many.

    With `tests_only`, only those count by which a `where` chooses its side.
    """
    variable = body.spatial[axis].variable
    nodes = postorder(_tests_of(body) if tests_only else body.roots)
    period = 1
    for node in nodes:
        match node:
            case Call(Op.FLOORDIV | Op.MOD, (dividend, Const(divisor))) if not dividend.reads:
                if variable in dividend.variables and node.dtype.is_integer and divisor > 0:
                    period = math.lcm(period, divisor)
    return period if period <= LONGEST_PERIOD else 1


def mixes_layouts(body: Body, workload: Workload) -> bool:
    """Whether an elementwise stage moves interleaved channels other than as one flat array."""
    image = image_of(body, workload)
    if image is None or body.combiner:
        return False
    channels = {body.spatial[axis].variable for axis in image.channels}
    column = body.spatial[image.columns].variable
    images = [load.args for load in body.loads if column in load.variables]
    is_interleaved = any(at[-1] in channels for at in (body.point, *images))
    return is_interleaved and any(at[-2:] != body.point[-2:] for at in images)


def shares_rows(body: Body, image: Image) -> bool:
    """Whether some of what a row reads is read by the next row too."""
    row = body.spatial[image.rows].variable
    terms = {axis.variable for axis in body.reduce}
    moving = [load for load in body.loads if row in load.variables]
    if any(row in x.variables and x.variables & terms for load in moving for x in load.args):
        return True
    bare = [without_clamps(load, row) for load in moving]
    return not set(substitute_all(bare, {row: index.shift(row, 1)})).isdisjoint(bare)


def is_plain_channel(body: Body, axis: int) -> bool:
    """Whether the axis only picks the channel of the images that are read."""
    variable = body.spatial[axis].variable
    outside_loads = postorder(body.roots, lambda node: not isinstance(node, Load))
    users = [load for load in body.loads if variable in load.variables]
    return variable not in outside_loads and all(load.args[-1] is variable for load in users)


def _tests_of(body: Body) -> list[Node]:
    calls = [node for node in postorder(body.roots) if isinstance(node, Call)]
    return [call.args[0] for call in calls if call.op is Op.SELECT and not call.args[0].reads]
