"""Copying a tile's operands into the order in which it reads them."""

import math

from metasched.ir.dtypes import DType
from metasched.ir.nodes import Load
from metasched.rules.register_tile import RegisterTile, packing_axis
from metasched.rules.view import View
from metasched.rules.widening import sample_wide_copy
from metasched.schedule.analysis.work import axis_sizes
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.traces.choices import divisors

_PANEL_COUNTS = {1: 0.3, 2: 0.5, 3: 0.8, 4: 1}


def pack_operands(view: View, tile: RegisterTile, block: Loop) -> None:
    """An operand is left in place, or packed whole, or packed block by block at `block`.

    A narrow one may be widened in its copy, or get a plain copy for that alone.
    """
    for number, load in enumerate(view.operands):
        if tile.is_codes(load):
            continue
        wide = None if load is tile.decoded else sample_wide_copy(view, tile, number)
        if wide and load.source.constant:
            _copy(view, load, wide, block)
        elif not _packed(view, tile, number, wide, block) and wide:
            _copy(view, load, wide, None)


def _packed(view: View, tile: RegisterTile, number: int, wide: DType | None, block: Loop) -> bool:
    """Pack that operand if the sample says so, and tell whether it did."""
    load = view.operands[number]
    axis = next((axis for axis in tile.sizes if view.uses(load, axis)), None)
    position = None if axis is None else packing_axis(view, load, axis)
    if axis is None or position is None:
        return False
    if load is tile.decoded and not load.source.constant and view.is_contiguous(load, axis):
        return False  # Decoding it into panels is all the packing that it needs.
    place = view.choose(f"pack{number}", _places(view, load, axis, tile))
    if place == "none":
        return False
    width = _sample_panel_width(view, load, axis, tile, number)
    cache = _copy(view, load, wide, block if place == "block" else None)
    _lay_out(view, cache, load, position, width)
    return True


def _copy(view: View, load: Load, dtype: DType | None, block: Loop | None) -> Stage:
    cache = view.cache(load)
    if dtype:
        view.schedule.set_dtype(cache, dtype)
    if block:
        view.schedule.compute_at(cache, block)
    return cache


def _sample_panel_width(view: View, load: Load, axis: int, tile: RegisterTile, number: int) -> int:
    """Schedules for other sizes share the weights, and any tile can read panels of one vector."""
    if load.source.constant and axis == tile.vector and not view.body.is_static:
        vectors = tile.sizes[axis] // view.lanes
        widths = {n: 1.0 if n == 1 else 0.3 for n in divisors(max(vectors, 1))}
        return view.lanes * view.choose(f"panel_vectors{number}", widths)
    return tile.sizes[axis] // view.choose(f"panels{number}", _panel_counts(view, load, axis, tile))


def _panel_counts(view: View, load: Load, axis: int, tile: RegisterTile) -> dict[int, float]:
    """How many panels a tile reads side by side. Memory is faster in a few streams than in one."""
    is_streamed = load.source.constant and axis == tile.vector and view.streamed_operand() is load
    outgrows_cache = view.element_count(load.source) * load.dtype.itemsize > view.target.l2_bytes
    if not (is_streamed and outgrows_cache):
        return {1: 1}
    vectors = tile.sizes[axis] // view.lanes
    return {count: weight for count, weight in _PANEL_COUNTS.items() if vectors % count == 0}


def _places(view: View, load: Load, axis: int, tile: RegisterTile) -> dict[str, float]:
    size = math.prod(view.sizes[each] for each in view.reduce) * view.sizes[axis]
    large = size * load.source.dtype.itemsize > 2 * view.target.l1_bytes
    if axis != tile.vector:
        in_place = 10.0
    elif not view.is_contiguous(load, axis):
        in_place = 0.01
    elif view.sizes[axis] <= tile.sizes[axis] and load.args[-1] is view.variable(axis):
        return {"none": 1}
    else:  # Vectors in the caller's arrays mostly straddle two cache lines.
        in_place = 0.3 if large else 1.2
    if load.source.constant:
        return {"whole": 1, "none": in_place / 20}
    whole = 2 if _is_copied_again(view, load) else 0.5
    return {"none": in_place, "whole": whole, "block": 1}


def _is_copied_again(view: View, load: Load) -> bool:
    """In a streamed reduction, each block of rows would copy the same operands."""
    sizes = axis_sizes(view.body, view.schedule.workload)
    sharing = [sizes[view.variable(axis)] for axis in view.spatial if not view.uses(load, axis)]
    return view.is_inside_reduction and math.prod(sharing) >= 4 * view.reuse(load)


def _lay_out(view: View, cache: Stage, load: Load, position: int, width: int) -> None:
    """Axes that the reduction runs over come inside the panels, and the tile's width innermost."""
    schedule = view.schedule
    reduced = {view.variable(axis) for axis in view.reduce}
    others = [n for n in range(len(load.args)) if n != position]
    outside = [n for n in others if reduced.isdisjoint(load.args[n].variables)]
    inside = [n for n in others if n not in outside]
    layout = [
        *((n, 1) for n in outside),
        (position, width),
        *((n, 1) for n in inside),
        (position, 1),
    ]
    copy = View.of(schedule, cache, view.target)
    schedule.set_layout(cache, layout)
    if copy:
        threaded = copy.wants_threads()
        panels, lanes = copy.split(copy.loops[position], width)
        outer = [*(copy.loops[n] for n in outside), panels]
        inner = [copy.loops[n] for n in inside]
        piece, source = copy.piece_length(load), copy.operands[0]
        transposes = len(load.args) - 1 in inside and copy.is_scattered(source, position)
        if transposes and copy.sizes[-1] >= piece and width >= copy.lanes:
            inner[-1:] = copy.split(inner[-1], piece)
            schedule.unroll(inner[-1])
        schedule.reorder(*outer, *inner, lanes)
        schedule.vectorize(lanes)
        if threaded:
            copy.share(outer)
