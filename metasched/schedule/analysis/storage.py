"""Where a stage's results live, and the place of each element there."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import fold, substitute_all
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ZERO, Const, Node, Var
from metasched.ir.operations import Op
from metasched.schedule.analysis.nest import Nest, Region, Window, ravel_index, unravel_index
from metasched.schedule.body import Buffer
from metasched.schedule.state import Alignment, Layout, Site

# Shared memory serves so many pieces of 16 bytes at once, if they lie in different banks.
_PIECES_AT_ONCE = 8


class Rotation(NamedTuple):
    """The iterations of a loop take turns at several copies of a tile."""

    loop: Var
    copies: int


class Digit(NamedTuple):
    """One of a thread's loops, which moves by `step` along an axis in each of its `turns`."""

    loop: Var
    axis: int
    step: int
    turns: int


class InThreads(NamedTuple):
    """Each thread keeps only its own elements. `threads` are the kernel's loops over them."""

    threads: frozenset[Var]
    digits: tuple[Digit, ...]

    @property
    def size(self) -> Node:
        return Const(math.prod(each.turns for each in self.digits))

    def offset(self, positions: Sequence[Node]) -> Node:
        own = substitute_all(positions, dict.fromkeys(self.threads, ZERO))
        counts = [Const(each.turns) for each in self.digits]
        steps = [index.floordiv(own[each.axis], Const(each.step)) for each in self.digits]
        return ravel_index(list(map(index.mod, steps, counts)), counts)


class Storage(NamedTuple):
    """A stage's outputs live inside `site`, or throughout if it is None, and hold `region`.

    A swizzled row is permuted in pieces of `piece` elements.
    With a `ring` axis, they outlast the iterations of the site's loop, and wrap around on it.
    """

    site: Site | None
    region: Region
    layout: Layout | None
    alignment: Alignment | None = None
    rotation: Rotation | None = None
    ring: int | None = None
    piece: int | None = None
    in_threads: InThreads | None = None

    @classmethod
    @lru_cache(maxsize=1024)
    def dense(cls, buffer: Buffer) -> Storage:
        return cls(None, tuple(Window(ZERO, extent) for extent in buffer.extents), None)

    @property
    def shape(self) -> list[Node]:
        return [size for _, _, size, _ in _dimensions(self.region, self.layout)]

    def coordinates(self, indices: tuple[Node, ...]) -> list[Node]:
        """An element's position along each axis of `shape`."""
        coordinates = []
        for axis, block, size, outermost in _dimensions(self.region, self.layout):
            coordinate = index.floordiv(self._position(axis, indices[axis]), block)
            coordinates.append(coordinate if outermost else index.mod(coordinate, size))
        return coordinates

    def _position(self, axis: int, subscript: Node) -> Node:
        window = self.region[axis]
        if axis == self.ring:
            return index.mod(subscript, window.width)
        return index.subtract(subscript, window.base)

    def offset(self, indices: tuple[Node, ...]) -> Node:
        if self.in_threads:
            return self.in_threads.offset([self._position(*each) for each in enumerate(indices)])
        offset = self._joined(self._swizzled(self.coordinates(indices)))
        if self.rotation:
            copy = index.mod(self.rotation.loop, Const(self.rotation.copies))
            return index.add(offset, index.multiply(copy, self._copy_size))
        return offset

    @property
    def size(self) -> Node:
        """In elements, padding included."""
        if self.in_threads:
            return self.in_threads.size
        return index.scale(self._copy_size, self.rotation.copies if self.rotation else 1)

    def _swizzled(self, coordinates: list[Node]) -> list[Node]:
        """Rows that would start in the same banks exchange their pieces, each in its own way."""
        if not self.piece or len(coordinates) < 2:
            return coordinates
        *heights, width = self.shape
        if not isinstance(width, Const) or width.value % self.piece or width.value <= 0:
            return coordinates
        ways = math.gcd(width.value // self.piece, _PIECES_AT_ONCE)
        *outer, column = coordinates
        row = ravel_index(outer, heights)
        way = index.mod(index.floordiv(row, Const(_PIECES_AT_ONCE // ways)), Const(ways))
        sizes = [width, Const(ways), Const(self.piece)]
        run, piece, element = unravel_index(column, sizes)
        moved = piece if way is ZERO else fold(Op.XOR, (piece, way), DType.INT64)
        return [*outer, ravel_index([run, moved, element], sizes)]

    @property
    def _copy_size(self) -> Node:
        shape = [index.maximum(size, ZERO) for size in self.shape]
        if self.alignment is None:
            return index.product(shape)
        return index.product([*shape[: self.alignment.dimension + 1], self._padded_stride])

    @property
    def _padded_stride(self) -> Node:
        assert self.alignment
        dimension, factor, offset = self.alignment
        dense = index.product(index.maximum(size, ZERO) for size in self.shape[dimension + 1 :])
        steps = index.ceildiv(index.shift(dense, -offset), Const(factor))
        return index.shift(index.scale(steps, factor), offset)

    def _joined(self, coordinates: list[Node]) -> Node:
        shape = self.shape
        if self.alignment is None:
            return ravel_index(coordinates, shape)
        cut = self.alignment.dimension + 1
        row, column = (
            ravel_index(coordinates[:cut], shape[:cut]),
            ravel_index(coordinates[cut:], shape[cut:]),
        )
        return index.add(index.multiply(row, self._padded_stride), column)


def kept_in_threads(nest: Nest, kernel: Iterable[Nest]) -> InThreads | None:
    """For the scope "registers". `gpu/registers.py` checks it, once all loops are final."""
    if nest.stage.scope != "registers" or not any(loop.on_threads for loop in nest.loops):
        return None
    digits = [
        Digit(loop.variable, axis, step, loop.extent.hi)
        for loop in nest.loops
        for axis, position in enumerate(nest.point)
        if not loop.on_threads and (step := index.stride_of(position, loop.variable))
    ]
    threads = frozenset(x.variable for each in kernel for x in each.loops if x.on_threads)
    return InThreads(threads, tuple(digits))


@lru_cache(maxsize=4096)
def _dimensions(region: Region, layout: Layout | None) -> list[tuple[int, Node, Node, bool]]:
    """For each stored dimension: its axis, block and size, and if it is the axis's first."""
    spans: dict[int, Node] = {}
    dimensions: list[tuple[int, Node, Node, bool]] = []
    for axis, block in layout or [(axis, 1) for axis in range(len(region))]:
        size = index.ceildiv(spans.get(axis, region[axis].width), Const(block))
        dimensions.append((axis, Const(block), size, axis not in spans))
        spans[axis] = Const(block)
    return dimensions
