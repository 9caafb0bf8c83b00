"""Fusing a pipeline of stencils, so that no image but its result is ever stored whole.

    for strips of rows, and blocks of columns:   shared among threads; they overlap at their edges
      for a few rows of the strip:
        each stored stage: the rows that are new in its sliding window
        the result's rows

Cheap stages are inlined, and siblings share a loop. A stage whose overlap would cost more than its
traffic starts a new group.
A lone output with interleaved channels takes these loops too, since they unroll the channels.
"""

import math
from contextlib import suppress

from metasched.errors import ScheduleError
from metasched.integers import ceil_div, round_up
from metasched.rules.pipelines.costs import WAIT_FOR_MEMORY, stage_cost
from metasched.rules.pipelines.grouping import Member, has_stencil, pipeline_of
from metasched.rules.pipelines.inlining import inlining_plan
from metasched.rules.pipelines.rows import vectorize_rows
from metasched.rules.pipelines.siblings import siblings_of
from metasched.rules.pipelines.stencils import (
    Image,
    image_of,
    mixes_layouts,
    period_of,
    shares_rows,
)
from metasched.rules.rule import TargetRule
from metasched.rules.view import View, choose
from metasched.schedule.analysis.work import axis_sizes, buffer_bytes, point_count
from metasched.schedule.body import Body, Role
from metasched.schedule.core import state_of
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.schedule import Schedule
from metasched.target.processors import LINE_BYTES

_FEWEST_COLUMNS = 64
_MOST_ROWS_PER_STEP = 16
_MOST_UNROLLED_NODES = 2048
# A strip should be this many times as high as its overlap with the next.
_ROWS_PER_OVERLAP = 12
# A window may be this many times as high as what a step needs, or if it slides a strip.
_MOST_EXCESS = 4
# What writing a point to a far cache and reading it again costs, as `stage_cost` counts.
_ROUND_TRIP = 24


