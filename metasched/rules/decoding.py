"""Bringing weights that need decoding, such as those of a few bits, to a register tile.

Codes are repacked into panels of words, so that a vector of them is a plain load and a shift or a
mask. Where many tiles read the same weights, each block first decodes its own into a small buffer.
"""

import math

from metasched.ir.nodes import Load
from metasched.rules.codes import Codes
from metasched.rules.register_tile import RegisterTile, packing_axis
from metasched.rules.view import View
from metasched.rules.widening import TILES_TO_BREAK_EVEN, extra_conversion_cost, is_narrow
from metasched.schedule.analysis.parts import axes_of, decoded_part
from metasched.schedule.analysis.work import instructions
from metasched.schedule.core import state_of
from metasched.schedule.handles import Loop
from metasched.schedule.state import Layout

# One instruction for each vector costs a tile no more than loading a wider copy would.
_LEAST_DECODING_COST = 2


def sample_decoded_operand(view: View, tile: RegisterTile) -> Load | None:
    """The integer or narrow operand, if any, that blocks decode ahead of their tiles.

    In a tile with codes it is those. Their zero points and scales then go with them.
    """
    for load in view.vector_operands(tile.vector) if not tile.use else ():
        is_encoded = load.dtype.is_integer or is_narrow(view, load)
        part = decoded_part(view.body, load.source) if is_encoded else None
        conversion = extra_conversion_cost(load.dtype, view.target)
        if part is None or instructions((part,)) + conversion < _LEAST_DECODING_COST:
            continue
        has_panels = packing_axis(view, load, tile.vector) is not None
        is_packed = tile.is_codes(load) if tile.codes else has_panels
        tiles = tile.count_sharing(view, part)
        if is_packed and tiles > 1 and _repeats_nothing(view, load):
            weights = {False: 1, True: tiles / TILES_TO_BREAK_EVEN}
            return load if view.choose("decodes_ahead", weights) else None
    return None


def _repeats_nothing(view: View, load: Load) -> bool:
    """The windows of a convolution overlap, and a decoded copy would hold each of them."""
    points = math.prod(size for axis, size in enumerate(view.sizes) if view.uses(load, axis))
    return points <= 8 * load.dtype.itemsize * view.element_count(load.source)


def pack_codes(view: View, tile: RegisterTile, codes: Codes) -> None:
    """A panel is one vector wide. A tile reads several side by side, which suits memory best."""
    schedule, position = view.schedule, view.position_of(codes.source)
    words = schedule.pack_bits(view.stage, position, codes.along, codes.word_bits, codes.step)
    axes = [view.body.axes.index(axis) for axis in axes_of(view.body, codes.value)]
    wide, along = axes.index(tile.vector), axes.index(codes.along)
    width = tile.use.extents[tile.vector] if tile.use else view.lanes
    layout = _in_panels(view, axes, tile.vector, width)
    if codes.step > 1:
        layout = (*((n, codes.step if n == along else block) for n, block in layout), (along, 1))
    copy = View.of(schedule, words, view.target)
    schedule.set_layout(words, layout)
    if copy:
        threaded = copy.wants_threads()
        outer = _run_in_order(copy, layout, wide, along, codes.step)
        if threaded:
            copy.share(outer)


def decode_ahead(view: View, tile: RegisterTile, position: int, block: Loop) -> None:
    """The operand is the buffer that the stage reads at that `position`."""
    schedule = view.schedule
    body = state_of(schedule).stages[view.stage.id].body
    part = decoded_part(body, body.reads[position])
    assert part
    axes = [body.axes.index(axis) for axis in axes_of(body, part)]
    decoded = schedule.precompute(view.stage, position)
    schedule.compute_at(decoded, block)
    copy = View.of(schedule, decoded, view.target)
    layout = _in_panels(view, axes, tile.vector, tile.sizes[tile.vector])
    schedule.set_layout(decoded, layout)
    if copy:
        along, run = (tile.codes.along, tile.codes.run) if tile.codes else (axes[-1], 1)
        _run_in_order(copy, layout, axes.index(tile.vector), axes.index(along), run)


def _in_panels(view: View, axes: list[int], vector: int, width: int) -> Layout:
    """For a buffer that has these of the stage's axes. The reduction runs inside each panel."""
    wide = axes.index(vector)
    outside = [axes.index(x) for x in axes if x not in view.reduce and x != vector]
    inside = [axes.index(x) for x in view.reduce if x in axes]
    outer, inner = [(n, 1) for n in outside], [(n, 1) for n in inside]
    return (*outer, (wide, width), *inner, (wide, 1))


def _run_in_order(copy: View, layout: Layout, wide: int, along: int, unrolled: int) -> list[Loop]:
    """Order the copy's loops as its layout, with lanes across a panel. Gives those over panels."""
    schedule, loops = copy.schedule, {axis: copy.loops[axis] for axis, _ in layout}
    width = next(block for axis, block in layout if axis == wide)
    loops[wide], lanes = copy.split(loops[wide], width)
    steps: list[Loop] = []
    if unrolled > 1:
        loops[along], *steps = copy.split(loops[along], unrolled)
    schedule.reorder(*loops.values(), *steps, lanes)
    for loop in steps:
        schedule.unroll(loop)
    schedule.vectorize(lanes)
    return list(loops.values())[: list(loops).index(wide) + 1]
