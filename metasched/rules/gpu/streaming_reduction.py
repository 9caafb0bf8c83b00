"""Threads for a reduction that reads its largest operand once: all that matters is to coalesce."""

from metasched.rules.gpu import teamwork
from metasched.rules.gpu.traits import (
    has_data_reuse,
    is_contiguous_along,
    largest_operand,
    length_of,
    near,
    points_of,
    powers_of_two,
    reuse_of,
    vector_width,
)
from metasched.rules.rule import TargetRule
from metasched.rules.view import View
from metasched.schedule.handles import Stage
from metasched.schedule.schedule import Schedule
from metasched.target.gpus import WARP

_MOST_REUSE = 4
_SHORTEST_REDUCTION = 32
_TERMS_PER_THREAD = 8


class StreamingReduction(TargetRule):
    """For column sums and products with a vector, which `CrossThreadReduction` serves badly."""

    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        view = View.of(schedule.copy(), stage, self.target)
        if not view or view.is_attached or length_of(view) < _SHORTEST_REDUCTION:
            return [schedule]
        load = largest_operand(view)
        if load is None or reuse_of(view, load) > _MOST_REUSE or points_of(view) == 1:
            return [schedule]
        if is_contiguous_along(view, view.spatial) and not is_contiguous_along(view, view.reduce):
            _down_columns(view)
        elif is_contiguous_along(view, view.reduce) and has_data_reuse(
            view.body, schedule.workload
        ):
            _along_rows(view)
        else:
            return [schedule]
        return [view.schedule, schedule]


def _along_rows(view: View) -> None:
    teams = powers_of_two(4, view.target.block_limit)
    team = view.choose("row_team", near(teamwork.likely_team(view), teams))
    rows = teamwork.rows_per_block(view, points_of(view), team)
    teamwork.bind_rows(view, [view.loops[axis] for axis in view.spatial], rows)
    teamwork.bind_reduction(view, team)


def _down_columns(view: View) -> None:
    """Neighbouring threads take neighbouring results, and `threadIdx.y` shares their terms."""
    schedule, gpu, limit = view.schedule, view.target.gpu, view.target.block_limit
    columns = schedule.fuse(*(view.loops[axis] for axis in view.spatial))
    width = 1
    if not view.body.is_ragged:
        ample = points_of(view) >= 4 * view.lanes * gpu.multiprocessors
        width = vector_width(view, "column_vector", columns, likely=ample)
    across = points_of(view) / width
    likely = max(min(across / gpu.multiprocessors, WARP), min(across, 8))
    threads = view.choose("columns", near(likely, powers_of_two(4, min(limit, 4 * WARP))))
    to_fill = gpu.multiprocessors * gpu.sm_threads / 2 / across
    likely = max(min(to_fill, length_of(view) / _TERMS_PER_THREAD), 2 * WARP / threads)
    team = view.choose("column_team", near(likely, powers_of_two(1, limit // threads)))
    _, inner, *lanes = schedule.split(columns, [None, threads, *[width] * (width > 1)])
    terms = schedule.fuse(*(view.loops[axis] for axis in view.reduce))
    in_order = view.body.is_ordered
    members = schedule.split(terms, [team, None])[0] if in_order else view.split(terms, team)[1]
    schedule.bind(inner, "threadIdx.x")
    schedule.bind(members, "threadIdx.y")
    for loop in lanes:
        schedule.vectorize(loop)
