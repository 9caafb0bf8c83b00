"""Finding the reductions that are scatters, and giving a scatter threads and vectors on a CPU."""

import math

from metasched.integers import round_up
from metasched.ir.limits import MAX_RANK
from metasched.rules.rule import TargetRule
from metasched.rules.view import View, choose, is_unscheduled
from metasched.schedule.analysis.work import (
    MOST_UNROLLED_VECTORS,
    axis_sizes,
    point_count,
    step_cost,
    step_count,
)
from metasched.schedule.body import is_size
from metasched.schedule.core import state_of
from metasched.schedule.forms.scatter import ScatterForm, moves_in_step, scatter_of, starts_in_place
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.primitives.scattering import as_scatter
from metasched.schedule.schedule import Schedule
from metasched.target.processors import LINE_BYTES

# With so few points along the scattered axes, vectors that test every term are about as fast.
_FEW_BINS, _MANY_BINS = 4, 64
# In instructions. Starting threads costs about as much as ten thousand.
_NEVER_PARALLEL, _LIKELY_PARALLEL = 1 << 13, 1 << 15
_INSTRUCTIONS_PER_UPDATE = 4
_UPDATES_PER_CHEAP_POINT = 64
_STEPS_PER_CHUNK = 2048
# A vector with idle lanes would reach into the next row, and wait for the updates of that one too.
_UNROLLED_ROWS = (3, 5, 6, 7)
# Processors fetch cache lines in pairs, so threads must not share those either.
_PRIVATE_BYTES = 2 * LINE_BYTES


class FindScatters:
    """A reduction with `where=(X[k] == b)` then takes each term once."""

    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        state = state_of(schedule)
        own = state.stages[stage.id]
        body = as_scatter(own.body) if is_unscheduled(own) else None
        if body and stage.id not in state.attached and (form := scatter_of(body)):
            sizes = axis_sizes(body, schedule.workload)
            bins = math.prod(sizes[axis] for axis in form.axes)
            weights = {True: 1.0} if bins > _MANY_BINS else {True: bins / _FEW_BINS, False: 1.1}
            if choose(schedule, f"{stage.id}.scatters", weights):
                schedule.scatter(stage)
        return [schedule]


class ScatterTiling(TargetRule):
    """Threads take private copies of the target, partitions of it, or its outer axes."""

    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        if view := View.of(schedule, stage, self.target, ScatterForm):
            scatter = _Scatter(view)
            threads = view.choose("threads", scatter.ways_to_use_threads())
            interleaved = view.choose("interleaved", scatter.ways_to_interleave())
            if threads == "copies" or interleaved > 1:
                scatter = scatter.private_copies(threads == "copies", interleaved)
            scatter.arrange(threads)
        return [schedule]


