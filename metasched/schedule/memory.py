"""The primitives that decide how results are stored and fetched, as users call them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from metasched.errors import ScheduleError
from metasched.schedule.analysis.validity import (
    check_change,
)
from metasched.schedule.core import Refusing
from metasched.schedule.handles import Stage
from metasched.schedule.primitives import (
    atomics,
    caching,
    precomputing,
    recomputing,
    signs,
    sources,
)
from metasched.schedule.primitives.arguments import (
    as_int,
    as_items,
    as_text,
)
from metasched.schedule.primitives.sampling import SamplingSchedule
from metasched.schedule.state import State


class MemorySchedule(SamplingSchedule):
    """The part of `Schedule` that leaves the loops as they are."""

    def cache_read(
        self, stage: Stage | str, read_buffer_index: int, storage_scope: str = "global"
    ) -> Stage:
        """Read a buffer through a copy, and give the copying stage.

        Buffers count from 0, in the order in which the stage's formula first reads them.
        """
        self._scope("cache_read", caching.cache_read, stage, read_buffer_index, storage_scope)
        return self._stage_handle(self._state.next_id - 1)

    def cache_write(
        self, stage: Stage | str, write_buffer_index: int = 0, storage_scope: str = "global"
    ) -> Stage:
        """Write to a new buffer, and give the stage that copies it to the original."""
        self._scope("cache_write", caching.cache_write, stage, write_buffer_index, storage_scope)
        return self._stage_handle(self._state.next_id - 1)

    def precompute(self, stage: Stage | str, read_buffer_index: int) -> Stage:
        """Give a new stage for the largest part around that read to which other reads add no axis.

        In `x[i, k] * (w[j, k] * scale[j])`, that is the second factor for `w`.
        """
        with Refusing("precompute for", stage):
            position = as_int(read_buffer_index, "the buffer's index")
        self._restructure("precompute", precomputing.precompute, stage, position)
        return self._stage_handle(self._state.next_id - 1)

    def pack_bits(
        self,
        stage: Stage | str,
        read_buffer_index: int,
        axis: int,
        word_bits: int = 8,
        step: int = 1,
    ) -> Stage:
        """Give a new stage of words, which hold the codes of up to 4 bits taken from that buffer.

        A word's codes lie `step` apart along one of the stage's axes, counted as in `prefetch`.
        """
        with Refusing("pack bits for", stage):
            numbers = [as_int(n, "each number") for n in (read_buffer_index, axis, word_bits, step)]
        self._restructure("pack_bits", precomputing.pack_bits, stage, *numbers)
        return self._stage_handle(self._state.next_id - 1)

    def flip_sign(self, stage: Stage | str, read_buffer_index: int) -> None:
        """In a sum of products, read a copy of that int8 buffer as uint8, or the reverse.

        The copy's values differ by 128. A second new stage sums the other factor to make up for it.
        """
        with Refusing("flip a sign in", stage):
            position = as_int(read_buffer_index, "the buffer's index")
        self._restructure("flip_sign", signs.flip_sign, stage, position)

    def recompute(self, stage: Stage | str, read_buffer_index: int) -> Stage:
        """Compute the elements that the stage reads from a buffer again. Gives the new stage."""
        with Refusing("recompute for", stage):
            position, id = as_int(read_buffer_index, "the buffer's index"), self._state.next_id
        self._restructure("recompute", recomputing.recompute, stage, position)
        return self._stage_handle(id)

    def set_scope(self, stage: Stage | str, buffer_index: int, storage_scope: str) -> None:
        """Keep the stage's results in "global", "shared" or "local" memory. A CPU has one kind.

        With "registers", a block computes them together, and each thread keeps its own.
        """
        self._scope("set_scope", caching.set_scope, stage, buffer_index, storage_scope)

    def set_layout(self, stage: Stage | str, layout: Sequence[tuple[int, int]]) -> None:
        """Order the stage's results in memory by `(axis, block)` dimensions, outermost first.

        `[(1, 16), (0, 1), (1, 1)]` stores `B[k, j]` at `[j // 16, k, j % 16]`.
        """
        with Refusing("set the layout of", stage):
            pairs = [as_items(each, "each dimension") for each in as_items(layout, "layout")]
            if any(len(pair) != 2 for pair in pairs):
                raise ScheduleError("each dimension of a layout is a pair (axis, block)")
            dimensions = tuple((as_int(a, "an axis"), as_int(b, "a block")) for a, b in pairs)
        self._restructure("set_layout", caching.set_layout, stage, dimensions)

    def set_dtype(self, stage: Stage | str, dtype: str) -> None:
        """Store a stage's results in an integer type that holds them all, or in the float type
        to which every read converts them."""
        with Refusing("set the type of", stage):
            name = as_text(dtype, "the type")
        self._restructure("set_dtype", caching.set_dtype, stage, str(name))

    def storage_align(
        self, stage: Stage | str, buffer_index: int, axis: int, factor: int, offset: int
    ) -> None:
        """Pad the buffer, so that the stride of `axis` is `offset` plus a multiple of `factor`.

        After `set_layout`, `axis` counts its dimensions. A stage has one such padding.
        """
        with Refusing("storage_align", stage):
            numbers = [as_int(n, "each number") for n in (buffer_index, axis, factor, offset)]
        self._restructure("storage_align", caching.storage_align, stage, *numbers)

    def double_buffer(self, stage: Stage | str) -> None:
        """Fetch a shared stage's next tile while the present one is used. It takes two copies."""
        self._restructure("double_buffer", caching.double_buffer, stage)

    def pipeline(self, stage: Stage | str, depth: int) -> None:
        """Keep `depth` tiles of a shared stage, and fetch the later ones by asynchronous copies.

        What is no plain copy of 4, 8 or 16 aligned bytes is fetched as early, but waited for.
        """
        with Refusing("pipeline", stage):
            tiles = as_int(depth, "the depth")
        self._restructure("pipeline", caching.pipeline, stage, tiles)

    def swizzle(self, stage: Stage | str) -> None:
        """Permute each row of a shared stage in pieces of 16 bytes, so that a column of eight such
        pieces lies in all banks."""
        self._restructure("swizzle", caching.swizzle, stage)

    def atomic(self, stage: Stage | str, scope: str = "global") -> None:
        """Make a scatter's updates atomic, so that their loops can be bound to GPU threads.

        In the scope "shared", a block first gathers its updates in totals of its own.
        """
        stage = self._named(stage)
        with Refusing("atomic", stage):
            text = as_text(scope, "the scope")
            state = atomics.atomic(self._state, self._stage(stage), text, self.workload)
        self._commit(state, [], "atomic", stage, text)

    def prefetch(
        self, stage: Stage | str, read_buffer_index: int, axis: int, distance: int
    ) -> None:
        """With each read of the buffer, ask a CPU for the one `distance` further along an axis.

        Axes count as in `get_loops` before any split: the output's, then the reduction's.
        """
        with Refusing("prefetch for", stage):
            numbers = [as_int(n, "each number") for n in (read_buffer_index, axis, distance)]
        self._restructure("prefetch", caching.prefetch, stage, *numbers)

    def prefetch_inputs(self, stage: Stage | str, axis: int, distance: int) -> None:
        """With each point, ask a CPU for the inputs of the one `distance` further along an axis."""
        with Refusing("prefetch for", stage):
            numbers = [as_int(n, "each number") for n in (axis, distance)]
        self._restructure("prefetch_inputs", sources.prefetch_inputs, stage, *numbers)

    def bypass_cache(self, stage: Stage | str) -> None:
        """Let a CPU write an output's whole, aligned vectors straight to memory."""
        self._restructure("bypass_cache", caching.bypass_cache, stage)

    def _scope(
        self,
        primitive: str,
        change: Callable[..., State],
        stage: Stage | str,
        position: int,
        scope: str,
    ) -> None:
        with Refusing(primitive, stage):
            arguments = as_int(position, "the buffer's index"), as_text(scope, "the scope")
        self._restructure(primitive, change, stage, *arguments)

    def _restructure(
        self, primitive: str, change: Callable[..., State], stage: Stage | str, *args: Any
    ) -> None:
        stage = self._named(stage)
        with Refusing(primitive, stage):
            state = change(self._state, self._stage(stage), *args)
            check_change(self._state, state)
        self._commit(
            state, [*self._state.stages.keys() - state.stages.keys()], primitive, stage, *args
        )
