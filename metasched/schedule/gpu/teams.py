"""The threads of a block that share one reduction or scan."""

from __future__ import annotations

import math
from dataclasses import dataclass

from metasched.integers import ceil_div
from metasched.lazy import cached_property
from metasched.schedule.analysis.nest import Nest, NestLoop
from metasched.schedule.analysis.scans import carrying_loops
from metasched.schedule.forms.scan import Scan
from metasched.target.gpus import WARP

Block = tuple[int, int, int]


def axis_of(loop: NestLoop) -> int:
    """0, 1 or 2, for a loop that is bound to x, y or z."""
    assert loop.thread
    return "xyz".index(loop.thread[-1])


def team_loops(nest: Nest) -> list[NestLoop]:
    """Those whose threads combine their totals."""
    if isinstance(nest.stage.body.form, Scan):
        loops = carrying_loops(nest)
    else:
        loops = [each for each in nest.loops if each.reduces]
    return [each for each in loops if each.on_threads and each.extent.hi > 1]


@dataclass(frozen=True)
class Teams:
    """A team is the threads that differ only along `axes`. It need not fill whole warps.

    Shuffles combine a team's totals within each warp. That leaves up to `pieces` of them, which
    meet in shared memory.
    """

    block: Block
    axes: tuple[int, ...]

    @classmethod
    def of(cls, nest: Nest, block: Block) -> Teams | None:
        axes = sorted(map(axis_of, team_loops(nest)))
        return cls(block, tuple(axes)) if axes else None

    @property
    def size(self) -> int:
        return math.prod(self.block[axis] for axis in self.axes)

    @property
    def count(self) -> int:
        return math.prod(self.block) // self.size

    @property
    def stride(self) -> int | None:
        """How many threads apart the members lie, if shuffles can reach from one to the next."""
        stride = math.prod(self.block[: self.axes[0]])
        evenly = math.prod(self.block[self.axes[0] : self.axes[-1] + 1]) == self.size
        return stride if evenly and stride < WARP else None

    @cached_property
    def pieces(self) -> int:
        if (stride := self.stride) is None:
            return self.size
        threads = range(math.prod(self.block))
        leaders = [thread for thread in threads if thread // stride % self.size == 0]
        threads_spanned = (self.size - 1) * stride + 1
        return max(ceil_div(leader % WARP + threads_spanned, WARP) for leader in leaders)

    @property
    def distances(self) -> list[int]:
        """In members, for each step of shuffling."""
        reach = min(self.size, ceil_div(WARP, self.stride)) if self.stride else 1
        return [1 << n for n in range((reach - 1).bit_length())]
