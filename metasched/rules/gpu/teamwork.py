"""Binding a reduction's loops to the threads of a block, for the rules that do so."""

from metasched.rules.gpu.traits import (
    is_contiguous_along,
    length_of,
    near,
    points_of,
    powers_of_two,
    vector_width,
)
from metasched.rules.view import View
from metasched.schedule.handles import Loop
from metasched.target.gpus import MAX_BLOCK, WARP

_TERMS_PER_THREAD = 16
_USUAL_BLOCK = 128


def likely_team(view: View) -> float:
    """Each thread should have several terms, unless that leaves most of the GPU idle."""
    length, gpu = length_of(view), view.target.gpu
    to_fill = gpu.multiprocessors * gpu.sm_threads / 2 / points_of(view)
    threads = min(max(length / _TERMS_PER_THREAD, to_fill), length / view.lanes)
    return max(threads, min(length, WARP))


def rows_per_block(view: View, rows: int, team: int) -> int:
    """Several short rows share a block, since a multiprocessor holds only so many blocks."""
    most = min(view.target.block_limit // team, 4 * _USUAL_BLOCK // team, rows, MAX_BLOCK[1])
    likely = min(_USUAL_BLOCK / team, points_of(view) / view.target.gpu.multiprocessors)
    return view.choose("rows", near(max(likely, WARP / team), powers_of_two(1, max(most, 1))))


def bind_rows(view: View, loops: list[Loop], rows: int) -> None:
    if rows > 1 and loops:
        _, inner = view.split(view.schedule.fuse(*loops), rows)
        view.schedule.bind(inner, "threadIdx.y")


def bind_reduction(view: View, team: int) -> None:
    """The reduction's loops are moved innermost, fused, and dealt out along `threadIdx.x`."""
    schedule = view.schedule
    loops = schedule.get_loops(view.stage)
    reducing = [loop for loop in loops if loop.reduces]
    if loops[-len(reducing) :] != reducing:
        schedule.reorder(*(loop for loop in loops if not loop.reduces), *reducing)
    fused = schedule.fuse(*reducing)
    if view.body.is_ordered:
        return _share_in_order(view, fused, team)
    width = 1
    if is_contiguous_along(view, view.reduce) and length_of(view) >= 2 * team:
        width = vector_width(view, "vector", fused, likely=length_of(view) >= team * view.lanes)
    deal_out(view, fused, team, width)


def _share_in_order(view: View, loop: Loop, team: int) -> None:
    """Each thread takes one run of neighbouring terms. Unrolled ones are read as vectors."""
    threads, run = view.schedule.split(loop, [team, None])
    view.schedule.bind(threads, "threadIdx.x")
    if (width := vector_width(view, "vector", run, likely=True)) > 1:
        view.schedule.unroll(view.split(run, width)[1])


def deal_out(view: View, loop: Loop, team: int, width: int) -> None:
    _, threads, *lanes = view.schedule.split(loop, [None, team, *[width] * (width > 1)])
    view.schedule.bind(threads, "threadIdx.x")
    for each in lanes:
        view.schedule.vectorize(each)
