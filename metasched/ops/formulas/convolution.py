"""Convolution, as neural networks mean it: the kernel is not flipped."""

from collections.abc import Sequence
from dataclasses import dataclass

from metasched.errors import WorkloadError
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language import reductions
from metasched.ir.tensor import Size
from metasched.ops.checks import whole_number
from metasched.ops.formulas.precision import product
from metasched.ops.formulas.readers import Point, Reader
from metasched.ops.formulas.windows import Layout, Window


@dataclass(frozen=True, slots=True)
class Groups:
    """`count` independent convolutions, each from `inputs` channels to `outputs`."""

    count: int
    inputs: Size
    outputs: Size

    @classmethod
    def of(cls, name: str, count: object, inputs: Size, outputs: Size) -> "Groups":
        count = whole_number(name, "groups", count, least=1)
        if count == 1:
            return cls(1, inputs, outputs)
        for channels in (inputs, outputs):
            if not isinstance(channels, int) or channels % count or not channels:
                raise WorkloadError(f"{name}: {count} groups do not divide {channels} channels")
        return cls(count, inputs // count, outputs // count)

    def total(self, per_group: Size) -> Size:
        return per_group if self.count == 1 else per_group * self.count

    def reduction(self) -> tuple[list[Expr], Size]:
        """The axes over a group's input channels, and the channel within the group."""
        if self.count > 1 and self.inputs == 1:
            return [], 0
        axis = reductions.reduce_axis(self.inputs, "rc")
        return [axis], axis

    def input_channel(self, output: Expr, within: Size) -> Size:
        return within if self.count == 1 else output // self.outputs * self.inputs + within

    def output_within(self, output: Expr) -> Expr:
        """An output channel's number in its group."""
        return output if self.count == 1 else output % self.outputs


def weight_axes(order: Layout, kernel: Sequence[Size], within: Size, out: Size) -> tuple[Size, ...]:
    """A convolution's weight shape, or an index into it."""
    return (*kernel, within, out) if order.channels_last else (out, within, *kernel)


@dataclass(frozen=True, slots=True)
class Convolution:
    layout: Layout
    window: Window
    groups: Groups
    multiplied_as: DType

    def element(self, padded: Reader, weight: Reader, at: Point) -> Expr:
        """`padded` is the image inside the window's border."""
        batch, output, out_channel = self.layout.split(at)
        taps = self.window.taps()
        channel_axes, within = self.groups.reduction()
        in_channel = self.groups.input_channel(out_channel, within)
        pixel = padded[self.layout.join(batch, self.window.positions(output, taps), in_channel)]
        factor = weight[weight_axes(self.layout, taps, within, out_channel)]
        axes = [*taps, *channel_axes] if self.layout.channels_last else [*channel_axes, *taps]
        return reductions.sum(product(pixel, factor, self.multiplied_as), axes)
