"""Operators that give their operand's elements at other places, and ranges."""

from collections.abc import Sequence
from typing import Any

from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language.elementwise import where
from metasched.ir.open_sizes import Size, is_open, typical_of
from metasched.model.builder import views
from metasched.model.builder.axes import axes_of, axis_of
from metasched.model.builder.joining import concatenate
from metasched.model.builder.operations import broadcast, cast, operation, pointwise
from metasched.model.builder.padding import pad
from metasched.model.builder.sizes import positions
from metasched.model.from_torch.arithmetic import as_tensor
from metasched.model.from_torch.call import Call, converts
from metasched.model.graph.assumptions import require_at_least
from metasched.model.graph.buffers import Kind, TensorView
from metasched.ops.formulas.readers import Point, Reader


@converts("alias", "clone", "detach", "lift_fresh_copy")
def _same(call: Call, x: TensorView) -> TensorView:
    return x


@converts("view", "reshape", "_unsafe_view", "unsqueeze", "squeeze", "squeeze.dim", "squeeze.dims")
def _reshape(call: Call, x: TensorView, *_: object) -> TensorView:
    return views.reshape(x, call.shape)


@converts("expand")
def _expand(call: Call, x: TensorView, _: object, implicit: bool = False) -> TensorView:
    return broadcast(x, call.shape)


@converts("permute")
def _permute(call: Call, x: TensorView, axes: Sequence[int]) -> TensorView:
    return views.transpose(x, axes_of(axes, x.rank))


def from_the_start(place: Size | None, size: Size) -> Size:
    """PyTorch guards on the signs, so those of the traced call hold in every call."""
    if place is None or typical_of(place + size) < 0:
        return 0
    if typical_of(place) >= 0:
        require_at_least(place, 0)
        return place
    require_at_least(-1, place)
    return place + size


@converts("slice.Tensor")
def _slice(
    call: Call,
    x: TensorView,
    axis: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: int = 1,
) -> TensorView:
    axis = axis_of(axis, x.rank)
    first, length = from_the_start(start, x.shape[axis]), call.shape[axis]
    if not is_open(first, x.shape[axis], length):
        return views.sliced(x, {axis: slice(start, first + length * step, step)})
    return views.sliced(x, {axis: slice(first, first + (length - 1) * step + 1, step)})


@converts("select.int")
def _select(call: Call, x: TensorView, axis: int, place: Size) -> TensorView:
    axis = axis_of(axis, x.rank)
    first = from_the_start(place, x.shape[axis])
    return views.reshape(views.sliced(x, {axis: slice(first, first + 1)}), call.shape)


@converts("split_with_sizes")
def _split(call: Call, x: TensorView, lengths: Sequence[Size], axis: int = 0) -> list[TensorView]:
    return views.split(x, axis, lengths)


@converts("flip")
def _flip(call: Call, x: TensorView, axes: Sequence[int]) -> TensorView:
    flipped = axes_of(axes, x.rank) if x.rank else []
    return views.sliced(x, dict.fromkeys(flipped, slice(None, None, -1)))


@converts("repeat")
def _repeat(call: Call, x: TensorView, repeats: Sequence[Size]) -> TensorView:
    return views.tile(views.with_new_axes(x, range(len(repeats) - x.rank)), repeats)


@converts("cat")
def _concatenate(call: Call, parts: Sequence[TensorView], axis: int = 0) -> TensorView:
    """An empty vector may stand among tensors of any rank."""
    fitting = [each for each in parts if each.shape != (0,)] or parts
    return concatenate([cast(each, call.dtype) for each in fitting], axis)


@converts("roll")
def _roll(call: Call, x: TensorView, shifts: Sequence[int], axes: Sequence[int] = ()) -> TensorView:
    rolled = x if axes and x.rank else views.reshape(x, [x.size])
    for shift, axis in zip(shifts, axes_of(axes or [0], rolled.rank), strict=True):
        size = rolled.shape[axis]
        if size == 0 or shift == 0:
            continue
        cut = (-shift if shift < 0 else size - shift) if is_open(size) else -shift % size
        require_at_least(size, cut)
        require_at_least(cut, 0)
        halves = slice(cut, size), slice(0, cut)
        rolled = concatenate([views.sliced(rolled, {axis: each}) for each in halves], axis)
    return views.reshape(rolled, x.shape)


def widths_by_axis(x: TensorView, widths: Sequence[Size]) -> dict[int, tuple[Size, Size]]:
    """PyTorch lists the last axis first."""
    pairs = zip(widths[::2], widths[1::2], strict=True)
    return {x.rank - 1 - n: pair for n, pair in enumerate(pairs)}


@converts("constant_pad_nd")
def _pad(call: Call, x: TensorView, widths: Sequence[Size], value: float = 0) -> TensorView:
    return pad(x, widths_by_axis(x, widths), as_tensor(value, x.dtype))


@converts("slice_scatter")
def _with_slice(
    call: Call,
    x: TensorView,
    part: TensorView,
    axis: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: int = 1,
) -> TensorView:
    axis, part = axis_of(axis, x.rank), cast(part, x.dtype)
    first, length = from_the_start(start, x.shape[axis]), part.shape[axis]
    if length == 0:
        return x
    if step == 1:
        cuts = slice(0, first), slice(first + length, x.shape[axis])
        before, after = (views.sliced(x, {axis: each}) for each in cuts)
        return concatenate([before, part, after], axis)

    def element(at: Point, old: Reader, new: Reader) -> Expr:
        distance = at[axis] - first
        is_new = (distance >= 0) & (distance % step == 0) & (distance // step < length)
        return where(is_new, new[[*at[:axis], distance // step, *at[axis + 1 :]]], old[at])

    return operation(Kind.MOVE, [x, part], element, x.shape, order=x.order)


@converts("select_scatter")
def _with_row(call: Call, x: TensorView, row: TensorView, axis: int, place: Size) -> TensorView:
    return _with_slice(call, x, views.with_new_axes(row, [axis]), axis, place)


@converts("diagonal")
def _diagonal(
    call: Call, x: TensorView, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> TensorView:
    rows, columns = axes_of((dim1, dim2), x.rank)

    def element(at: Point, source: Reader) -> Expr:
        others, step = iter(at[:-1]), at[-1]
        own = {rows: step + max(-offset, 0), columns: step + max(offset, 0)}
        return source[[own[axis] if axis in own else next(others) for axis in range(x.rank)]]

    return operation(Kind.MOVE, [x], element, call.shape)


@converts("arange.start_step")
def _range(call: Call, start: Any, end: Any, step: Any = 1, dtype: Any = None) -> TensorView:
    if not (isinstance(start, float) or isinstance(step, float)):
        return cast(positions(call.shape[0], start, step), call.dtype)
    if not call.dtype.is_float:
        return positions(call.shape[0], int(start), int(step), call.dtype)
    counted = positions(call.shape[0])
    return pointwise(lambda n: n.astype(DType.FLOAT64) * step + start, counted, dtype=call.dtype)


@converts("prims.iota")
def _iota(call: Call, length: Size, start: Size, step: Size, dtype: DType) -> TensorView:
    return positions(length, start, step, dtype)
