"""What convolution and pooling share: the layout of images, and a window that slides over them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Concatenate, ParamSpec, TypeAlias, TypeVar

from metasched.errors import WorkloadError, unknown_choice
from metasched.ir.dtypes import Number
from metasched.ir.language.expr import Expr
from metasched.ir.language.reductions import reduce_axis
from metasched.ir.tensor import Size, Tensor
from metasched.ops.checks import per_axis, require_rank
from metasched.ops.movement import pad

Ints: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | Sequence[int]] | str
Pairs: TypeAlias = Sequence[Sequence[int]]

_P = ParamSpec("_P")
_T = TypeVar("_T")
_SPATIAL_LETTERS = {1: ("W", "L"), 2: ("HW",), 3: ("DHW",)}


def of_rank(
    operator: Callable[Concatenate[Tensor, _P], Tensor], name: str, rank: int
) -> Callable[Concatenate[Tensor, _P], Tensor]:
    """An operator on images of any rank, as one called `name` that takes `rank` spatial axes."""

    @functools.wraps(operator)
    def checked(x: Tensor, /, *args: _P.args, **options: _P.kwargs) -> Tensor:
        require_rank(name, x, rank + 2)
        options.setdefault("name", name)
        return operator(x, *args, **options)

    checked.__name__ = checked.__qualname__ = name
    return checked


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

    def padded(self, name: str, image: Tensor, pairs: Pairs, value: Number = 0) -> Tensor:
        """The image with a border around its spatial axes, as a stage only if there is a border."""
        if not any(map(any, pairs)):
            return image
        return pad(image, self.join((0, 0), pairs, (0, 0)), value, name=f"{name}_pad")


def padding_pairs(name: str, padding: object, rank: int) -> list[tuple[int, ...]]:
    widths = padding if isinstance(padding, tuple | list) else [padding] * rank
    if len(widths) != rank:
        raise WorkloadError(
            f"{name}: padding takes one integer, or an integer or a pair for each of {rank} axes, "
            f"not {padding!r}"
        )
    return [per_axis(name, "padding", width, 2, least=0) for width in widths]


class Window:
    """A kernel that slides over the spatial axes of an image, whose sizes are `sizes`."""

    def __init__(
        self,
        name: str,
        sizes: Sequence[Size],
        kernel: object,
        stride: object,
        padding: object,
        dilation: object,
    ) -> None:
        self._name = name
        self.kernel = per_axis(name, "each size of the kernel", kernel, len(sizes), least=1)
        self._stride = per_axis(name, "stride", stride, len(sizes), least=1)
        self._dilation = per_axis(name, "dilation", dilation, len(sizes), least=1)
        spans = [d * (k - 1) + 1 for k, d in zip(self.kernel, self._dilation, strict=True)]
        self.padding = self._resolve_padding(padding, sizes, spans)
        self.output = list(map(self._output_size, sizes, spans, self._stride, self.padding))

    def _resolve_padding(self, padding: object, sizes: Sequence[Size], spans: list[int]) -> Pairs:
        if not isinstance(padding, str):
            return padding_pairs(self._name, padding, len(sizes))
        if padding.lower() == "valid":
            return [(0, 0)] * len(sizes)
        if padding.lower() != "same":
            raise WorkloadError(unknown_choice("padding", padding, ["same", "valid"]))
        pairs = []
        for size, span, stride in zip(sizes, spans, self._stride, strict=True):
            if stride > 1 and not isinstance(size, int):
                raise WorkloadError(
                    f"{self._name}: with a stride, padding 'same' depends on the size {size}, "
                    "which is not known yet; give the padding as numbers"
                )
            total = max(span - 1 - ((size - 1) % stride if isinstance(size, int) else 0), 0)
            pairs.append((total // 2, total - total // 2))
        return pairs

    def _output_size(self, size: Size, span: int, stride: int, padding: Sequence[int]) -> Size:
        if isinstance(size, int) and size + sum(padding) < span:
            raise WorkloadError(
                f"{self._name}: the kernel spans {span} elements, but the padded input has only "
                f"{size + sum(padding)}"
            )
        return (size + (sum(padding) - span)) // stride + 1

    def taps(self) -> list[Expr]:
        """Reduction axes that run over the kernel."""
        return [reduce_axis(size, f"r{n}") for n, size in enumerate(self.kernel)]

    def positions(self, output: Sequence[Expr], taps: Sequence[Size]) -> list[Expr]:
        """Where in the padded image a tap of an output element lies."""
        steps = zip(output, self._stride, taps, self._dilation, strict=True)
        return [o * stride + tap * dilation for o, stride, tap, dilation in steps]
