"""What convolution and pooling share: the layout of images, and a window that slides over them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

from metasched.errors import WorkloadError, unknown_choice
from metasched.integers import round_up
from metasched.ir.dtypes import Number
from metasched.ir.expr import Expr
from metasched.ir.language.elementwise import maximum
from metasched.ir.language.reductions import reduce_axis
from metasched.ir.tensor import Size, Tensor
from metasched.ops.checks import per_axis
from metasched.ops.formulas.padding import padded_stage
from metasched.ops.formulas.readers import Point

Ints: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | Sequence[int]] | str
Pairs: TypeAlias = Sequence[Sequence[int]]

_T = TypeVar("_T")
_SPATIAL_LETTERS = {1: ("W", "L"), 2: ("HW",), 3: ("DHW",)}


@dataclass(frozen=True, slots=True)
class Layout:
    """The order of an image's axes: batch first, and channels before or after the spatial axes."""

    channels_last: bool

    @classmethod
    def named(cls, layout: object, rank: int) -> "Layout":
        choices = {"channels_last": True, "channels_first": False}
        for letters in _SPATIAL_LETTERS[rank]:
            choices |= {f"N{letters}C": True, f"NC{letters}": False}
        for choice, channels_last in choices.items():
            if choice.lower() == str(layout).lower():
                return cls(channels_last)
        raise WorkloadError(unknown_choice("layout", str(layout), choices))

    @property
    def channel_axis(self) -> int:
        return -1 if self.channels_last else 1

    def join(self, batch: _T, spatial: Sequence[_T], channel: _T) -> tuple[_T, ...]:
        return (batch, *spatial, channel) if self.channels_last else (batch, channel, *spatial)

    def split(self, axes: Sequence[_T]) -> tuple[_T, Sequence[_T], _T]:
        return axes[0], axes[1:-1] if self.channels_last else axes[2:], axes[self.channel_axis]

    def padded(self, name: str, image: Tensor, pairs: Pairs, value: Number | Expr = 0) -> Tensor:
        """The image with a border around its spatial axes, as a stage only if there is a border."""
        if not any(map(any, pairs)):
            return image
        return padded_stage(f"{name}_pad", image, self.join((0, 0), pairs, (0, 0)), value)


def padding_pairs(name: str, padding: object, rank: int) -> list[tuple[int, ...]]:
    widths = padding if isinstance(padding, tuple | list) else [padding] * rank
    if len(widths) != rank:
        raise WorkloadError(
            f"{name}: padding takes one integer, or an integer or a pair for each of {rank} axes, "
            f"not {padding!r}"
        )
    return [per_axis(name, "padding", width, 2, least=0) for width in widths]


def span_of(kernel: int, dilation: int) -> int:
    """From a kernel's first tap to its last, with both included."""
    return dilation * (kernel - 1) + 1


@dataclass(frozen=True, slots=True)
class WindowAxis:
    """`before` and `after` are padding. The last window may reach `overhang` further still.

    If the padding depends on a dim, they are its largest widths, and the windows leave the first
    `unused` elements out.
    """

    size: Size
    kernel: int
    stride: int
    dilation: int
    before: int = 0
    after: int = 0
    overhang: int = 0
    unused: Size = 0

    @property
    def span(self) -> int:
        return span_of(self.kernel, self.dilation)

    @property
    def border(self) -> tuple[int, int]:
        return self.before, self.after + self.overhang

    @property
    def output(self) -> Size:
        return (self.size + (sum(self.border) - self.span)) // self.stride + 1

    def position(self, output: Expr, tap: Size) -> Expr:
        """Where in the padded image a tap of an output element lies."""
        position = output * self.stride + tap * self.dilation
        return position if isinstance(self.unused, int) else position + self.unused


class Window:
    """A kernel that slides over the spatial axes of an image, whose sizes are `sizes`.

    With `ceil_mode`, a last window that reaches beyond the padding counts too. The padding
    "same" has its odd element at the far end, or with `odd_first` at the near one.
    """

    def __init__(
        self,
        name: str,
        sizes: Sequence[Size],
        kernel: object,
        stride: object,
        padding: object,
        dilation: object,
        ceil_mode: bool = False,
        odd_first: bool = False,
    ) -> None:
        self._name, rank = name, len(sizes)
        kernels = per_axis(name, "each size of the kernel", kernel, rank, least=1)
        strides = per_axis(name, "stride", stride, rank, least=1)
        dilations = per_axis(name, "dilation", dilation, rank, least=1)
        bare = list(map(WindowAxis, sizes, kernels, strides, dilations))
        self.axes = self._padded(bare, padding, odd_first)
        if ceil_mode:
            self.axes = [replace(axis, overhang=_overhang(axis)) for axis in self.axes]
        for axis in self.axes:
            self._require_room(axis)

    @property
    def border(self) -> Pairs:
        return [axis.border for axis in self.axes]

    @property
    def output(self) -> list[Size]:
        return [axis.output for axis in self.axes]

    def taps(self) -> list[Expr]:
        """Reduction axes that run over the kernel."""
        return [reduce_axis(axis.kernel, f"r{n}") for n, axis in enumerate(self.axes)]

    def positions(self, output: Point, taps: Point) -> list[Expr]:
        return list(map(WindowAxis.position, self.axes, output, taps))

    def _padded(self, axes: list[WindowAxis], padding: object, odd_first: bool) -> list[WindowAxis]:
        if not isinstance(padding, str):
            pairs = zip(axes, padding_pairs(self._name, padding, len(axes)), strict=True)
            return [replace(axis, before=before, after=after) for axis, (before, after) in pairs]
        if padding.lower() == "valid":
            return axes
        if padding.lower() != "same":
            raise WorkloadError(unknown_choice("padding", padding, ["same", "valid"]))
        return [_with_same_padding(axis, odd_first) for axis in axes]

    def _require_room(self, axis: WindowAxis) -> None:
        padded = axis.size + sum(axis.border)
        if isinstance(padded, int) and padded < axis.span:
            raise WorkloadError(
                f"{self._name}: the kernel spans {axis.span} elements, but the padded input has "
                f"only {padded}"
            )


def _with_same_padding(axis: WindowAxis, odd_first: bool) -> WindowAxis:
    """So that a window starts at every stride."""
    total = axis.span - 1
    unused: Size = 0
    if isinstance(axis.size, int):
        total = max(total - (axis.size - 1) % axis.stride, 0)
    before = (total + odd_first) // 2
    if not isinstance(axis.size, int) and axis.stride > 1 and before:
        needed = maximum(total - (axis.size - 1) % axis.stride, 0)
        unused = before - (needed + int(odd_first)) // 2
    return replace(axis, before=before, after=total - before, unused=unused)


def _overhang(axis: WindowAxis) -> int:
    """That of one more window, unless it would start in the padding."""
    if not isinstance(axis.size, int):  # The most that any size needs.
        return max(min(axis.stride, axis.span - axis.after) - 1, 0)
    image_end = axis.before + axis.size
    room = image_end + axis.after - axis.span
    last_start = round_up(room, axis.stride)
    return last_start - room if last_start < image_end else 0