class PipelineFusion(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        members = _members(schedule, stage)
        state = state_of(schedule)
        own = state.stages[stage.id]
        # A copy that feeds another stage may do better inside that one's loops.
        is_conversion = own.is_output and mixes_layouts(own.body, schedule.workload)
        if not members or not (is_conversion or has_stencil(state, members)):
            return [schedule]
        if not self._is_large(schedule, members):
            return [schedule]
        if choose(schedule, f"{stage.id}.fused", {True: 1, False: 0.05}):
            _inline_cheap_stages(schedule, members, self._wait_for_memory(own.body, schedule))
            _join_siblings(schedule, stage)
            _Group(View(schedule, stage, self.target)).build()
        return [schedule]

    def _wait_for_memory(self, result: Body, schedule: Schedule) -> float:
        """For the stores of a result that fits no cache, as `stage_cost` counts."""
        is_cached = buffer_bytes(result.outputs[0], schedule.workload) <= self.target.l3_bytes
        return 0 if is_cached else WAIT_FOR_MEMORY * point_count(result, schedule.workload)

    def _is_large(self, schedule: Schedule, members: dict[int, Member]) -> bool:
        """Whether rows fill many vectors, and the images together overflow a core's cache."""
        workload, stages = schedule.workload, state_of(schedule).stages
        bodies = [stages[id].body for id in members]
        image = image_of(bodies[0], workload)
        assert image
        columns = axis_sizes(bodies[0], workload)[bodies[0].spatial[image.columns].variable]
        size = sum(buffer_bytes(buffer, workload) for body in bodies for buffer in body.outputs)
        return columns >= _FEWEST_COLUMNS and size > self.target.l2_bytes


def _members(schedule: Schedule, result: Stage) -> dict[int, Member]:
    state = state_of(schedule)
    return pipeline_of(state, state.stages[result.id], schedule.workload)


def _handle(schedule: Schedule, id: int) -> Stage:
    return Stage(id, state_of(schedule).stages[id].name, schedule.workload)


def _inline_cheap_stages(schedule: Schedule, members: dict[int, Member], wait: float) -> None:
    ids = {state_of(schedule).stages[id].body: id for id in reversed(members)}
    for body, ratio in inlining_plan(tuple(ids), schedule.workload, wait).items():
        # Only a close call is worth the search's trials.
        weights = {True: 1.001, False: ratio**8} if 0.85 < ratio < 1.4 else {ratio < 1: 1}
        id = ids[body]
        if id in state_of(schedule).stages and choose(schedule, f"{id}.recomputed", weights):
            schedule.compute_inline(_handle(schedule, id))


def _join_siblings(schedule: Schedule, result: Stage) -> None:
    """Consumers go first, since joining them makes siblings of their producers."""
    rates = {id: member.rate for id, member in _members(schedule, result).items()}
    is_wanted = False
    for id in list(rates)[1:]:
        state = state_of(schedule)
        if id in state.stages and (siblings := siblings_of(state, id, rates, schedule.workload)):
            # One decision serves all, since it seldom loses.
            weights = {True: 1, False: 0.2}
            is_wanted = is_wanted or choose(schedule, f"{result.id}.siblings", weights)
            if not is_wanted:
                return
            for sibling in siblings:
                schedule.compute_with(_handle(schedule, sibling), _handle(schedule, id))


class _Group:
    """A result, and the stages that are computed in its loops."""

    def __init__(self, view: View) -> None:
        self._view, self._schedule = view, view.schedule
        self._members = _members(view.schedule, view.stage)
        self._row_loops: dict[int, Loop] = {}
        """For each stage that is placed, the loop in which it goes from row to row."""
        self._bypasses = self._bypasses_cache()
        self._height = self._rows_at_once(view, self._image(view))
        self._step = self._rows_per_step(self._height)

    def build(self) -> None:
        view, schedule = self._view, self._schedule
        image, height, step = self._image(view), self._height, self._step
        strip_height = self._strip_height(image, step)
        strips, rows = view.split(view.loops[image.rows], strip_height)
        steps, rows = view.split(rows, step)
        blocks, columns = self._column_blocks(image)
        tasks = [*(view.loops[axis] for axis in image.batch), strips, *blocks]
        channels = [view.loops[axis] for axis in image.channels]
        schedule.reorder(*tasks, steps, rows, columns, *channels)
        rows = vectorize_rows(view, image, rows, columns, height, one_stream=self._bypasses)
        self._row_loops[view.stage.id] = rows
        if self._bypasses:
            schedule.bypass_cache(view.stage)
        self._prefetch(image, step)
        if view.wants_threads():
            view.share(tasks)
        for id, member in list(self._members.items())[1:]:
            if self._row_loops.keys() >= member.stencils.keys() and self._joins(id, strip_height):
                self._place(_handle(schedule, id), member, steps, strip_height)

    def _image(self, view: View) -> Image:
        image = image_of(view.body, self._schedule.workload)
        assert image
        return image

    def _rows_at_once(self, view: View, image: Image) -> int:
        """Rows that are computed together share their loads, and what is inlined into them."""
        period = period_of(view.body, image.rows)
        terms = math.prod(view.sizes[axis] for axis in (*view.reduce, *image.channels))
        most = _MOST_UNROLLED_NODES // (terms * view.body.size)
        # Stores that bypass the cache are fastest as one stream.
        gains = period == 1 and shares_rows(view.body, image) and not self._bypasses
        liking = 1.2 if gains else 0.5
        weights = {period: 1.0}
        weights |= {n: 2 * liking / n for n in (2 * period, 4 * period) if n <= min(most, 4)}
        return view.choose("rows_at_once", weights)

    def _rows_per_step(self, height: int) -> int:
        """In each step, every stage moves on by a whole number of its rows."""
        step = height
        for member in self._members.values():
            if (longer := math.lcm(step, member.rate.denominator)) <= _MOST_ROWS_PER_STEP:
                step = longer
        return step

    def _strip_height(self, image: Image, step: int) -> int:
        view = self._view
        height, images = view.sizes[image.rows], math.prod(view.sizes[n] for n in image.batch)
        overlap = max(member.overlap for member in self._members.values())
        weights: dict[int, float] = {}
        for tasks_per_thread, liking in {1: 0.3, 2: 0.6, 4: 0.9, 8: 1, 16: 0.5}.items():
            strips = ceil_div(tasks_per_thread * view.target.threads, images)
            rows = round_up(ceil_div(height, strips), step)
            weights[rows] = liking * min(rows / (_ROWS_PER_OVERLAP * float(overlap) + 1), 1) ** 2
        return view.choose("strip_height", weights)

    def _column_blocks(self, image: Image) -> tuple[list[Loop], Loop]:
        """Narrow blocks keep the windows in the nearest cache, but break memory's long streams."""
        view = self._view
        columns, width = view.loops[image.columns], view.sizes[image.columns]
        widths = {n: round_up(ceil_div(width, n), _FEWEST_COLUMNS) for n in (2, 4, 8)}
        weights = {0: 1.0} | {size: 0.6 / n for n, size in widths.items() if 256 <= size < width}
        has_windows = len(self._members) > 1
        if not (has_windows and (size := view.choose("block_width", weights))):
            return [], columns
        blocks, columns = view.split(columns, size)
        return [blocks], columns

    def _bypasses_cache(self) -> bool:
        """That saves reading each line before it is written, but leaves nothing for the caller."""
        view, target = self._view, self._view.target
        size, image = buffer_bytes(view.output.source, self._schedule.workload), self._image(view)
        if not view.may_bypass_cache():
            return False
        # Rows and planes then have loops of their own, which can share no work.
        is_one_plane = len(image.channels) == len(image.interleaved)
        is_free = is_one_plane and not shares_rows(view.body, image)
        liking = 1.2 if is_free and size > target.l3_bytes else 0.8
        return view.choose("bypass_cache", {False: 1, True: liking})

    def _prefetch(self, image: Image, step: int) -> None:
        """While the result is computed, the rows arrive that the first stages will need next."""
        view, workload = self._view, self._schedule.workload
        cost = stage_cost(view.body, workload) / point_count(view.body, workload)
        lead = max(member.lead for member in self._members.values())
        # The one row more is for the stencil with which the first stage reads its input.
        distance = math.ceil(lead) + step + 1
        row_bytes = self._input_bytes() / view.sizes[image.rows]
        liking = cost / WAIT_FOR_MEMORY
        if distance * row_bytes > view.target.l2_bytes:  # They would push the windows out.
            liking = min(liking, 0.5)
        if view.choose("prefetch_inputs", {True: liking, False: 1}):
            with suppress(ScheduleError):  # It may read no input.
                self._schedule.prefetch_inputs(view.stage, image.rows, distance)

    def _input_bytes(self) -> float:
        """Of all that the group reads, for one image of the batch."""
        view, state = self._view, state_of(self._schedule)
        reads = {buffer for id in self._members for buffer in state.stages[id].body.reads}
        inputs = [buffer for buffer in reads if buffer.role is Role.INPUT]
        size = sum(buffer_bytes(buffer, self._schedule.workload) for buffer in inputs)
        return size / math.prod(view.sizes[axis] for axis in self._image(view).batch)

    def _joins(self, id: int, strip_height: int) -> bool:
        """Weighs what the strips' overlap recomputes against the traffic of a whole image."""
        schedule, workload = self._schedule, self._schedule.workload
        body = state_of(schedule).stages[id].body
        repeated = self._members[id].overlap / strip_height * stage_cost(body, workload)
        ratio = repeated / (_ROUND_TRIP * point_count(body, workload))
        return ratio < 0.2 or choose(schedule, f"{id}.joins", {True: 1, False: ratio**2})

    def _place(self, stage: Stage, member: Member, steps: Loop, strip_height: int) -> None:
        schedule = self._schedule
        (consumer, stencil), *others = member.stencils.items()
        if not others and stencil.taps == 1 and stencil.rate.denominator == 1:
            # No two rows of its consumer share anything, so one row is all that it keeps.
            schedule.compute_at(stage, self._row_loops[consumer])
        else:
            schedule.compute_at(stage, steps)
            with suppress(ScheduleError):  # In a strip of one step, or a low image, nothing moves.
                schedule.slide(stage)
        view = View(schedule, stage, self._view.target)
        image = self._image(view)
        slides = state_of(schedule).stages[stage.id].slides
        needed = member.rate * (member.overlap + (strip_height if slides else self._step)) + 1
        if view.sizes[image.rows] > _MOST_EXCESS * needed:
            # Its reads have no tight hull, so much of the image would be computed again and again.
            return schedule.compute_at(stage, None)
        rows, columns = view.loops[image.rows], view.loops[image.columns]
        outer = [view.loops[axis] for axis in image.batch]
        schedule.reorder(*outer, rows, columns, *(view.loops[axis] for axis in image.channels))
        height = period_of(view.body, image.rows, tests_only=True)
        # Pairs of rows must neither straddle the edge of what is new, nor leave a row over.
        is_even = view.sizes[image.rows] % 2 == 0 and member.rate * self._step % 2 == 0
        if height == 1 and is_even and shares_rows(view.body, image):
            height = view.choose("rows_at_once", {2: 1, 1: 0.5})
        self._row_loops[stage.id] = vectorize_rows(view, image, rows, columns, height)
        # Rows start at cache lines, an odd number apart, so that they compete for no set.
        line = LINE_BYTES // view.body.outputs[0].dtype.itemsize
        schedule.storage_align(stage, 0, image.columns - 1, 2 * line, line)
