"""Bringing the operands of tensor cores into shared memory, ahead of their use."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from metasched.ir.nodes import Load
from metasched.rules.gpu.staging import MOST_VALUES_FETCHED_AHEAD, block_region, fetch_together
from metasched.rules.gpu.traits import near
from metasched.rules.gpu.warp_tiles import WarpTiles
from metasched.rules.view import View
from metasched.schedule.body import Buffer
from metasched.schedule.core import state_of
from metasched.schedule.gpu.copies import SIZES, plain_copy
from metasched.schedule.handles import Loop, Stage

_LARGEST_COPY_BYTES = 64 << 10
_DEPTHS = (2, 3, 4, 5)
# In elements. Rows of floats that start so many banks apart serve a warp's fragment in one pass.
_BANKS_BETWEEN_ROWS, _BANKS = 8, 32


@dataclass
class Staging:
    """The copies that one loop fetches. Those that are `plain` can be asynchronous."""

    tiles: WarpTiles
    site: Loop
    plain: list[Stage] = field(default_factory=list)
    others: list[tuple[Stage, int]] = field(default_factory=list)
    size: int = 0

    def copy(self, view: View, loads: Iterable[Load], terms: int | None) -> None:
        """`terms` is the axis along which an instruction sums, if one reads them."""
        for load in loads:
            widths = block_region(view, load.source, self.site)
            size = math.prod(widths or [0]) * load.dtype.itemsize
            if widths and 0 < size <= _LARGEST_COPY_BYTES and not _is_in_kernel(view, load.source):
                self._copy(view, load, widths, terms)
                self.size += size

    def fetch_ahead(self, view: View, likely: int, room: int) -> None:
        """`room` is the shared memory for these copies."""
        schedule = view.schedule
        steps = schedule.typical_extent(self.site)
        if steps < 2 or 2 * self.size > room:
            return
        if self.plain:
            fitting = [n for n in _DEPTHS if n * self.size <= room and n <= steps]
            depth = view.choose("pipeline", near(likely, fitting))
            for cache in self.plain:
                schedule.pipeline(cache, depth)
        if sum(values for _, values in self.others) <= MOST_VALUES_FETCHED_AHEAD:
            for cache, _ in self.others:
                schedule.double_buffer(cache)

    def _copy(self, view: View, load: Load, widths: list[int], terms: int | None) -> None:
        """`ldmatrix` transposes only 16-bit numbers, so bytes are stored along their terms."""
        schedule, source = view.schedule, load.source
        position, order = view.position_of(source), list(range(len(widths)))
        along = [
            n for n in order if terms is not None and view.variable(terms) in load.args[n].variables
        ]
        is_across = bool(along) and along[-1] != order[-1]
        turned = [*(n for n in order if n not in along[-1:]), *along[-1:]]
        turns = is_across and load.dtype.itemsize == 1
        if turns and source.constant:
            schedule.set_layout(schedule.cache_read(view.stage, position), [(n, 1) for n in turned])
            order = turned
        cache = schedule.cache_read(view.stage, position, "shared")
        schedule.compute_at(cache, self.site)
        if turns:
            schedule.set_layout(cache, [(n, 1) for n in turned])
        if is_across and load.dtype.itemsize == 4:
            schedule.storage_align(cache, 0, -2, _BANKS, _BANKS_BETWEEN_ROWS)
        else:
            schedule.swizzle(cache)
        fetch = fetch_together(view, position, cache, source, widths, self.tiles.block, order)
        is_whole = fetch.width * load.dtype.itemsize in SIZES and (source.constant or not turns)
        if is_whole and _stays_a_copy(view, source):
            self.plain.append(cache)
        else:
            self.others.append((cache, fetch.values))


def _is_in_kernel(view: View, buffer: Buffer) -> bool:
    state = state_of(view.schedule)
    return buffer in state.writers and state.stages[state.writers[buffer]].on_demand


def _stays_a_copy(view: View, buffer: Buffer) -> bool:
    """Whether the copy is a plain one even if the stage that makes the buffer is inlined."""
    state = state_of(view.schedule)
    while buffer in state.writers and not buffer.constant:
        writer = state.stages[state.writers[buffer]]
        if writer.is_output or not writer.body.is_elementwise:
            break
        if not (copy := plain_copy(writer.body.results[0])):
            return False
        buffer = copy.load.source
    return True
