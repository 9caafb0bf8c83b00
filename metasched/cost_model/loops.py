"""A stage's loops as the busiest thread of a CPU runs them, at typical sizes."""

import itertools
import math
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from metasched.cost_model.windows import Shares
from metasched.integers import ceil_div
from metasched.ir.nodes import Var
from metasched.schedule.analysis.nest import Nest, NestLoop
from metasched.schedule.analysis.tensorized import tensorized
from metasched.schedule.analysis.typical import typical_extents, typical_loops
from metasched.schedule.analysis.work import MOST_UNROLLED_VECTORS
from metasched.schedule.state import WRITTEN_OUT, LoopKind
from metasched.target.target import Target
from metasched.workload import Workload


class Threading(NamedTuple):
    """Of the parallel loop around or in a stage. The defaults are for a stage that has none."""

    tasks: int = 1
    own_tasks: int = 1
    """Those of the busiest thread."""
    launches: int = 0
    """How often this stage starts the threads. One that is computed inside the loop never does."""
    task_depth: int = 0
    """How many loops enclose a task."""

    @property
    def share(self) -> float:
        return self.own_tasks / self.tasks


class Loops:
    """`own` are the stage's loops that run more than once. Three ends of that list have names:

    - `unrolled` is the straight-line code in the innermost loop that remains, lanes included.
    - `tile` adds the reduction's loops around that, throughout which totals stay in registers.
    - `block` adds the spatial loops around the tile, up to a parallel or a reduction's loop.

    `extents` covers the loops around the stage too, outermost first. The vectorized loop, whose
    variable is the `lane`, has `width` iterations, which take `vectors` vectors of `lanes` each.
    The loops of an instruction, which has a `fit`, make one trip together.
    A sliding window shortens a loop, and `rounding` makes up for its extent being a whole number.
    """

    def __init__(self, nest: Nest, workload: Workload, target: Target, shares: Shares) -> None:
        self.nest = nest
        self.sizes = typical_extents(nest, workload)
        self.extents = dict(typical_loops(nest, workload))
        self.rounding = 1.0
        for variable, share in shares:
            running = self.extents[variable] * share
            self.extents[variable] = max(round(running), 1)
            self.rounding *= running / self.extents[variable]
        self.own = [loop for loop in nest.loops if self.extents[loop.variable] != 1]
        self.threading = self._share_among(target.threads)

        self.lane: Var | None = None
        self.lanes = self.width = self.vectors = 1
        self._trips = dict(self.extents)
        if self.own and self.own[-1].kind is LoopKind.VECTOR:
            self.lane = self.own[-1].variable
            self.lanes = target.vector_bytes // nest.stage.body.itemsize
            self.width = self.extents[self.lane]
            self.vectors = self._trips[self.lane] = ceil_div(self.width, self.lanes)
        self.lanes_reduce = self.lane is not None and self.own[-1].reduces
        self.fit = tensorized(nest)
        if self.fit:
            self.lanes = self.width = self.fit.total.vector.lanes
            self.lanes_reduce = self.fit.loops[0].reduces
            self._trips |= dict.fromkeys(self.fit.total.places, 1)

        stays_a_loop = self.vectors > MOST_UNROLLED_VECTORS and not self.lanes_reduce
        self.unrolled = [] if stays_a_loop else self._innermost(lambda x: x.kind in WRITTEN_OUT)
        self.tile = self._innermost(lambda loop: loop.reduces or loop in self.unrolled)
        self.block = self._innermost(lambda loop: loop in self.tile or _is_serial_spatial(loop))

        # A tile's rows are its unrolled spatial loops, and its terms the unrolled reducing ones.
        unrolled = [loop for loop in self.unrolled if loop.kind is LoopKind.UNROLLED]
        self.rows = [loop for loop in unrolled if not loop.reduces]
        self.terms = [loop for loop in unrolled if loop.reduces]

        covered = math.prod([self.sizes[number] for number in nest.stage.leaves])
        needed = math.prod([self.sizes[number] for number in nest.stage.roots])
        self.overshoot = max(covered / max(needed, 1), 1)

    def trips(self, loops: Iterable[NestLoop]) -> int:
        """The iterations of these loops together. A vector counts as one."""
        return math.prod([self._trips[loop.variable] for loop in loops])

    def copies(self, variables: Container[Var]) -> int:
        """How many the unrolled code holds of what depends on these loops."""
        return self.trips([loop for loop in self.unrolled if loop.variable in variables])

    def outside(self, inner: list[NestLoop]) -> list[NestLoop]:
        """The stage's own loops around `unrolled`, `tile` or `block`."""
        return self.own[: len(self.own) - len(inner)]

    def depth_of(self, inner: list[NestLoop]) -> int:
        """How many of all the loops enclose `unrolled`, `tile` or `block`."""
        return list(self.extents).index(inner[0].variable) if inner else len(self.extents)

    def _innermost(self, belongs: Callable[[NestLoop], bool]) -> list[NestLoop]:
        return list(itertools.takewhile(belongs, reversed(self.own)))[::-1]

    def _share_among(self, threads: int) -> Threading:
        """It cuts the parallel loop's extent to the busiest thread's tasks."""
        loops = self.nest.outer + self.nest.loops
        for depth, loop in enumerate(loops):
            if loop.kind is LoopKind.PARALLEL:
                tasks = max(self.extents[loop.variable], 1)
                own_tasks = self.extents[loop.variable] = ceil_div(tasks, threads)
                entries = math.prod([self.extents[outer.variable] for outer in loops[:depth]])
                launches = entries if depth >= len(self.nest.outer) else 0
                return Threading(tasks, own_tasks, launches, task_depth=depth + 1)
        return Threading()


def _is_serial_spatial(loop: NestLoop) -> bool:
    return not loop.reduces and loop.kind is not LoopKind.PARALLEL
