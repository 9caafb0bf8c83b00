"""What ONNX's convolutions and poolings share: a window over an image with its channels first."""

from collections.abc import Sequence

from metasched.errors import ModelError
from metasched.ir.dtypes import Number
from metasched.ir.language.compute import compute
from metasched.ir.language.expr import Expr
from metasched.ir.tensor import Tensor
from metasched.model.from_onnx.node import Node
from metasched.model.graph import Order, Reader, Shape
from metasched.ops.movement import pad
from metasched.ops.windows import Window


def channels_last(rank: int) -> Order:
    """Vectors run along the channels, so images are stored this way between layers."""
    return (0, *range(2, rank), 1)


def padding_mode(node: Node) -> str:
    return str(node.choice("auto_pad", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"))


def stated_pads(node: Node, rank: int) -> list[int]:
    """Those before each axis, then those after."""
    widths: list[int] = node("pads", [0] * 2 * rank)
    if any(widths) and padding_mode(node) == "VALID":
        raise ModelError(f"its auto_pad is VALID, which contradicts its pads {widths}")
    return widths


def as_tensor(source: Reader, shape: Shape, order: Order) -> Tensor:
    """With its axes in this order. The stage only renames, so every schedule inlines it."""

    def element(*at: Expr) -> Expr:
        return source[[at[order.index(axis)] for axis in range(len(shape))]]

    return compute([shape[axis] for axis in order], element, "view")


class Sliding:
    """`padding` is what the node asks for. Under `ceil_mode`, `window` reaches further."""

    def __init__(self, node: Node, kernel: Sequence[int]) -> None:
        self.shape, rank = node[0].shape, len(kernel)
        self.sizes = sizes = self.shape[2:]
        if not rank or len(sizes) != rank:
            raise ModelError(f"a kernel of {list(kernel)} does not suit the shape {self.shape}")
        self.strides, self.dilations = node("strides", [1] * rank), node("dilations", [1] * rank)

        def window(padding: object) -> Window:
            return Window(node.operator, sizes, kernel, self.strides, padding, self.dilations)

        widths, mode = stated_pads(node, rank), padding_mode(node)
        self.padding = list(zip(widths[:rank], widths[rank:], strict=True))
        if mode.startswith("SAME"):
            is_upper = mode == "SAME_UPPER"
            self.padding = [(a, b) if is_upper else (b, a) for a, b in window("same").padding]
        rounds_up = node("ceil_mode") and not mode.startswith("SAME")
        extras = map(self._overhang, range(rank), kernel) if rounds_up else [0] * rank
        self.window = window([(a, b + x) for (a, b), x in zip(self.padding, extras, strict=True)])
        self.output: list[int] = [int(each) for each in self.window.output]

    def _overhang(self, axis: int, taps: int) -> int:
        """Of one more window, unless that would start in the padding."""
        (before, after), stride = self.padding[axis], self.strides[axis]
        room = self.sizes[axis] + before + after - (taps - 1) * self.dilations[axis] - 1
        return -room % stride if room + -room % stride < self.sizes[axis] + before else 0

    def padded(self, source: Reader, filling: Number) -> Reader:
        if not any(map(any, self.window.padding)):
            return source
        order = channels_last(len(self.shape))
        widths = [(0, 0), *self.window.padding, (0, 0)]
        return _ChannelsFirst(pad(as_tensor(source, self.shape, order), widths, filling))


class _ChannelsFirst:
    def __init__(self, image: Tensor) -> None:
        self._image = image

    def __getitem__(self, at: Sequence[Expr]) -> Expr:
        return self._image[[at[0], *at[2:], at[1]]]
