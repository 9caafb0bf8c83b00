"""Products of quantized tensors, whether of matrices or convolutions.

The codes alone are multiplied, since that is what 8-bit instructions take. With zero points `p`
and `q`, and `n` terms in each sum,

    sum((a - p) * (b - q)) = sum(a * b) - q * sum(a) - p * (sum(b) - n * q)

If `b` holds weights, its sums are constants, and `q` is mostly 0. The result is again a quantized
tensor, whose codes are the sums, so whatever reads it does the rescaling.
"""

import math
import operator
from collections.abc import Collection
from dataclasses import replace
from typing import Protocol

import numpy as np

from metasched.ir.dtypes import DType
from metasched.ir.language import reductions
from metasched.ir.open_sizes import Size, is_open
from metasched.model.builder.decoding import as_parameter
from metasched.model.builder.operations import (
    broadcast,
    cast,
    decoded,
    dequantized,
    pointwise,
    reduction,
)
from metasched.model.builder.sizes import size_tensor
from metasched.model.graph.assumptions import require_at_least
from metasched.model.graph.buffers import Quantized, TensorView, constant

# Within these limits, a sum of products and its bias fit into int32.
_LARGEST_BIAS = 1 << 24
_MOST_TERMS = ((1 << 31) - _LARGEST_BIAS) // 255**2
# Quantizers offer weights of 7 bits, for which an instruction that saturates is exact.
_REDUCED_RANGE = 64
# Quantizers multiply two scales in float32 or in float64.
_SAME_SCALE = 2.0**-22


class Product(Protocol):
    """A sum of products of the elements of `a` and `b`. Its axes count from the end."""

    @property
    def summed_in_a(self) -> Collection[int]:
        """What is the same along these axes of `a` is the same for all terms of a sum."""

    @property
    def summed_in_b(self) -> Collection[int]:
        """Each sum runs over the whole of these axes of `b`."""

    def sums(
        self, a: TensorView, b: TensorView, dtype: DType, border: TensorView | None
    ) -> TensorView:
        """`border` stands for what lies outside `a`, by default 0."""

    def sums_of_a(self, a: TensorView, border: TensorView | None) -> TensorView | None:
        """In int32. None if they would cost as much as the product."""

    def along_result(self, of_b: TensorView) -> TensorView:
        """What broadcasts against `b`, and is not summed, so that it does against the result."""


def quantized_sums(product: Product, a: TensorView, b: TensorView, dtype: DType) -> TensorView:
    """Either factor may also be a plain tensor."""
    left, right = _as_bytes(a, product.summed_in_a), _as_bytes(b, product.summed_in_b)
    terms = math.prod(b.shape[axis] for axis in product.summed_in_b)
    # A result in integers wraps anyway.
    if left and right and (dtype is DType.INT32 or _fit_into_int32(terms)):
        return _in_integers(product, left, _signed(right), terms, dtype)
    a, a_scale = _without_scale(a, product.summed_in_a)
    b, b_scale = _without_scale(b, product.summed_in_b)
    sums = product.sums(a, b, dtype.computed_as, None)
    if scale := _scale_of(a_scale, b_scale and product.along_result(b_scale)):
        sums = pointwise(operator.mul, sums, as_parameter(scale))
    return cast(sums, dtype)


def plus_bias(sums: TensorView, bias: TensorView) -> TensorView:
    """A bias that is quantized with the scale of the sums joins their zero point."""
    broadcast(bias, sums.shape)  # It refuses a shape that does not fit.
    own, other = sums.quantized, bias.quantized
    if not (own and other and _have_one_scale(own, other) and _is_small_constant(other)):
        return pointwise(operator.add, sums, bias, dtype=sums.dtype)
    zero = pointwise(operator.sub, own.zero or constant(0, DType.INT32), other.codes)
    return dequantized(replace(own, zero=zero), sums.dtype)


def summed(x: TensorView, axes: Collection[int]) -> TensorView:
    """In int32. The axes stay, with size 1."""
    chosen = tuple(axis % x.rank for axis in axes)
    if x.array is not None:
        return constant(x.array.sum(chosen, np.int32, keepdims=True))
    return reduction(reductions.sum, x, chosen, DType.INT32)


