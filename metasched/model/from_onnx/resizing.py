"""Resizing, one axis at a time. Which inputs an output mixes, and how, is worked out in advance."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.language import elementwise as ew
from metasched.ir.language.expr import Expr
from metasched.model.from_onnx.node import Node, converts, distinct_axes_of
from metasched.model.graph import Kind, Reader, Value, constant
from metasched.model.operations import cast, operation, pointwise
from metasched.model.views import along
from metasched.runtime.arrays import Array


class _Axis(NamedTuple):
    """`region` is the part to crop, as shares of the axis."""

    number: int
    old: int
    new: int
    scale: float
    region: tuple[float, float]


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@converts("Resize", "Upsample")
def _resize(node: Node) -> Value:
    x, axes = node[0], _axes(node)
    if node.opset < 11:
        old = {"coordinate_transformation_mode": "asymmetric"}
        node = replace(node, attributes=node.attributes | old)
    places = {axis: _places(node, axis) for axis in axes}
    moved = {a: at for a, at in places.items() if not np.array_equal(at, np.arange(a.old))}
    if node.choice("mode", "nearest", "linear", "bilinear", "cubic") == "nearest":
        x = _nearest(x, {axis.number: _closest(node, axis, at) for axis, at in moved.items()})
    else:
        for axis, at in moved.items():
            x = _mixed(x, axis.number, *_taps(node, axis, at))
        if not node[0].dtype.is_float:
            x = pointwise(ew.round, x)
        x = cast(x, node[0].dtype)
    if node("coordinate_transformation_mode") == "tf_crop_and_resize":
        beyond = constant(node("extrapolation_value"), x.dtype)
        for axis, at in moved.items():
            inside = along(constant((at >= 0) & (at <= axis.old - 1)), axis.number, x.rank)
            x = pointwise(ew.where, inside, x, beyond, dtype=x.dtype)
    return x


def _axes(node: Node) -> list[_Axis]:
    x, is_old = node[0], node.opset < 11
    numbers = distinct_axes_of(node("axes", range(x.rank)), x.rank)
    old = [x.shape[each] for each in numbers]
    if new := node.listed(3, ""):
        scales = [b / a for a, b in zip(old, new, strict=True)]
        policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(old)
            new = [math.floor(size * scales[0] + 0.5) for size in old]
    elif scales := node.listed(1 if is_old else 2, "scales"):
        # In float32, as other runtimes have it: 0.7 is a little less, yet 10 of it make 7.
        new = [int(np.float32(s) * np.float32(n)) for s, n in zip(scales, old, strict=True)]
    else:
        raise ModelError("it needs scales or sizes")
    if min(scales) < 0:
        raise ModelError("its scales or sizes must not be negative")
    crops = node("coordinate_transformation_mode") == "tf_crop_and_resize"
    region = node.listed(1, "") if crops else [0] * len(old) + [1] * len(old)
    regions = zip(region[: len(old)], region[len(old) :], strict=True)
    return list(map(_Axis, numbers, old, new, scales, regions))


def _places(node: Node, axis: _Axis) -> Array:
    """Where in the input each output lies."""
    i, (_, old, new, scale, (first, last)) = np.arange(axis.new), axis
    match mode := node("coordinate_transformation_mode", "half_pixel"):
        case "pytorch_half_pixel" if new == 1:
            return np.zeros(1)
        case "half_pixel" | "pytorch_half_pixel":
            return (i + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            return old / 2 * (1 - new / (scale * old)) + (i + 0.5) / scale - 0.5
        case "asymmetric":
            return i / scale
        case "tf_half_pixel_for_nn":
            return (i + 0.5) / scale
        case "align_corners":
            return i * (old - 1) / max(new - 1, 1)
        case "tf_crop_and_resize":
            shares = i / (new - 1) if new > 1 else np.full(new, 0.5)
            return (first + shares * (last - first)) * (old - 1)
    raise ModelError(f"the coordinate transformation {mode!r} is unknown")


def _closest(node: Node, axis: _Axis, places: Array) -> Array:
    """In float32, as scales are: 4 / 0.8 must be 5, and not just below it."""
    mode = node.choice("nearest_mode", *_ROUNDINGS)
    if node.opset < 11:
        mode = "ceil" if axis.scale < 1 else "floor"
    closest: Array = np.clip(_ROUNDINGS[mode](places.astype(np.float32)), 0, axis.old - 1)
    return closest


def _taps(node: Node, axis: _Axis, places: Array) -> tuple[Array, Array]:
    """For each output, the inputs that it mixes and their weights."""
    is_cubic, a = node("mode") == "cubic", node("cubic_coeff_a", -0.75)
    narrowing = min(axis.scale, 1) if node("antialias") else 1
    reach = math.ceil((1 + is_cubic) / narrowing)
    sources = np.floor(places)[:, None] + np.arange(1 - reach, reach + 1)
    d = np.abs(sources - places[:, None]) * narrowing
    weights = np.maximum(1 - d, 0)
    if is_cubic:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        weights = np.where(d <= 1, near, np.where(d < 2, far, 0))
    inside = np.clip(sources, 0, axis.old - 1)
    if node("exclude_outside"):
        weights *= inside == sources
    totals = weights.sum(1, keepdims=True)
    return inside, weights / np.where(totals, totals, 1)


def _table(sources: Array, size: int) -> Value:
    return replace(constant(sources, DType.INT32), values=(0, size))


def _nearest(x: Value, sources: dict[int, Array]) -> Value:
    """An axis that is repeated evenly needs no table."""
    repeats = {n: max(len(each) // x.shape[n], 1) for n, each in sources.items()}
    uneven = [n for n, s in sources.items() if (s != np.arange(len(s)) // repeats[n]).any()]

    def element(at: list[Expr], source: Reader, *tables: Reader) -> Expr:
        point = [i // repeats.get(axis, 1) for axis, i in enumerate(at)]
        for axis, table in zip(uneven, tables, strict=True):
            point[axis] = ew.clip(table[[at[axis]]], 0, x.shape[axis] - 1)
        return source[point]

    tables = [_table(sources[axis], x.shape[axis]) for axis in uneven]
    shape = [len(sources[n]) if n in sources else size for n, size in enumerate(x.shape)]
    return operation(Kind.MOVE, [x, *tables], element, shape, order=x.order) if sources else x


def _float_holding(integer: DType) -> DType:
    return DType.FLOAT32 if integer.itemsize <= 2 else DType.FLOAT64


def _mixed(x: Value, axis: int, sources: Array, weights: Array) -> Value:
    (size, taps), last = sources.shape, x.shape[axis] - 1
    dtype = x.dtype.computed_as if x.dtype.is_float else _float_holding(x.dtype)

    def element(at: Sequence[Expr], source: Reader, table: Reader, shares: Reader) -> Expr:
        i, before, after = at[axis], at[:axis], at[axis + 1 :]
        terms = [
            source[[*before, ew.clip(table[[i, tap]], 0, last), *after]] * shares[[i, tap]]
            for tap in range(taps)
        ]
        return reduce(operator.add, terms)

    operands = [x, _table(sources, last + 1), constant(weights, dtype)]
    shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
    return operation(Kind.MOVE, operands, element, shape, dtype, x.order)
