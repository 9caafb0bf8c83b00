"""Softmax and the norms. A batch norm behind a convolution is folded into its weights."""

from collections.abc import Callable, Sequence
from functools import partial

from metasched.ir.open_sizes import Size
from metasched.model.builder import normalization, views
from metasched.model.builder.normalization import BatchNorm
from metasched.model.builder.operations import broadcast, cast, labelled
from metasched.model.from_torch.call import Call, converts
from metasched.model.from_torch.images import convolve
from metasched.model.from_torch.reducing import reduced_axes
from metasched.model.graph.buffers import TensorView, constant


def _softmax(
    fn: Callable[[TensorView, Sequence[int]], TensorView],
    call: Call,
    x: TensorView,
    dim: int,
    _: object = None,
) -> TensorView:
    return fn(cast(x, call.dtype), reduced_axes(x, dim))


converts("_softmax")(partial(_softmax, normalization.softmax))
converts("_safe_softmax")(partial(_softmax, normalization.softmax_or_zeros))
converts("_log_softmax")(partial(_softmax, normalization.log_softmax))


@converts("native_layer_norm")
def _layer_norm(
    call: Call,
    x: TensorView,
    shape: Sequence[Size],
    weight: TensorView | None,
    bias: TensorView | None,
    epsilon: float,
) -> list[TensorView]:
    found = normalization.layer_norm(x, weight, bias, range(x.rank - len(shape), x.rank), epsilon)
    return [call.shaped(each, position) for position, each in enumerate(found)]


@converts("native_group_norm")
def _group_norm(
    call: Call,
    x: TensorView,
    weight: TensorView | None,
    bias: TensorView | None,
    batch: Size,
    channels: Size,
    pixels: Size,
    groups: int,
    epsilon: float,
) -> list[TensorView]:
    grouped = views.reshape(x, (batch, groups, channels // groups, *x.shape[2:]))
    weight, bias = (
        each and views.along(views.reshape(each, grouped.shape[1:3]), 1, grouped.rank)
        for each in (weight, bias)
    )
    found = normalization.layer_norm(grouped, weight, bias, range(2, grouped.rank), epsilon)
    return [call.shaped(each, position) for position, each in enumerate(found)]


@converts("_native_batch_norm_legit_no_training")
def _batch_norm(
    call: Call,
    x: TensorView,
    weight: TensorView | None,
    bias: TensorView | None,
    mean: TensorView,
    variance: TensorView,
    momentum: float,
    epsilon: float,
) -> list[TensorView | None]:
    """It has no statistics to give."""
    one, zero = (broadcast(constant(each, mean.dtype), mean.shape) for each in (1, 0))
    norm = BatchNorm.of(weight or one, bias or zero, mean, variance, epsilon)
    if feeder := call.feeder("aten.convolution.default"):
        image, own_weight, own_bias, *settings = feeder.args
        is_transposed = settings[3]
        if not is_transposed and (folded := norm.folded_into(own_weight, own_bias)):
            result = convolve(feeder, image, *folded, *settings)
            return [labelled(result, "convolution", feeder.node.name), None, None]
    return [norm.applied_to(x), None, None]