def _fit_into_int32(terms: Size) -> bool:
    if not is_open(terms):
        return terms <= _MOST_TERMS
    require_at_least(_MOST_TERMS, terms, f"at most {_MOST_TERMS} terms in a sum of int32")
    return True


def _as_bytes(x: TensorView, summed_axes: Collection[int]) -> Quantized | None:
    """If it has codes of 8 bits, and parameters that can leave the sum."""
    form = x.quantized or Quantized(x)
    is_bytes = form.codes.dtype in (DType.INT8, DType.UINT8)
    return form if is_bytes and form.is_uniform_along(summed_axes) else None


def _signed(weights: Quantized) -> Quantized:
    """Most instructions take signed weights, and a zero point of 128 then vanishes."""
    codes, zero = weights.codes.array, weights.constant_zero
    if codes is None or zero is None or not weights.zero or codes.dtype != np.uint8:
        return weights
    codes, zero = ((each ^ np.uint8(128)).view(np.int8) for each in (codes, zero))
    return replace(weights, codes=constant(codes), zero=constant(zero) if zero.any() else None)


def _with_magnitude(codes: TensorView) -> TensorView:
    weights = codes.array
    if weights is None or weights.dtype != np.int8:
        return codes
    is_reduced = weights.min() >= -_REDUCED_RANGE and weights.max() <= _REDUCED_RANGE
    return replace(codes, magnitude=_REDUCED_RANGE) if is_reduced else codes


def _in_integers(
    product: Product, a: Quantized, b: Quantized, terms: Size, dtype: DType
) -> TensorView:
    border = a.zero and as_parameter(a.zero)
    sums_of_a = b.zero and product.sums_of_a(a.codes, border)
    if b.zero and not sums_of_a:
        centred = dequantized(replace(b, scale=None), DType.INT16)
        b = Quantized(decoded(centred), b.scale)
    sums, zero = product.sums(a.codes, _with_magnitude(b.codes), DType.INT32, border), None
    if b.zero and sums_of_a:
        sums = _minus_product(sums, product.along_result(b.zero), sums_of_a)
    if a.zero:
        sums_of_b = summed(b.codes, product.summed_in_b)
        if b.zero:
            sums_of_b = _minus_product(sums_of_b, b.zero, cast(size_tensor(terms), DType.INT32))
        sums_of_b = product.along_result(sums_of_b)
        if a.zero.size == 1 and a.zero.array is not None and sums_of_b.array is not None:
            zero = pointwise(operator.mul, sums_of_b, a.zero)
        else:
            sums = _minus_product(sums, a.zero, sums_of_b)
    scale = _scale_of(a.scale, b.scale and product.along_result(b.scale))
    return dequantized(Quantized(sums, scale, zero), dtype)


def _minus_product(sums: TensorView, zero: TensorView, totals: TensorView) -> TensorView:
    return pointwise(lambda s, z, total: s - z * total, sums, as_parameter(zero), totals)


def _without_scale(
    x: TensorView, summed_axes: Collection[int]
) -> tuple[TensorView, TensorView | None]:
    """A factor for a product in floats, and the scale that it leaves for the result.

    Weights widen in registers. Other tensors are decoded once, and not at each of their reads.
    """
    form = x.quantized
    if not form or not x.is_constant:
        return decoded(x), None
    if not form.is_uniform_along(summed_axes):
        return x, None
    return dequantized(replace(form, scale=None), x.dtype.computed_as), form.scale


def _scale_of(a: TensorView | None, b: TensorView | None) -> TensorView | None:
    if a and b:
        return pointwise(operator.mul, a, b, dtype=a.dtype.computed_as)
    return a or b


def _have_one_scale(a: Quantized, b: Quantized) -> bool:
    first, second = a.constant_scale, b.constant_scale
    if first is None or second is None or b.blocks:
        return False
    return np.allclose(first, second, rtol=_SAME_SCALE, atol=0)


def _is_small_constant(bias: Quantized) -> bool:
    codes = bias.codes.array
    if codes is None or bias.zero or bias.codes.dtype.is_float:
        return False
    return bool(codes.min() > -_LARGEST_BIAS and codes.max() < _LARGEST_BIAS)
