"""A top-k or a sort on a CPU: a method for each row, vectors, and threads over rows or in one."""

import math

from metasched.integers import ceil_div, round_up
from metasched.ir.limits import MAX_RANK
from metasched.rules.rule import TargetRule
from metasched.rules.view import View
from metasched.schedule.analysis.ranking_work import RowShape, filtering_cycles, row_cycles
from metasched.schedule.analysis.rankings import MOST_RANKS_IN_REGISTERS
from metasched.schedule.analysis.work import instructions
from metasched.schedule.forms.ranking import (
    RADIX_PART,
    Method,
    Ranking,
    longest_row,
    ranking_lanes,
    sorts_whole_rows,
)
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.schedule import Schedule

_ACROSS = "across"
# Beyond these, the method's time could grow as a square. They bound the sizes of every call.
_MOST_INSERTED, _MOST_COUNTED = 256, 1024
_MOST_UNROLLED_MOVES = 128
_GATHERED_LANE_CYCLES = 1.5
_LIKELY_PARALLEL_CYCLES = 12_000
_CHUNK_CYCLES, _CHUNKS_PER_THREAD = 4096, 8
# Parts share only the work of passing over terms. Each finds about as many good ones as a row.
_LEAST_SHARED, _LEAST_TERMS_PER_KEPT = 1 / 3, 64
_PART_MULTIPLE = 64


class RankRows(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        if not (view := View.of(schedule, stage, self.target, Ranking)):
            return [schedule]
        # Stages that a primitive made, the parts among them, come after the workload's.
        if stage.id < len(schedule.workload.definitions) and (size := _Rows(view).part_size()):
            schedule.rank_parts(stage, size)
            view = View(schedule, stage, self.target)
        _Rows(view).arrange()
        return [schedule]


class _Rows:
    def __init__(self, view: View) -> None:
        body = view.body
        assert isinstance(body.form, Ranking)
        self._view, self._form = view, body.form
        self._ranks, (self._terms,) = body.point.index(body.form.rank), view.reduce
        self._axes = [axis for axis in view.spatial if axis != self._ranks]
        self._count = math.prod(view.sizes[axis] for axis in self._axes)
        lanes = ranking_lanes(body, view.target.vector_bytes)
        itemsize = body.terms[1].dtype.itemsize
        self._shape = RowShape(view.sizes[self._terms], view.sizes[self._ranks], itemsize, lanes)

    def part_size(self) -> int | None:
        """If there are too few rows for the threads, and the search decides to cut them."""
        view, row, threads = self._view, self._shape, self._view.target.threads
        if view.is_attached or self._count >= 2 * threads or threads == 1:
            return None
        shared = self._reading_cycles(self._terms) + filtering_cycles(row)
        if shared < _LEAST_SHARED * min(self._cycles().values()) or len(view.spatial) >= MAX_RANK:
            return None
        most = row.length // (row.kept * _LEAST_TERMS_PER_KEPT)
        gain = shared / _LIKELY_PARALLEL_CYCLES
        counts = {n: gain / n for n in (threads, 2 * threads) if n <= most and gain > 1 / 4}
        parts = view.choose("parts", {1: 1, **counts})
        return round_up(ceil_div(row.length, parts), _PART_MULTIPLE) if parts > 1 else None

    def arrange(self) -> None:
        view, schedule, cycles = self._view, self._view.schedule, self._cycles()
        fastest = min(cycles.values())
        weights = {way: (fastest / own) ** 2 for way, own in cycles.items() if own <= 4 * fastest}
        way = view.choose("method", weights)
        method = Method.INSERTION if way == _ACROSS else way
        if method != self._form.method:
            schedule.rank_by(view.stage, method)
        rows, terms = [view.loops[axis] for axis in self._axes], view.loops[self._terms]
        if rows and self._ranks < self._axes[-1]:
            schedule.reorder(*rows, view.loops[self._ranks])
        vector, width = terms, 1
        if way == _ACROSS:
            width = view.lanes
            rows[-1], vector = view.split(rows[-1], width)
            # Unrolled, the reads of neighbouring terms become a transpose, and are no gathers.
            if (schedule.get_extent(terms) or math.inf) * self._shape.kept <= _MOST_UNROLLED_MOVES:
                schedule.unroll(terms)
        schedule.vectorize(vector)
        if method == Method.RADIX and self._shares_each_row():
            schedule.parallel(view.loops[self._ranks])
        else:
            self._in_chunks(rows, cycles[way] * width)

    def _shares_each_row(self) -> bool:
        view, threads = self._view, self._view.target.threads
        if view.in_parallel or threads == 1 or self._count >= 2 * threads:
            return False
        if self._shape.length <= RADIX_PART or not sorts_whole_rows(view.body, self._form):
            return False
        return view.choose("shared_rows", {True: 3 if self._count % threads else 0.5, False: 1})

    def _cycles(self) -> dict[str, float]:
        """For one row, by each way to rank it."""
        view, row = self._view, self._shape
        most_kept = self._form.rank_axis(view.body).extent.hi
        methods = [Method.INSERTION] * (most_kept <= _MOST_INSERTED)
        methods += [Method.COUNTING] * (longest_row(view.body).hi <= _MOST_COUNTED)
        reading = self._reading_cycles(self._terms)
        cycles = {str(x): reading + row_cycles(x, row) for x in (*methods, Method.RADIX)}
        if self._axes and most_kept <= MOST_RANKS_IN_REGISTERS and not view.body.is_ragged:
            axis, together = self._axes[-1], row_cycles(Method.INSERTION, row._replace(across=True))
            in_full_vectors = self._reading_cycles(axis) + together / view.lanes
            cycles[_ACROSS] = in_full_vectors / view.lane_use(axis)
        return cycles

    def _reading_cycles(self, axis: int) -> float:
        """Of computing a row's terms, in vectors along the axis."""
        view, (_, value) = self._view, self._view.body.terms
        gathers = sum(view.is_scattered(x, axis) for x in view.operands if x.reads <= value.reads)
        vector = 1 + instructions([value]) / 2
        return self._shape.length * (vector / self._shape.lanes + gathers * _GATHERED_LANE_CYCLES)

    def _in_chunks(self, rows: list[Loop], step_cycles: float) -> None:
        """Cut the rows into chunks, for threads to share and for producers to be computed in."""
        view, schedule = self._view, self._view.schedule
        sizes = [schedule.typical_extent(loop) for loop in rows]
        share = math.prod(sizes) * step_cycles / _LIKELY_PARALLEL_CYCLES
        can_share = math.prod(sizes) > 1 and view.target.threads > 1 and not view.in_parallel
        threaded = can_share and share > 1 / 4
        if threaded and share < 16:
            threaded = view.choose("parallel", {True: share, False: 1})
        if not rows or not (threaded or schedule.get_producers(view.stage)):
            return
        wanted = _CHUNKS_PER_THREAD * view.target.threads
        deep_enough = (n for n in range(len(rows)) if math.prod(sizes[: n + 1]) >= wanted)
        depth = next(deep_enough, len(rows) - 1)
        cycles = math.prod(sizes[depth + 1 :]) * step_cycles
        likely = min(int(_CHUNK_CYCLES / cycles), math.prod(sizes[: depth + 1]) // wanted)
        outer, _ = view.tile(rows[depth], "chunk", likely)
        if threaded:
            view.share([*rows[:depth], outer])
