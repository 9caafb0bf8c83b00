"""Transposed convolution in sub-pixel form, which multiplies by no inserted zeros.

The outputs `stride * step + phase` of one phase all use the same few taps of the kernel, so each
phase is a small plain convolution. One stage computes all phases, and a second interleaves them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from metasched.errors import WorkloadError
from metasched.integers import ceil_div
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language import reductions
from metasched.ir.language.compute import compute
from metasched.ir.tensor import Size, Tensor
from metasched.ops.checks import per_axis
from metasched.ops.formulas.convolution import Groups
from metasched.ops.formulas.padding import all_of
from metasched.ops.formulas.precision import factor_type, product
from metasched.ops.formulas.readers import Point
from metasched.ops.formulas.windows import Ints, Layout, Padding, padding_pairs, span_of


@dataclass(frozen=True, slots=True)
class TransposedAxis:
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
        span = span_of(self.kernel, self.dilation)
        return span - self.stride - sum(self.crop) + self.output_padding

    @property
    def output(self) -> Size:
        return self.size * self.stride + self._surplus

    @property
    def _extra_steps(self) -> int:
        return ceil_div(self._surplus, self.stride)

    @property
    def steps(self) -> Size:
        """The most outputs that one phase has."""
        return self.size + self._extra_steps

    @property
    def _phase_period(self) -> int:
        """Only one in this many phases has any tap."""
        return math.gcd(self.stride, self.dilation)

    @property
    def _tap_step(self) -> int:
        """How far apart the taps of one phase lie."""
        return self.stride // self._phase_period

    @property
    def _input_step(self) -> int:
        """How far apart the inputs lie that those taps read."""
        return self.dilation // self._phase_period

    @property
    def terms(self) -> int:
        """The most taps that one phase uses."""
        return ceil_div(self.kernel, self._tap_step)

    @property
    def border(self) -> tuple[int, int]:
        """The zeros that the input needs on each side, from the offsets that `locate` can give."""
        least_reach = self.crop[0] // self._phase_period
        lowest_start = self._start(least_reach, first_tap=self._tap_step - 1)
        lowest: int = lowest_start - (self.terms - 1) * self._input_step
        highest = ceil_div(self.crop[0], self.stride)
        return max(-lowest, 0), max(highest + self._extra_steps, 0)

    def locate(self, step: Expr, phase: Size, term: Expr) -> tuple[Expr, Expr, list[Expr]]:
        """The padded input and the tap of one term of a phase, and when that term exists."""
        # The taps are those with `tap * input_step == reach`, modulo `tap_step`.
        reach = (phase + self.crop[0]) // self._phase_period
        first_tap = reach * pow(self._input_step, -1, self._tap_step) % self._tap_step
        tap = term * self._tap_step + first_tap
        exists = [tap < self.kernel] if self.kernel % self._tap_step else []
        if self._phase_period > 1 and isinstance(phase, Expr):
            exists.append((phase + self.crop[0]) % self._phase_period == 0)
        source = step + self._start(reach, first_tap) - term * self._input_step
        return source + self.border[0], tap, exists

    def _start(self, reach: Any, first_tap: Any) -> Any:
        """The input that a phase's first tap reads, relative to the step."""
        if self._input_step == 1:  # The first tap is the remainder, which the division drops.
            return reach // self._tap_step
        return (reach - first_tap * self._input_step) // self._tap_step


def transposed_axes(
    name: str,
    sizes: Sequence[Size],
    kernel: Sequence[Size],
    stride: Ints,
    padding: Padding,
    output_padding: Ints,
    dilation: Ints,
) -> list[TransposedAxis]:
    rank = len(sizes)
    kernels = per_axis(name, "each size of the kernel", kernel, rank, least=1)
    strides = per_axis(name, "stride", stride, rank, least=1)
    dilations = per_axis(name, "dilation", dilation, rank, least=1)
    crops = padding_pairs(name, padding, rank)
    extras = per_axis(name, "output_padding", output_padding, rank, least=0)
    axes = list(map(TransposedAxis, sizes, kernels, strides, dilations, crops, extras))
    for axis in axes:
        if isinstance(axis.output, int) and axis.output < 0:
            raise WorkloadError(f"{name}: the padding {padding!r} crops more than the whole output")
    return axes


def transposed_weight_shape(
    order: Layout, kernel: Sequence[Size], group: Groups
) -> tuple[Size, ...]:
    if order.channels_last:
        return (*kernel, group.inputs, group.total(group.outputs))
    return (group.total(group.inputs), group.outputs, *kernel)


@dataclass(frozen=True, slots=True)
class TransposedConvolution:
    layout: Layout
    axes: Sequence[TransposedAxis]
    groups: Groups

    def stages(self, name: str, x: Tensor, weight: Tensor, dtype: DType) -> Tensor:
        """The phases lead the first stage's axes, one for each spatial axis that has a stride."""
        layout, axes = self.layout, self.axes
        batch, out_channels = x.shape[0], self.groups.total(self.groups.outputs)
        padded = layout.padded(name, x, [axis.border for axis in axes])
        strides = {n: axis.stride for n, axis in enumerate(axes) if axis.stride > 1}

        def by_phase(*at: Expr) -> Expr:
            phase_of = dict(zip(strides, at, strict=False))
            phases = [phase_of.get(n, 0) for n in range(len(axes))]
            return self._sum(padded, weight, phases, at[len(strides) :], dtype)

        one_phase = layout.join(batch, [axis.steps for axis in axes], out_channels)
        if not strides:
            return compute(one_phase, by_phase, name)
        sums = compute((*strides.values(), *one_phase), by_phase, f"{name}_phases")

        def interleaved(*at: Expr) -> Expr:
            image, output, channel = layout.split(at)
            phases = [output[n] % stride for n, stride in strides.items()]
            steps = [index // axis.stride for index, axis in zip(output, axes, strict=True)]
            return sums[(*phases, *layout.join(image, steps, channel))]

        shape = layout.join(batch, [axis.output for axis in axes], out_channels)
        return compute(shape, interleaved, name)

    def _sum(
        self, padded: Tensor, weight: Tensor, phases: Sequence[Size], at: Point, dtype: DType
    ) -> Expr:
        batch, steps, out_channel = self.layout.split(at)
        terms = [reductions.reduce_axis(axis.terms, f"r{n}") for n, axis in enumerate(self.axes)]
        located = map(TransposedAxis.locate, self.axes, steps, phases, terms)
        sources, taps, conditions = zip(*located, strict=True)
        channel_axes, within = self.groups.reduction()
        in_channel = self.groups.input_channel(out_channel, within)
        pixel = padded[self.layout.join(batch, sources, in_channel)]
        if self.layout.channels_last:
            factor = weight[(*taps, within, out_channel)]
        else:
            factor = weight[(in_channel, self.groups.output_within(out_channel), *taps)]
        exists = all_of(condition for of_axis in conditions for condition in of_axis)
        term = product(pixel, factor, factor_type(padded, weight, dtype))
        return reductions.sum(term, [*terms, *channel_axes], exists).astype(dtype)
