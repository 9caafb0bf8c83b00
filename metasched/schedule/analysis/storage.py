"""Where a stage's results live, and the place of each element there."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from metasched.ir.algebra import index
from metasched.ir.nodes import ZERO, Const, Node, Var
from metasched.schedule.analysis.nest import (
    Region,
    Window,
    ravel_index,
)
from metasched.schedule.body import Buffer
from metasched.schedule.state import Alignment, Layout, Site


class Storage(NamedTuple):
    """A stage's outputs live inside `site`, or throughout if it is None, and hold `region`.

    The iterations of a `double_buffer_loop` alternate between two copies.
    With a `ring` axis, they outlast the iterations of the site's loop, and wrap around on it.
    """

    site: Site | None
    region: Region
    layout: Layout | None
    alignment: Alignment | None = None
    double_buffer_loop: Var | None = None
    ring: int | None = None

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
        offset = self._joined(self.coordinates(indices))
        if self.double_buffer_loop:
            copy = index.mod(self.double_buffer_loop, Const(2))
            return index.add(offset, index.multiply(copy, self._copy_size))
        return offset

    @property
    def size(self) -> Node:
        """In elements, padding included."""
        return index.scale(self._copy_size, 2 if self.double_buffer_loop else 1)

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
