"""Transposed convolution in sub-pixel form, which multiplies by no inserted zeros.

The outputs `stride * step + phase` of one phase all use the same few taps of the kernel, so each
phase is a small plain convolution. One stage computes all phases, and a second interleaves them.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from metasched.errors import WorkloadError
from metasched.ir.language import reductions
from metasched.ir.language.compute import compute
from metasched.ir.language.expr import Expr
from metasched.ir.tensor import Size, Tensor
from metasched.ops.checks import per_axis, require_rank, require_shape, whole_number
from metasched.ops.convolution import Groups
from metasched.ops.linear import with_bias
from metasched.ops.precision import product, product_type
from metasched.ops.windows import Ints, Layout, Padding, of_rank, padding_pairs


@dataclass(frozen=True, slots=True)
class _Axis:
    """Tap `t` takes input `i` to output `o` if `o + crop[0] == i * stride + t * dilation`."""

    size: Size
    kernel: int
    stride: int
    dilation: int
    crop: Sequence[int]
    output_padding: int

    @property
    def _surplus(self) -> int:
        """By how much the output's size exceeds `size * stride`."""
        span = self.dilation * (self.kernel - 1) + 1
        return span - self.stride - sum(self.crop) + self.output_padding

    @property
    def output(self) -> Size:
        return self.size * self.stride + self._surplus

    @property
    def steps(self) -> Size:
        return self.size + -(-self._surplus // self.stride)

    @property
    def _periods(self) -> tuple[int, int, int]:
        """Every how many phases have any tap; and how far apart a phase's taps and inputs lie."""
        common = math.gcd(self.stride, self.dilation)
        return common, self.stride // common, self.dilation // common

    @property
    def taps(self) -> int:
        """The most that one phase uses."""
        return -(-self.kernel // self._periods[1])

    @property
    def border(self) -> tuple[int, int]:
        """The zeros that the input needs on each side."""
        common, tap_step, input_step = self._periods
        back = (tap_step - 1) * input_step if input_step > 1 else 0
        lowest = (self.crop[0] // common - back) // tap_step - (self.taps - 1) * input_step
        highest = (self.crop[0] + self.stride - 1) // self.stride
        return max(-lowest, 0), max(highest - (-self._surplus // self.stride), 0)

    def locate(self, step: Expr, phase: Size, r: Expr) -> tuple[Expr, Expr, list[Expr]]:
        """The padded input and the tap of a phase's term `r`, and when that term exists."""
        common, tap_step, input_step = self._periods
        reach = (phase + self.crop[0]) // common
        first = reach * pow(input_step, -1, tap_step) % tap_step
        start = (reach - first * input_step if input_step > 1 else reach) // tap_step
        tap = r * tap_step + first
        exists = [tap < self.kernel] if self.kernel % tap_step else []
        if common > 1 and isinstance(phase, Expr):
            exists.append((phase + self.crop[0]) % common == 0)
        return step + start - r * input_step + self.border[0], tap, exists


def _conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    layout: str = "channels_last",
    out_dtype: object = None,
    name: str = "conv_transpose",
) -> Tensor:
    """The gradient of a convolution with respect to its input, as in PyTorch.

    Channels last, `x` is `[batch, *spatial, in]` and `weight` is `[*kernel, in / groups, out]`.
    Channels first, they are `[batch, in, *spatial]` and `[in, out / groups, *kernel]`.
    """
    require_rank(name, weight, x.ndim)
    order = Layout.named(layout, x.ndim - 2)
    batch, sizes, channels = order.split(x.shape)
    groups = whole_number(name, "groups", groups, least=1)
    if order.channels_last:
        kernel, out_channels = weight.shape[:-2], weight.shape[-1]
    else:
        kernel, out_channels = weight.shape[2:], weight.shape[1] * groups
    group = Groups.of(name, groups, channels, out_channels)
    require_shape(name, weight, transposed_weight_shape(order, kernel, group))
    axes = _axes(name, sizes, kernel, stride, padding, output_padding, dilation)
    padded = order.padded(name, x, [axis.border for axis in axes])
    dtype = product_type(x, weight, out_dtype)
    summed_as = dtype if bias is None else dtype.computed_as
    strided = [n for n, axis in enumerate(axes) if axis.stride > 1]
    terms = [reductions.reduce_axis(axis.taps, f"r{n}") for n, axis in enumerate(axes)]
    channel_axes, within = group.reduction()

    def element(*indices: Expr) -> Expr:
        phases = dict(zip(strided, indices, strict=False))
        n, steps, co = order.split(indices[len(strided) :])
        located = [a.locate(steps[d], phases.get(d, 0), terms[d]) for d, a in enumerate(axes)]
        pixel, taps, conditions = zip(*located, strict=True)
        ci = group.input_channel(co, within)
        own = co if groups == 1 else co % group.outputs
        tap = weight[(*taps, within, co) if order.channels_last else (ci, own, *taps)]
        term = product(padded[order.join(n, pixel, ci)], tap, summed_as)
        exists = [condition for listed in conditions for condition in listed]
        where = reduce(operator.and_, exists) if exists else None
        return reductions.sum(term, [*terms, *channel_axes], where).astype(summed_as)

    def interleaved(*indices: Expr) -> Expr:
        n, output, co = order.split(indices)
        steps = [o // axis.stride for o, axis in zip(output, axes, strict=True)]
        return by_phase[(*(output[d] % axes[d].stride for d in strided), *order.join(n, steps, co))]

    one_phase = order.join(batch, [axis.steps for axis in axes], out_channels)
    shape = (*(axes[d].stride for d in strided), *one_phase)
    sums = by_phase = compute(shape, element, f"{name}_phases" if strided else name)
    if strided:
        sums = compute(order.join(batch, [a.output for a in axes], out_channels), interleaved, name)
    return with_bias(name, sums, bias, order.channel_axis, dtype)


def transposed_weight_shape(
    order: Layout, kernel: Sequence[Size], group: Groups
) -> tuple[Size, ...]:
    if order.channels_last:
        return (*kernel, group.inputs, group.total(group.outputs))
    return (group.total(group.inputs), group.outputs, *kernel)


def _axes(
    name: str,
    sizes: Sequence[Size],
    kernel: Sequence[Size],
    stride: Ints,
    padding: Padding,
    output_padding: Ints,
    dilation: Ints,
) -> list[_Axis]:
    rank = len(sizes)
    axes = list(
        map(
            _Axis,
            sizes,
            per_axis(name, "each size of the kernel", kernel, rank, least=1),
            per_axis(name, "stride", stride, rank, least=1),
            per_axis(name, "dilation", dilation, rank, least=1),
            padding_pairs(name, padding, rank),
            per_axis(name, "output_padding", output_padding, rank, least=0),
        )
    )
    for axis in axes:
        if isinstance(axis.output, int) and axis.output < 0:
            raise WorkloadError(f"{name}: the padding {padding!r} crops more than the whole output")
    return axes


conv_transpose1d, conv_transpose2d, conv_transpose3d = (
    of_rank(_conv_transpose, f"conv_transpose{rank}d", rank) for rank in (1, 2, 3)
)
