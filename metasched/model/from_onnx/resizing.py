"""Resizing. ONNX has many ways to say where in the input each output lies."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language import elementwise as ew
from metasched.ir.open_sizes import Size, factored, is_open
from metasched.model.builder.axes import distinct_axes_of
from metasched.model.builder.operations import pointwise
from metasched.model.builder.resizing import (
    Interpolation,
    Repeats,
    Stretch,
    interpolate,
    nearest,
    stored_size,
    within,
)
from metasched.model.builder.sizes import positions, size_tensor
from metasched.model.builder.views import along
from metasched.model.from_onnx.node import OnnxNode, converts
from metasched.model.graph.assumptions import require_at_least
from metasched.model.graph.buffers import TensorView, constant


class _Axis(NamedTuple):
    """`region` is the part to crop, as shares of the axis."""

    number: int
    stretch: Stretch
    region: tuple[float, float]


_ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "round_prefer_floor": lambda x: ew.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: ew.floor(x + 0.5),
    "floor": ew.floor,
    "ceil": ew.ceil,
}
# With a whole scale, these place the outputs alike around each input.
_PERIODIC = ("asymmetric", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
# A scale counts as a fraction with a small denominator, for the sizes at which the two agree.
_LARGEST_DENOMINATOR = 4096
_SIZES_COMPARED, _FEWEST_THAT_AGREE = 1 << 16, 2048


@converts("Resize", "Upsample")
def _resize(node: OnnxNode) -> TensorView:
    x, axes = node[0], _axes(node)
    if node.opset < 11:
        old = {"coordinate_transformation_mode": "asymmetric"}
        node = replace(node, attributes=node.attributes | old)
    moved = {axis: at for axis in axes if (at := _places_if_moved(node, axis))}
    if node.choice("mode", "nearest", "linear", "bilinear", "cubic") == "nearest":
        closest = {a.number: _repeats(node, a) or _closest(node, a, at) for a, at in moved.items()}
        x = nearest(x, closest)
    else:
        taps = _interpolation(node).taps
        x = interpolate(x, {a.number: taps(at, a.stretch) for a, at in moved.items()})
    if _transformation(node) == "tf_crop_and_resize":
        beyond = constant(node("extrapolation_value"), x.dtype)
        for axis, at in moved.items():
            size = size_tensor(axis.stretch.old)
            inside = pointwise(lambda v, n: (v >= 0) & (v <= n - 1), at, size, dtype=DType.BOOL)
            x = pointwise(ew.where, along(inside, axis.number, x.rank), x, beyond, dtype=x.dtype)
    return x


def _transformation(node: OnnxNode) -> str:
    return str(node("coordinate_transformation_mode", "half_pixel"))


def _axes(node: OnnxNode) -> list[_Axis]:
    x, is_old = node[0], node.opset < 11
    numbers = distinct_axes_of(node("axes", range(x.rank)), x.rank)
    old = [x.shape[each] for each in numbers]
    if new := node.listed(3, ""):
        stretches = _to_sizes(node, old, new)
    elif scales := node.listed(1 if is_old else 2, "scales"):
        stretches = [_by_scale(size, scale) for size, scale in zip(old, scales, strict=True)]
    else:
        raise ModelError("it needs scales or sizes")
    crops = _transformation(node) == "tf_crop_and_resize"
    region = node.listed(1, "") if crops else [0] * len(old) + [1] * len(old)
    regions = zip(region[: len(old)], region[len(old) :], strict=True)
    return list(map(_Axis, numbers, stretches, regions))


def _to_sizes(node: OnnxNode, old: list[Size], new: list[Size]) -> list[Stretch]:
    for size in new:
        require_at_least(size, 0, "scales or sizes that are not negative")
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return [Stretch(a, b, _ratio(a, b)) for a, b in zip(old, new, strict=True)]
    ratios = [int(b) / int(a) for a, b in zip(old, new, strict=True)]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [Stretch(size, math.floor(int(size) * scale + 0.5), scale) for size in old]


def _ratio(old: Size, new: Size) -> float | None:
    """None if it depends on the sizes."""
    before, after = factored(old), factored(new)
    if before.factors == after.factors:
        return after.number / before.number
    require_at_least(old, 1, "an axis that is not empty")
    return None


def _by_scale(size: Size, scale: float) -> Stretch:
    """In float32, as other runtimes have it: 0.7 is a little less, yet 10 of it make 7."""
    if scale < 0:
        raise ModelError("its scales or sizes must not be negative")
    if isinstance(size, int):
        return Stretch(size, int(np.float32(scale) * np.float32(size)), scale)
    near = Fraction(scale).limit_denominator(_LARGEST_DENOMINATOR)
    if near != scale:
        tried = np.arange(_SIZES_COMPARED)
        scaled = (np.float32(scale) * tried.astype(np.float32)).astype(np.int64)
        differs = scaled != tried * near.numerator // near.denominator
        agreeing = int(differs.argmax()) if differs.any() else _SIZES_COMPARED
        if agreeing < _FEWEST_THAT_AGREE:
            raise ModelError(f"its scale {scale:.9g} needs a fixed {size}; fix that in shapes=")
        require_at_least(agreeing - 1, size, f"a size below {agreeing} for the scale {scale:.9g}")
    return Stretch(size, size * near.numerator // near.denominator, scale)


def _places_if_moved(node: OnnxNode, axis: _Axis) -> TensorView | None:
    """None if each output lies at its own input."""
    old, new, factor = axis.stretch
    mode = _transformation(node)
    is_whole = mode == "tf_crop_and_resize" and axis.region == (0, 1)
    if old == new and factor == 1 and (is_whole or mode in (*_PERIODIC, "align_corners")):
        return None
    places = _places(node, axis)
    stays = places.array is not None and np.array_equal(places.array, np.arange(int(old)))
    return None if stays else places


def _places(node: OnnxNode, axis: _Axis) -> TensorView:
    """Where in the input each output lies."""
    old, new, _ = axis.stretch
    operands = positions(new), stored_size(old), stored_size(new), axis.stretch.scale
    place = partial(_place, _transformation(node), axis.region)

    def in_floats(*numbers: Expr) -> Expr:
        return place(*(each.astype(DType.FLOAT64) for each in numbers))

    return pointwise(in_floats, *operands, dtype=DType.FLOAT64)


def _place(
    mode: str, region: tuple[float, float], i: Expr, old: Expr, new: Expr, scale: Expr
) -> Expr:
    match mode:
        case "half_pixel":
            return (i + 0.5) / scale - 0.5
        case "pytorch_half_pixel":
            return ew.where(new == 1, 0, (i + 0.5) / scale - 0.5)
        case "half_pixel_symmetric":
            return old / 2 * (1 - new / (scale * old)) + (i + 0.5) / scale - 0.5
        case "asymmetric":
            return i / scale
        case "tf_half_pixel_for_nn":
            return (i + 0.5) / scale
        case "align_corners":
            return i * (old - 1) / ew.maximum(new - 1, 1)
        case "tf_crop_and_resize":
            first, last = region
            share = ew.where(new > 1, i / ew.maximum(new - 1, 1), 0.5)
            return (first + share * (last - first)) * (old - 1)
        case _:
            raise ModelError(f"the coordinate transformation {mode!r} is unknown")


def _closest(node: OnnxNode, axis: _Axis, places: TensorView) -> TensorView:
    """In float32, as scales are: 4 / 0.8 must be 5, and not just below it."""
    mode = node.choice("nearest_mode", *_ROUNDINGS)
    if node.opset < 11:
        mode = "ceil" if axis.stretch.factor is not None and axis.stretch.factor < 1 else "floor"
    rounded = pointwise(lambda at: _ROUNDINGS[mode](at.astype(DType.FLOAT32)), places)
    return within(rounded, axis.stretch.old)


def _repeats(node: OnnxNode, axis: _Axis) -> Repeats | None:
    """Of an open axis, if its middle input of three is repeated as all of them would have to be."""
    old, new, factor = axis.stretch
    times = int(factor or 0)
    if not (is_open(old) and times and times == factor and _transformation(node) in _PERIODIC):
        return None
    short = axis._replace(stretch=Stretch(3, 3 * times, factor))
    sources = _closest(node, short, _places(node, short)).array
    assert sources is not None
    return Repeats(times, new) if np.all(sources[times:-times] == 1) else None


def _interpolation(node: OnnxNode) -> Interpolation:
    coefficient = node("cubic_coeff_a", -0.75) if node("mode") == "cubic" else None
    return Interpolation(coefficient, bool(node("antialias")), bool(node("exclude_outside")))
