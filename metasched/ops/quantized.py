"""Weights of 2, 4 or 8 bits with a scale for each group, held as ONNX's `MatMulNBits` holds them.

codes        uint8 [out, groups, group_size * bits / 8], lowest bits first
scales       float [out, groups]
zero_points  uint8 [out, ceil(groups * bits / 8)], packed like the codes, or float [out, groups]
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from metasched.errors import WorkloadError
from metasched.integers import ceil_div
from metasched.ir.dtypes import DType, as_dtype
from metasched.ir.language.compute import compute
from metasched.ir.tensor import Tensor
from metasched.ops.checks import require_rank, require_shape, require_tensors, whole_number
from metasched.ops.formulas.grouped import (
    CODE_BITS,
    GroupedWeights,
    in_groups,
    middle_code,
    unpacked,
)
from metasched.ops.formulas.precision import float_type
from metasched.ops.formulas.readers import Reader
from metasched.ops.linear import with_bias


def quantized_dense(
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    bits: int = 4,
    signed: bool = False,
    int8_activations: bool = False,
    name: str = "quantized_dense",
) -> Tensor:
    """`dense` with the weights `(code - zero_point) * scale`, as `quantize_weights` gives them.

    Without `zero_points`, the middle code means 0. `signed` codes and zero points are in two's
    complement. `int8_activations` first rounds each group of `x` to 255 levels, which is faster.
    """
    require_rank(name, x, 1, or_more=True)
    depth = whole_number(name, f"the last size of {x.name!r}", x.shape[-1], least=0)
    weights = _grouped_weights(name, depth, codes, scales, zero_points, bits, signed)
    rows, grouped = x.shape[:-1], in_groups(x, depth, weights.size)
    if int8_activations:
        total = partial(weights.int8_product, weights.int8_rows(name, grouped, rows))
    else:
        total = partial(weights.product, weights.float_rows(name, grouped, rows, depth))
    dtype = float_type(x)
    summed_as = dtype if bias is None else dtype.computed_as
    sums = compute((*rows, codes.shape[0]), lambda *at: total(at).astype(summed_as), name)
    return with_bias(name, sums, bias, -1, dtype)


def _grouped_weights(
    name: str,
    depth: int,
    codes: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    bits: int,
    signed: bool,
) -> GroupedWeights:
    require_rank(name, codes, 3)
    _require_bytes(name, codes)
    columns, _, group_bytes = codes.shape
    size = whole_number(name, "the bytes of a group", group_bytes, 1) * codes_per_byte(name, bits)
    groups = ceil_div(depth, size)
    require_shape(name, codes, (columns, groups, group_bytes))
    require_shape(name, scales, (columns, groups))
    zeros: Reader | int = middle_code(bits)
    if zero_points is not None:
        require_tensors(name, zero_points)
        if zero_points.dtype.is_float and not signed:
            require_shape(name, zero_points, (columns, groups))
            zeros = zero_points
        else:
            _require_bytes(name, zero_points)
            require_shape(name, zero_points, (columns, ceil_div(groups * bits, 8)))
            zeros = unpacked(zero_points, bits, signed=signed)
    return GroupedWeights(unpacked(codes, bits, signed=signed), scales, zeros, groups, size)


def _require_bytes(name: str, packed: Tensor) -> None:
    if packed.dtype not in (DType.UINT8, DType.INT8):
        raise WorkloadError(
            f"{name}: {packed.name!r} is {packed.dtype}, but must hold packed codes as uint8"
        )


def codes_per_byte(name: str, bits: int) -> int:
    if whole_number(name, "bits", bits, least=1) not in CODE_BITS:
        raise WorkloadError(f"{name}: bits must be 2, 4 or 8, not {bits}")
    return 8 // int(bits)


def bytes_per_group(name: str, group_size: int, bits: int) -> int:
    per_byte = codes_per_byte(name, bits)
    if whole_number(name, "group_size", group_size, least=1) % per_byte:
        raise WorkloadError(
            f"{name}: a group must fill whole bytes, so with {bits} bits group_size must be a "
            f"multiple of {per_byte}, not {group_size}"
        )
    return int(group_size) // per_byte


def quantize_weights(
    weights: ArrayLike,
    *,
    group_size: int = 32,
    bits: int = 4,
    zero_points: bool = False,
    scale_dtype: object = "float32",
) -> tuple[NDArray[Any], ...]:
    """Round a NumPy matrix `[out, in]` to the arrays that `quantized_dense` takes.

    They are the codes and the scales, and then the `zero_points` if those are asked for.
    """
    name = "quantize_weights"
    bytes_per_group(name, group_size, bits)
    if not (stored_as := as_dtype(scale_dtype)).is_float:
        raise WorkloadError(f"{name}: scale_dtype must be a float type, not {stored_as}")
    grouped = _as_groups(_finite_matrix(name, weights), group_size)
    # The range includes 0, so that it has a code.
    low, high = grouped.min(-1, initial=0), grouped.max(-1, initial=0)
    largest_code, middle = (1 << bits) - 1, middle_code(bits)
    # There is one more code below the middle than above it. The largest magnitude gets that one.
    exact = (
        (high - low) / largest_code if zero_points else np.where(high > -low, high, low) / -middle
    )
    with np.errstate(over="ignore"):
        scales = exact.astype(stored_as.numpy)
    if not np.isfinite(scales).all():
        raise WorkloadError(f"{name}: the scales overflow {stored_as}; choose a wider scale_dtype")
    divisors = np.where(scales == 0, 1, scales.astype(grouped.dtype))
    zeros = np.rint(-low / divisors).clip(0, largest_code) if zero_points else np.array(middle)
    codes = (np.rint(grouped / divisors[..., None]) + zeros[..., None]).clip(0, largest_code)
    arrays = packed(codes, bits), scales
    return (*arrays, packed(zeros, bits)) if zero_points else arrays


def _finite_matrix(name: str, weights: ArrayLike) -> NDArray[np.float64]:
    try:
        matrix = np.asarray(weights, np.float64)
    except (TypeError, ValueError, WorkloadError):
        kind = type(weights).__name__
        raise WorkloadError(f"{name} takes a NumPy array of numbers, not this {kind}") from None
    if matrix.ndim != 2:
        raise WorkloadError(f"{name} takes a matrix [out, in], not the shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise WorkloadError(f"{name}: no code stands for an infinity or a NaN; replace them first")
    return matrix


def _as_groups(array: NDArray[Any], size: int) -> NDArray[Any]:
    """`[..., n]` as `[..., group, size]`. Zeros fill the last group up."""
    *outer, length = array.shape
    padded = np.pad(array, [*[(0, 0)] * len(outer), (0, -length % size)])
    return padded.reshape(*outer, ceil_div(length, size), size)


def packed(codes: NDArray[Any], bits: int) -> NDArray[Any]:
    """Along the last axis, with the lowest bits first."""
    fields = _as_groups(codes.astype(np.uint8), 8 // bits)
    shifted = fields << np.arange(0, 8, bits, dtype=np.uint8)
    joined: NDArray[Any] = np.bitwise_or.reduce(shifted, axis=-1)
    return joined
