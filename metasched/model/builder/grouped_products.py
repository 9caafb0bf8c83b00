"""Products with packed weights that have a scale for each group of a column."""

import math
from dataclasses import dataclass

import numpy as np

from metasched.errors import ModelError
from metasched.integers import ceil_div
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.model.builder.operations import decoded, product_by_columns
from metasched.model.builder.views import reshape, reshapes_freely
from metasched.model.graph.buffers import Columns, Quantized, TensorView, constant
from metasched.ops.formulas.grouped import GroupedWeights, in_groups, middle_code, unpacked
from metasched.ops.formulas.readers import Point, Reader
from metasched.ops.quantized import packed
from metasched.runtime.arrays import Array

# For weights that have one scale for a whole column.
_GROUP_SIZES = (128, 64, 32)


@dataclass(frozen=True, slots=True)
class PackedWeights:
    """As `ops.quantized_dense` takes them. `zero_points` may also be one number."""

    codes: TensorView
    scales: TensorView
    zero_points: TensorView | int
    bits: int


def grouped_matmul(
    x: TensorView, weights: PackedWeights, dtype: DType, *, int8_activations: bool = False
) -> TensorView:
    """`x @ weights.T`. With `int8_activations`, each group of `x` is first rounded to int8."""
    (*rows, depth), (columns, groups, group_bytes) = x.shape, weights.codes.shape
    depth, groups, group_bytes = int(depth), int(groups), int(group_bytes)
    size, zero_points = group_bytes * 8 // weights.bits, weights.zero_points
    if groups != ceil_div(depth, size):
        raise ModelError(f"{groups} groups of {size} weights do not suit the shape {x.shape}")
    x = x if x.is_constant else decoded(x)
    if reshapes_freely(x, (math.prod(rows), depth)):
        x = reshape(x, (math.prod(rows), depth))

    def element(at: Point, source: Reader, codes: Reader, scales: Reader, *zeros: Reader) -> Expr:
        if isinstance(zero_points, int):
            offsets: Reader | int = zero_points
        else:
            offsets = zeros[0] if zero_points.dtype.is_float else unpacked(zeros[0], weights.bits)
        formula = GroupedWeights(unpacked(codes, weights.bits), scales, offsets, groups, size)
        grouped = in_groups(source, depth, size)
        if int8_activations:
            return formula.int8_product(formula.int8_rows("rows", grouped, x.shape[:-1]), at)
        return formula.product(formula.float_rows("rows", grouped, x.shape[:-1], depth), at)

    operands = [x, weights.codes, weights.scales]
    operands += [] if isinstance(zero_points, int) else [zero_points]
    shared_zero = zero_points if isinstance(zero_points, int) else None
    parts = Columns((size, weights.bits, shared_zero, int8_activations), (0,) * len(operands[1:]))
    result = product_by_columns(operands, element, (*x.shape[:-1], columns), dtype, parts)
    return reshape(result, (*rows, columns))


def packed_columns(matrix: Quantized) -> PackedWeights | None:
    """Of a constant `[depth, columns]`, if it has blocks along its depth, or codes below 8 bits."""
    codes, scale, zero = matrix.codes.array, matrix.constant_scale, matrix.constant_zero
    if codes is None or scale is None or zero is None or codes.ndim != 2 or codes.itemsize > 1:
        return None
    if not (size := _group_size(matrix)):
        return None
    depth, columns = codes.shape
    groups = ceil_div(depth, size)
    bits = matrix.bits if matrix.bits and size * matrix.bits % 8 == 0 else 8

    def unsigned(values: Array) -> Array:
        return values.astype(np.uint8) + np.uint8(middle_code(bits) * (codes.dtype == np.int8))

    def by_column(parameter: Array) -> Array:
        return np.ascontiguousarray(np.broadcast_to(parameter, (groups, columns)).T)

    filled_up = np.pad(unsigned(codes.T), [(0, 0), (0, groups * size - depth)])
    packed_codes = constant(packed(filled_up.reshape(columns, groups, size), bits))
    zeros = unsigned(by_column(zero))
    zero_points = constant(packed(zeros, bits)) if np.ptp(zeros) else int(zeros.flat[0])
    return PackedWeights(packed_codes, constant(by_column(scale)), zero_points, bits)


def _group_size(matrix: Quantized) -> int | None:
    depth = int(matrix.codes.shape[0])
    if matrix.blocks:
        *_, down, across = 1, *matrix.blocks
        return min(down, depth) if down > 1 and across == 1 else None
    if matrix.bits and matrix.is_uniform_along([-2]):
        return next((size for size in _GROUP_SIZES if depth % size == 0), _GROUP_SIZES[-1])
    return None
