"""Winograd's error bound, written as more stages of the workload.

With `d` sliding axes and `n` channels, a convolution's total may be off by

    (n + ROUNDINGS * d) * u * GAIN**d * sum(abs(weights)) * max(abs(image))

where the maximum runs over all that may share a tile with the element. The bound follows from the
workload's own formula, and not from the stages that the primitive makes, so it can judge them.

That bound has every term and every rounding push the same way. If the weights' signs are drawn at
random, both add up as in a random walk, and the tighter

    MARGIN * sqrt(n + ROUNDINGS * d) * u * GAIN**d * sqrt(sum(weights**2)) * max(abs(image))

takes its place.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language import elementwise
from metasched.ir.language.rereading import reread
from metasched.ir.language.stages import define_stage
from metasched.ir.nodes import ZERO, Call, Const, Load, Node, replace_nodes
from metasched.ir.operations import Op
from metasched.ir.placeholders import placeholder
from metasched.ir.reference.evaluation import with_sources
from metasched.ir.reference.semantics import Interval
from metasched.ir.summation import MOST_ROUNDINGS
from metasched.ir.tensor import (
    Axis,
    Definition,
    Recurrence,
    Reduction,
    ReductionKind,
    Tensor,
    normalize,
)
from metasched.runner.tolerance.sums import roundoff
from metasched.schedule.winograd.matrices import GAIN, ROUNDINGS
from metasched.schedule.winograd.pattern import Convolution, stated_convolutions
from metasched.workload import Workload

EITHER_WAY: Interval = (np.asarray(-1.0), np.asarray(1.0))
# It is below the root of ROUNDINGS, so the tighter bound lies inside the stated one.
MARGIN = 4


def with_winograd_error(workload: Workload, random_signs: Collection[Tensor] = ()) -> Workload:
    """It has one more input, the share of the bound that is used. Give it `EITHER_WAY`.

    `random_signs` are the inputs whose elements each got their sign by the toss of a coin.
    """
    share = placeholder((), "float64")
    convolutions, tensors = stated_convolutions(workload), dict[Tensor, Tensor]()

    def of_new_tensors(load: Load) -> Node:
        return Load(tensors.get(load.source, load.source), load.args)

    for number, written in enumerate(workload.definitions):
        name, value = workload.names[written], reread(written.value, of_new_tensors)
        if isinstance(value, Recurrence):
            previous = tensors[value.previous.outputs[0]].definition
            value = replace(value, previous=previous or value.previous)
        if number in convolutions:
            stage = Definition(name, written.axes, value)
            cancels = _terms_cancel(workload, written, convolutions[number], random_signs)
            value = _perturbed(stage, convolutions[number], share[()], cancels)
        tensors.update(zip(written.outputs, define_stage(name, written.axes, value), strict=True))
    outputs = [tensors[each] for each in workload.outputs]
    return Workload([*workload.inputs, share], outputs, workload.name)


def convolved_tensors(workload: Workload) -> set[Tensor]:
    """Its convolutions, and all on which they depend."""
    stages = [workload.definitions[number] for number in stated_convolutions(workload)]
    return with_sources(workload, {tensor for each in stages for tensor in each.outputs})


def _terms_cancel(
    workload: Workload, stage: Definition, convolution: Convolution, signed: Collection[Tensor]
) -> bool:
    """Whether each term has a weight of its own, with a random sign that the image cannot know."""
    assert isinstance(stage.value, Reduction)
    factors = stage.value.values[0].args
    image, weights = factors if convolution.image_is_first else factors[::-1]
    while isinstance(weights, Call) and weights.op is Op.CAST and weights.dtype.is_float:
        (weights,) = weights.args
    if not isinstance(weights, Load) or weights.source not in signed:
        return False
    if weights.source in with_sources(workload, image.reads):
        return False
    summed = [axis for axis in stage.value.axes if normalize(axis.stop).hi > 1]
    return all(any(_steps_with(axis, each) for each in weights.args) for axis in summed)


def _steps_with(axis: Axis, subscript: Node) -> bool:
    """Whether it is the axis, perhaps shifted or reversed."""
    match subscript:
        case Call(Op.ADD | Op.SUB, (Const(), other) | (other, Const())):
            return _steps_with(axis, other)
        case _:
            return subscript is axis


def _perturbed(stage: Definition, convolution: Convolution, share: Expr, cancels: bool) -> Node:
    sum = stage.value
    assert isinstance(sum, Reduction)
    dtype, rank = sum.values[0].dtype, len(convolution.sliding)
    factors = [elementwise.abs(Expr(each).astype(DType.FLOAT64)) for each in sum.values[0].args]
    image, weights = factors if convolution.image_is_first else factors[::-1]
    largest = _reduced(stage, ReductionKind.MAX, sum.axes, image)
    for each in convolution.sliding:
        axis = stage.axes[each.number]
        largest = _largest_nearby(stage, largest, axis, convolution.largest_tile - 1)
    weight = _reduced(stage, ReductionKind.SUM, sum.axes, weights)

    terms = Expr(Const(1.0, DType.FLOAT64))
    for axis in sum.axes:
        terms *= elementwise.maximum(Expr(axis.stop) - Expr(axis.start), 0)
    channels = terms / convolution.taps
    roundings = elementwise.minimum(channels, MOST_ROUNDINGS) + ROUNDINGS * rank
    # A step that underflows errs as one rounding of the least normal number does.
    info, gain = np.finfo(dtype.numpy), GAIN**rank
    least = terms * float(info.tiny)
    growth, norm = roundings, weight
    if cancels:
        growth = MARGIN * elementwise.sqrt(roundings)
        norm = elementwise.sqrt(_reduced(stage, ReductionKind.SUM, sum.axes, weights * weights))
    magnitude = (largest + least) * (norm + least) + least
    bound = growth * (gain * roundoff(dtype)) * magnitude
    # A NaN or an infinity anywhere in the tile fails this test too.
    stays_finite = (largest + 1) * (weight + 1) < float(info.max) / gain**2

    (totals,) = define_stage(None, stage.axes, replace(sum, dtypes=(dtype,)))
    total = Expr(Load(totals, stage.axes)).astype(DType.FLOAT64)
    perturbed = elementwise.where(stays_finite, total + bound * share, np.inf * share)
    stored = perturbed.astype(dtype).node
    return stored if sum.dtypes[0] is dtype else Call(Op.CAST, (stored,), sum.dtypes[0])


def _reduced(stage: Definition, kind: ReductionKind, over: Sequence[Axis], term: Expr) -> Expr:
    """It gets a stage of its own, with only the axes that it needs."""
    reduction = Reduction(kind, tuple(over), (term.node,), (), (DType.FLOAT64,))
    used = frozenset().union(*(root.variables for root in reduction.roots))
    axes = tuple(axis for axis in stage.axes if axis in used)
    (tensor,) = define_stage(None, axes, reduction)
    # The maximum of no terms is minus infinity.
    return elementwise.maximum(Expr(Load(tensor, axes)), 0)


def _largest_nearby(stage: Definition, value: Expr, axis: Axis, reach: int) -> Expr:
    step = Axis.between("step", ZERO, Const(2 * reach + 1))
    nearby = elementwise.clip(Expr(axis) + Expr(step) - reach, 0, Expr(axis.stop) - 1)
    moved = replace_nodes((value.node,), {axis: nearby.node})[0]
    return _reduced(stage, ReductionKind.MAX, [step], Expr(moved))
