"""The casts that a model asks for. Weights that it widens stay narrow until they are read."""

from dataclasses import replace

from metasched.ir.dtypes import DType
from metasched.ir.language import elementwise as ew
from metasched.ir.open_sizes import nominal
from metasched.model.builder.operations import cast, decoded, dequantized, pointwise
from metasched.model.graph.assumptions import broadcast_shapes
from metasched.model.graph.buffers import Quantized, TensorView

# A smaller constant saves nothing worth a conversion at each read.
_FEWEST_WEIGHTS = 1024


def converted(x: TensorView, dtype: DType) -> TensorView:
    if are_narrow_weights(x, dtype):
        return dequantized(Quantized(x), dtype)
    return x if x.dtype is dtype else _rounding(cast(x, dtype))


def reinterpreted(x: TensorView, dtype: DType) -> TensorView:
    """The same bits. The operand may come unrounded, so it is first given its declared type."""
    declared = x.dtype
    return _rounding(pointwise(lambda v: ew.bitcast(v.astype(declared), dtype), x, dtype=dtype))


def are_narrow_weights(x: TensorView, read_as: DType) -> bool:
    is_large = x.array is not None and x.rank > 1 and nominal(x.buffer.size) >= _FEWEST_WEIGHTS
    is_narrow = x.dtype.itemsize <= 2 and x.dtype is not DType.BOOL
    return is_large and is_narrow and read_as.is_float and read_as.itemsize > x.dtype.itemsize


def multiplied(a: TensorView, b: TensorView) -> TensorView:
    """A constant that scales widened integers is applied as they are read, too."""
    for weights, scale in ((a, b), (b, a)):
        form = weights.quantized
        if not form or form.parameters or not (weights.is_constant and scale.is_constant):
            continue
        broadcasts = broadcast_shapes(a.shape, b.shape) == weights.shape
        if (
            broadcasts
            and nominal(scale.size) < nominal(weights.size)
            and form.codes.dtype.is_integer
        ):
            return dequantized(replace(form, scale=decoded(scale)), weights.dtype)
    return pointwise(lambda x, y: x * y, a, b)


def _rounding(result: TensorView) -> TensorView:
    if made := result.buffer.operation:
        made.rounds = True
    return result
