"""Resizing. ONNX has many ways to say where in the input each output lies."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from metasched.errors import ModelError
from metasched.ir.language import elementwise as ew
from metasched.model.builder.axes import distinct_axes_of
from metasched.model.builder.operations import pointwise
from metasched.model.builder.resizing import Interpolation, interpolate, nearest
from metasched.model.builder.views import along
from metasched.model.from_onnx.node import OnnxNode, converts
from metasched.model.graph.buffers import TensorView, constant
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
def _resize(node: OnnxNode) -> TensorView:
    x, axes = node[0], _axes(node)
    if node.opset < 11:
        old = {"coordinate_transformation_mode": "asymmetric"}
        node = replace(node, attributes=node.attributes | old)
    places = {axis: _places(node, axis) for axis in axes}
    moved = {a: at for a, at in places.items() if not np.array_equal(at, np.arange(a.old))}
    if node.choice("mode", "nearest", "linear", "bilinear", "cubic") == "nearest":
        x = nearest(x, {axis.number: _closest(node, axis, at) for axis, at in moved.items()})
    else:
        taps = _interpolation(node).taps
        x = interpolate(x, {a.number: taps(at, a.old, a.scale) for a, at in moved.items()})
    if node("coordinate_transformation_mode") == "tf_crop_and_resize":
        beyond = constant(node("extrapolation_value"), x.dtype)
        for axis, at in moved.items():
            inside = along(constant((at >= 0) & (at <= axis.old - 1)), axis.number, x.rank)
            x = pointwise(ew.where, inside, x, beyond, dtype=x.dtype)
    return x


def _axes(node: OnnxNode) -> list[_Axis]:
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


def _places(node: OnnxNode, axis: _Axis) -> Array:
    """Where in the input each output lies."""
    i, old, new, scale = np.arange(axis.new), axis.old, axis.new, axis.scale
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
            first, last = axis.region
            shares = i / (new - 1) if new > 1 else np.full(new, 0.5)
            return (first + shares * (last - first)) * (old - 1)
        case _:
            raise ModelError(f"the coordinate transformation {mode!r} is unknown")


def _closest(node: OnnxNode, axis: _Axis, places: Array) -> Array:
    """In float32, as scales are: 4 / 0.8 must be 5, and not just below it."""
    mode = node.choice("nearest_mode", *_ROUNDINGS)
    if node.opset < 11:
        mode = "ceil" if axis.scale < 1 else "floor"
    closest: Array = np.clip(_ROUNDINGS[mode](places.astype(np.float32)), 0, axis.old - 1)
    return closest


def _interpolation(node: OnnxNode) -> Interpolation:
    coefficient = node("cubic_coeff_a", -0.75) if node("mode") == "cubic" else None
    return Interpolation(coefficient, bool(node("antialias")), bool(node("exclude_outside")))
