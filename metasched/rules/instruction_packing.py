"""Copying operands into the lane order and the type that an instruction takes."""

from metasched.instructions.meaning import Vector
from metasched.ir.algebra import index
from metasched.ir.nodes import ZERO, Const, Load
from metasched.rules.instruction_use import InstructionUse, lies_in_order, positions_of
from metasched.rules.register_tile import RegisterTile
from metasched.rules.view import View
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.state import Layout

# From this many points for each element on, a converted copy saves more than it costs.
_REUSE_TO_CONVERT = 8


def pack_for_instruction(view: View, tile: RegisterTile, use: InstructionUse, block: Loop) -> None:
    # In a sum of squares, both operands make the same read. It is packed once.
    vectors = {load: vector for vector, load in use.loads()}
    for load, vector in vectors.items():
        if tile.is_codes(load):
            continue
        number, axes = view.operands.index(load), use.lane_axes(view, vector, load)
        if lies_in_order(view, load, axes):
            if axes and view.can_copy(load):
                _convert(view, use, vector, load, number, axes[0])
        elif (positions := positions_of(view, load, axes)) is not None:
            places = {"whole": 1.0} if load.source.constant else {"whole": 1.0, "block": 0.8}
            place = view.choose(f"pack{number}", places)
            cache = view.cache(load)
            if place == "block":
                view.schedule.compute_at(cache, block)
            # Weights stay small. Each vector of them is widened once for all the rows of a tile.
            if _converts(view, vector, load, number, likely=False):
                view.schedule.set_dtype(cache, vector.dtype)
            _lay_out(view, tile, use, cache, load, dict(zip(axes, positions, strict=True)))


def _convert(
    view: View, use: InstructionUse, vector: Vector, load: Load, number: int, axis: int
) -> None:
    """The order is right, so the copy is an ordinary stage, which the other rules place."""
    likely = view.reuse(load) >= _REUSE_TO_CONVERT
    converts, extent = _converts(view, vector, load, number, likely=likely), use.extents[axis]
    # Rows that end within a vector are padded, so that its load needs no mask.
    is_whole = index.mod(view.body.axes[axis].extent, Const(extent)) is ZERO
    pads = likely and len(load.args) > 1 and not is_whole
    if converts or pads:
        cache = view.cache(load)
        if converts:
            view.schedule.set_dtype(cache, vector.dtype)
        if pads:
            view.schedule.storage_align(cache, 0, -2, extent, 0)


def _converts(view: View, vector: Vector, load: Load, number: int, *, likely: bool) -> bool:
    low, high = vector.dtype.limits
    is_held = load.dtype.is_integer and low <= load.lo and load.hi <= high
    if not is_held or load.dtype.itemsize == vector.dtype.itemsize:
        return False
    if load.dtype.itemsize > vector.dtype.itemsize:
        return True
    if load.source.constant and not likely:
        return False
    return view.choose(f"widen{number}", {False: 1, True: 4 if likely else 0.5})


def _layout(
    view: View, tile: RegisterTile, use: InstructionUse, load: Load, positions: dict[int, int]
) -> Layout:
    """Whole vectors of the instruction, in panels if the tile's width is among their axes."""
    blocks = {position: use.extents[axis] for axis, position in positions.items()}
    outer = [(position, blocks.get(position, 1)) for position in range(len(load.args))]
    lanes = [(position, 1) for position in positions.values()]
    if (wide := positions.get(tile.vector)) is None:
        return (*outer, *lanes)
    reduced = {view.variable(axis) for axis in view.reduce}
    one_vector, width = outer.pop(wide), tile.sizes[tile.vector]
    outside = [each for each in outer if reduced.isdisjoint(load.args[each[0]].variables)]
    inside = [each for each in outer if each not in outside]
    vectors = [one_vector] if width > blocks[wide] else []
    return (*outside, (wide, width), *inside, *vectors, *lanes)


def _lay_out(
    view: View,
    tile: RegisterTile,
    use: InstructionUse,
    cache: Stage,
    load: Load,
    positions: dict[int, int],
) -> None:
    """The copy runs in the layout's order, with vectors along the source's rows."""
    schedule, layout = view.schedule, _layout(view, tile, use, load, positions)
    copy = View.of(schedule, cache, view.target)
    schedule.set_layout(cache, layout)
    if not copy:
        return
    threaded, last = copy.wants_threads(), len(load.args) - 1
    outermost = dict(reversed(layout))
    order = list(dict.fromkeys(position for position, _ in layout))
    outer, inner = {n: copy.loops[n] for n in order}, {}
    for position in positions.values():
        outer[position], inner[position] = copy.split(outer[position], outermost[position])
    along = positions.get(tile.vector, last)
    lanes = inner.pop(along) if along in inner else outer.pop(along)
    schedule.reorder(*outer.values(), *inner.values(), lanes)
    for loop in inner.values():
        schedule.unroll(loop)
    schedule.vectorize(lanes)
    if threaded and outer:
        copy.share(list(outer.values())[: order.index(along) + 1])