class _Scatter:
    """`batch` are the axes before the first scattered one, and `row` the later ones that are not.

    The loops will run in this order: `copies`, `outer`, `updates`, the unrolled `turns`, the
    `starts` that threads share, and those of the `inner` axes.
    """

    def __init__(self, view: View) -> None:
        form = scatter_of(view.body)
        assert form
        self.view, self.form = view, form
        self.scattered = [axis for axis in view.spatial if view.variable(axis) in form.axes]
        self.batch = list(view.spatial[: min(self.scattered, default=len(view.spatial))])
        self.row = [x for x in view.spatial if x not in self.scattered and x not in self.batch]
        self.steps = step_count(view.body, view.schedule.workload)
        self.points = point_count(view.body, view.schedule.workload)
        self.copies: list[Loop] = []
        self.outer = [view.loops[axis] for axis in self.batch]
        self.updates = [view.loops[axis] for axis in view.reduce]
        self.turns: list[Loop] = []
        self.starts: list[Loop] = []
        self.inner = {axis: view.loops[axis] for axis in view.spatial[len(self.batch) :]}

    def size(self, axes: list[int]) -> int:
        return math.prod(self.view.sizes[axis] for axis in axes)

    @property
    def has_vectors(self) -> bool:
        """Whether each update takes a run of neighbouring totals."""
        last = len(self.view.spatial) - 1
        return last in self.row and not any(self.view.uses(x, last) for x in self.form.indices)

    @property
    def may_copy(self) -> bool:
        view = self.view
        fixed = all(is_size(axis.extent) for axis in view.body.reduce)
        # An update in place must not take longer in a call whose target is larger.
        may_grow = any(view.body.spatial[axis].extent.variables for axis in self.scattered)
        if may_grow and starts_in_place(view.body):
            return False
        return fixed and not self.form.replaces and len(view.spatial) < MAX_RANK

    def ways_to_use_threads(self) -> dict[str, float]:
        view, threads = self.view, self.view.target.threads
        lanes = min(view.lanes, view.sizes[self.row[-1]]) if self.has_vectors else 1
        updating = self.steps * (step_cost(view.body) + _INSTRUCTIONS_PER_UPDATE) / lanes
        starting = 2 * self.points / view.lanes
        in_place = starts_in_place(view.body)
        work = updating if in_place else updating + starting
        if view.in_parallel or threads == 1 or work < _NEVER_PARALLEL:
            return {"none": 1}
        ways = {"none": max(_LIKELY_PARALLEL / work, 0.02)}
        if (batch := self.size(self.batch)) >= 2:
            ways["batch"] = 4 * (batch / round_up(batch, threads)) ** 2
        if self.scattered and view.sizes[self.scattered[0]] >= threads:
            # Which updates are a partition's own is a test that no processor can predict.
            ways["partitions"] = 1.5 if self.size(self.row) >= 4 * view.lanes else 0.1
            if starting > updating and not in_place:
                ways["start"] = min(starting / updating / 4, 2)
        # Each copy is started, and read again.
        if self.may_copy and self._longest_run() >= threads and starting < 2 * updating:
            ways["copies"] = 3 if 4 * starting * threads < updating else 0.3
        return ways

    def ways_to_interleave(self) -> dict[int, float]:
        """An update waits for the last one at its total, unless the two go to different copies."""
        view = self.view
        table = self.points // self.size(self.batch) * view.body.itemsize
        counts = {1: 1.0}
        if self.may_copy and not view.body.is_ordered and not self.has_vectors:
            for count, weight in ((2, 1.2), (4, 2), (8, 0.5)):
                pays = count * self.points * 4 <= self.steps and view.sizes[-1] >= 4 * count
                if pays and count * table <= view.target.l1_bytes:
                    counts[count] = weight
        return counts

    def private_copies(self, for_threads: bool, interleaved: int) -> "_Scatter":
        """The stage of the copies. Other rules then schedule the one that combines them."""
        view, schedule = self.view, self.view.schedule
        loops, copies = self.updates, []
        if for_threads:
            # With more copies than threads, one that starts late holds up less. Each costs a pass.
            counts = {view.target.threads: 1.0}
            if self.steps >= _UPDATES_PER_CHEAP_POINT * self.points:
                counts[2 * view.target.threads] = 0.5
            parts = view.choose("copies", counts)
            position = [view.sizes[axis] for axis in view.reduce].index(self._longest_run())
            part, loops[position] = schedule.split(loops[position], [parts, None])
            copies.append(part)
        if interleaved > 1:
            loops[-1], part = view.split(loops[-1], interleaved)
            copies.append(part)
        schedule.reorder(*copies, *loops)
        stage = schedule.rfactor(schedule.fuse(*copies), 0)
        schedule.storage_align(stage, 0, 0, _PRIVATE_BYTES // view.body.itemsize, 0)
        scatter = _Scatter(View(schedule, stage, view.target))
        first = scatter.outer.pop(0)
        if interleaved > 1:
            first, turn = scatter.view.split(first, interleaved)
            scatter.turns = [turn]
        scatter.copies = [first]
        return scatter

    def arrange(self, threads: str) -> None:
        view, schedule = self.view, self.view.schedule
        shared = self._split_for_threads(threads)
        self._split_updates()
        lanes = self._split_lanes()
        loops = [*self.copies, *self.outer, *self.updates, *self.turns, *self.starts]
        schedule.reorder(*loops, *self.inner.values(), *lanes[1:])
        if shared:
            view.share(shared)
        for loop in self.turns:
            schedule.unroll(loop)
        for loop in lanes[-1:]:
            schedule.vectorize(loop)

    def _split_for_threads(self, threads: str) -> list[Loop]:
        """Gives the loops that the threads share."""
        view, count = self.view, self.view.target.threads
        if threads in ("partitions", "start"):
            axis = self.scattered[0]
            part, self.inner[axis] = view.schedule.split(self.inner[axis], [count, None])
            # Inside the updates, the part is solved.
            (self.starts if threads == "start" else self.outer).insert(0, part)
            return [part]
        return {"copies": self.copies, "batch": self.outer}.get(threads, [])

    def _split_updates(self) -> None:
        """Into chunks in which producers can be computed, and unrolled runs of single updates."""
        view, schedule = self.view, self.view.schedule
        is_single = not (self.row or self.turns or self._updates_neighbours())
        if is_single and schedule.typical_extent(self.updates[-1]) >= 64:
            count = view.choose("unrolled_updates", {1: 0.5, 4: 1})
            if count > 1:
                self.updates[-1], turn = view.split(self.updates[-1], count)
                self.turns = [turn]
        inside = [*self.updates[1:], *self.turns, *(self.inner[axis] for axis in self.row)]
        likely = max(_STEPS_PER_CHUNK // math.prod(map(schedule.typical_extent, inside)), 1)
        if schedule.get_producers(view.stage) and schedule.typical_extent(self.updates[0]) > likely:
            self.updates[:1] = view.tile(self.updates[0], "chunk", likely)

    def _split_lanes(self) -> list[Loop]:
        """Ends in the loop to vectorize, if any. A second loop is new, and goes innermost."""
        view, last = self.view, len(self.view.spatial) - 1
        if self._updates_neighbours():
            share = self.steps * view.lanes / self.points
            if view.choose("lanes_on_updates", {True: share, False: 1}):
                return [self.updates[-1]]
        if last not in self.inner:
            return []
        if last in self.row and not self.has_vectors:  # Lanes would be stored one by one.
            return [self.inner[last]] if view.choose("lanes", {False: 1, True: 0.3}) else []
        width = MOST_UNROLLED_VECTORS * view.lanes
        extent = view.schedule.get_extent(self.inner[last])
        if last in self.row and extent in _UNROLLED_ROWS:
            view.schedule.unroll(self.inner[last])
            return []
        if last in self.row and extent and extent > width and extent % width == 0:
            self.inner[last], lanes = view.split(self.inner[last], width)
            return [self.inner[last], lanes]
        return [self.inner[last]]

    def _updates_neighbours(self) -> bool:
        """Whether the last index moves along with the last axis of the updates."""
        view, axis = self.view, self.view.reduce[-1]
        at = self.form.destination.get(view.variable(view.spatial[-1])) if view.spatial else None
        return at is not None and moves_in_step(at, view.variable(axis)) and not self.turns

    def _longest_run(self) -> int:
        """The length of the first axis of the updates that threads could share."""
        view = self.view
        sizes = [view.sizes[axis] for axis in view.reduce[: 1 if view.body.is_ordered else None]]
        return next((size for size in sizes if size >= 4 * view.target.threads), max(sizes))
