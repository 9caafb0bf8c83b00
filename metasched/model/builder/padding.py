"""Operators that keep a tensor's elements in one region, and fill the rest."""

import operator
from collections.abc import Mapping

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language.elementwise import where
from metasched.ir.open_sizes import Size, is_open, size_of
from metasched.model.builder.operations import operation, pointwise
from metasched.model.builder.views import sliced
from metasched.model.graph.assumptions import maximum, minimum, proves, require_at_least
from metasched.model.graph.buffers import Kind, TensorView
from metasched.ops.formulas.padding import Border
from metasched.ops.formulas.readers import Point, Reader

Widths = Mapping[int, tuple[Size, Size]]


def pad(
    x: TensorView, widths: Widths, filling: TensorView, extension: str | None = None
) -> TensorView:
    """`widths` gives `(before, after)` by axis, and a negative one crops.

    The border holds the scalar `filling`, unless one of the formula's `EXTENSIONS` is named.
    """
    if any(proves(-1 - x.shape[axis] - sum(pair)) for axis, pair in widths.items()):
        raise ModelError(f"its pads {dict(widths)} take away more than the shape {x.shape} has")
    for axis, pair in widths.items():
        require_at_least(x.shape[axis], -sum(pair), f"more elements than its pads {pair} take away")
    only_crops = all(proves(-width) for pair in widths.values() for width in pair)
    if extension or only_crops:
        x = sliced(x, {axis: _uncropped(x.shape[axis], *pair) for axis, pair in widths.items()})
        widths = {axis: (maximum(a, 0), maximum(b, 0)) for axis, (a, b) in widths.items()}
    widths = {axis: pair for axis, pair in widths.items() if any(pair)}
    if not widths:
        return x
    if extension:
        _require_elements_to_extend(x, widths, extension)
    border = Border(x.shape, widths)

    def element(at: Point, source: Reader, scalar: Reader) -> Expr:
        if extension:
            return border.extended(source, at, extension)
        return border.filled(source, at, lambda: scalar[()], tests_both_ends=True)

    shape, open_widths = map(size_of, border.shape), any(is_open(*x) for x in widths.values())
    return operation(Kind.MOVE, [x, filling], element, shape, order=x.order, uses_sizes=open_widths)


def _uncropped(size: Size, before: Size, after: Size) -> slice:
    return slice(maximum(-before, 0), maximum(size + minimum(after, 0), 0))


def _require_elements_to_extend(x: TensorView, widths: Widths, extension: str) -> None:
    """An open axis is reflected only once, which takes no division."""
    for axis, pair in widths.items():
        if is_open(size := x.shape[axis]):
            least = maximum(*pair) + 1 if extension == "reflect" else 1
            require_at_least(size, least, f"{size} to be at least {least}, to pad by {extension}")


def triangle(x: TensorView, diagonal: TensorView, *, upper: bool) -> TensorView:
    """As NumPy's `triu` or `tril`. `diagonal` is a scalar."""
    test = operator.ge if upper else operator.le
    kept = pointwise(test, diagonals(*x.shape[-2:]), diagonal, dtype=DType.BOOL)
    return pointwise(lambda v, keep: where(keep, v, v.dtype.convert(0)), x, kept)


def diagonals(rows: Size, columns: Size) -> TensorView:
    """A matrix in which each element is its column less its row."""
    return operation(Kind.POINTWISE, [], lambda at: at[1] - at[0], (rows, columns), DType.INT64)
