"""Choosing the tile of a reduction's totals that lives in vector registers."""

import math
from dataclasses import dataclass

from metasched.integers import ceil_div, round_up
from metasched.ir.nodes import Load, Node, loads_in
from metasched.rules.codes import Codes, plain_codes
from metasched.rules.groups import group_size, widths_within_groups
from metasched.rules.instruction_use import InstructionUse
from metasched.rules.view import View

_VECTOR_COUNTS = (1, 2, 3, 4, 6, 8)
# Two pipelines, each four cycles deep, need this many independent totals.
_TOTALS_TO_FILL_PIPELINES = 8
# How many points must share each element of an operand, for a packed copy to pay, or surely pay.
_LEAST_REUSE, _AMPLE_REUSE = 4, 16
# After so many terms of a nested reduction, it costs little to fetch the outer totals from memory.
_LONG_GROUP = 128
# Each vector of codes takes a register for its words, and is a stream of its own in memory.
_MOST_VECTORS_OF_CODES = 4
# Where both operands are whole vectors, LLVM loads them in pairs and early. Wider tiles then spill.
_MOST_SMALL_MATRICES = 4
# Against 1 for contiguous vectors: those of a packed copy, and stores that are transposed.
_PACKED_SPEED, _TRANSPOSED_SPEED = 0.8, 1 / 8
# Half that of gathers, which lowering often turns into a transposition.
_SCALAR_SPEED = 0.015
_FAIR_SPEED = 0.7


@dataclass(frozen=True, slots=True)
class RegisterTile:
    """`sizes` gives the tile's extent on the `vector` axis and on each unrolled one.

    With a `use`, each vector of totals is an instruction's. Its `codes` will be repacked for it,
    and each block of tiles will first compute the `decoded` operand's part of the terms.
    """

    vector: int
    sizes: dict[int, int]
    use: InstructionUse | None = None
    codes: Codes | None = None
    decoded: Load | None = None

    @property
    def rows(self) -> int:
        return math.prod(size for axis, size in self.sizes.items() if axis != self.vector)

    def is_codes(self, load: Load) -> bool:
        return self.codes is not None and load.source is self.codes.source

    def count_sharing(self, view: View, value: Node) -> float:
        """How many tiles read each element of an operand, or of a part of the term."""
        shared = [size for axis, size in self.sizes.items() if not view.uses(value, axis)]
        return view.reuse(value) / math.prod(shared)

    def term_extent(self, axis: int) -> int:
        """How many terms along one of the reduction's axes a vector takes at once."""
        return self.use.extents.get(axis, 1) if self.use else 1


def sample_register_tile(view: View) -> RegisterTile | None:
    """None leaves the stage to be vectorized along its reduction."""
    vector = view.choose("vector", _vector_axis_weights(view, free_axes(view)))
    return None if vector is None else sample_tile_along(view, vector)


def sample_tile_along(view: View, vector: int, use: InstructionUse | None = None) -> RegisterTile:
    units = {axis: use.extents[axis] for axis in use.spatial_axes} if use else {vector: view.lanes}
    free = [axis for axis in free_axes(view) if axis != vector]
    row_axes = {axis: _row_axis_weight(view, axis, vector) for axis in free}
    most_rows = math.prod(sorted(view.sizes[axis] for axis in row_axes)[-2:])
    codes = use.codes(view) if use else plain_codes(view, vector)
    held = _held_registers(view, use) if use and most_rows >= _LEAST_REUSE else 0
    spare = held + int(use.instruction.cost > 1) if use else 0
    if not (use or codes) and (widths := _uneven_widths(view, vector, most_rows)):
        width = view.choose("width", widths)
    else:
        counts = _vector_counts(view, vector, units[vector], most_rows, spare)
        most = 1 if held else _MOST_VECTORS_OF_CODES if codes else max(_VECTOR_COUNTS)
        fitting = {n: weight for n, weight in counts.items() if n <= most}
        width = view.choose("vectors", fitting) * units[vector]
    sizes, vectors = {vector: width}, ceil_div(width, units[vector])
    rows = 1  # Over all the unrolled axes so far. Each row holds `vectors` totals.
    for decision in ("rows", "planes"):
        room = _registers_for_totals(view, vectors, spare) // (vectors * rows)
        if not row_axes or room < 2:
            break
        axis = view.choose(f"{decision}_axis", row_axes)
        del row_axes[axis]
        extent = ceil_div(view.sizes[axis], units.get(axis, 1))
        options = range(1, min(room, extent) + 1)
        weights = {size: merit(vectors, rows * size, extent, size) for size in options}
        count = view.choose(decision, weights)
        sizes[axis] = count * units.get(axis, 1)
        rows *= count
    sizes |= {axis: unit for axis, unit in units.items() if axis not in sizes}
    return RegisterTile(vector, {axis: n for axis, n in sizes.items() if n > 1}, use, codes)


def free_axes(view: View) -> list[int]:
    """The spatial ones that a tile could span."""
    return [axis for axis in view.spatial if view.sizes[axis] > 1 and not is_pinned(view, axis)]


def is_pinned(view: View, axis: int) -> bool:
    """Whether the axis chooses a length from data, which keeps its loops outside the reduction."""
    if not view.body.is_ragged:
        return False
    lengths = loads_in(each.extent for each in view.body.reduce)
    return any(view.uses(load, axis) for load in lengths)


def packing_axis(view: View, load: Load, axis: int) -> int | None:
    """The buffer's axis that a copy could lay out in the tile's order, if that can pay."""
    # A constant is packed ahead of all calls, which gains nothing for a stage that runs there too.
    is_free = load.source.constant and not view.output.source.constant
    pays = is_free or view.reuse(load) >= _LEAST_REUSE
    is_reduced = any(view.uses(load, each) for each in view.reduce)
    return view.plain_position(load, axis) if pays and is_reduced else None


def plain_speed(view: View) -> float:
    """From 0 to 1, with plain vectors along the axis that suits them best."""
    return max([_speed_along_reduction(view), *(_speed_along(view, x) for x in free_axes(view))])


def _vector_axis_weights(view: View, free: list[int]) -> dict[int | None, float]:
    """None stands for the reduction. Squares favour the fastest, and hopeless axes are dropped."""
    weights: dict[int | None, float] = {axis: _speed_along(view, axis) ** 2 for axis in free}
    weights[None] = _speed_along_reduction(view) ** 2
    if any(_is_along_weights(view, axis) and weights[axis] > _FAIR_SPEED**2 for axis in free):
        # Vectors along a dim are part empty at small sizes, and the packing must serve those too.
        weights = {x: w for x, w in weights.items() if x is None or not _is_open(view, x)}
    least = max(weights.values()) / 100
    return {axis: weight for axis, weight in weights.items() if weight >= least}


def _is_open(view: View, axis: int) -> bool:
    return bool(view.body.axes[axis].extent.variables)


def _is_along_weights(view: View, axis: int) -> bool:
    return any(load.source.constant and view.uses(load, axis) for load in view.operands)


def _speed_along(view: View, axis: int) -> float:
    """From 0 to 1, with vectors along a spatial axis."""
    loading = min((_load_speed(view, load, axis) for load in view.operands), default=1)
    store_speed = view.access_speed(view.output, axis)
    if view.sizes[view.spatial[-1]] >= view.piece_length(view.output):
        store_speed = max(store_speed, _TRANSPOSED_SPEED)
    # A total is stored once after all its terms, so a long reduction hides a slow store.
    terms = _term_count(view)
    storing = terms / (terms + 1 / store_speed - 1)
    return view.lane_use(axis) * loading * storing


def _load_speed(view: View, load: Load, axis: int) -> float:
    if (codes := plain_codes(view, axis)) and load.source is codes.source:
        return 1
    speed = view.access_speed(load, axis)
    return speed if packing_axis(view, load, axis) is None else max(speed, _PACKED_SPEED)


def _speed_along_reduction(view: View) -> float:
    if view.body.is_ordered:  # It takes one term at a time, each after the one before.
        return _SCALAR_SPEED
    terms = _term_count(view)
    speed = max((view.vector_speed(axis) for axis in view.reduce), default=0)
    # Adding up the lanes at the end costs about as much as two vectors of terms.
    speed = speed * terms / (terms + 2 * view.lanes)
    tile_repacks = any(plain_codes(view, axis) for axis in free_axes(view))
    return speed * (0.3 if tile_repacks or _tile_would_share_loads(view) else 0.9)


def _term_count(view: View) -> int:
    return math.prod(view.sizes[axis] for axis in view.reduce)


def _tile_would_share_loads(view: View) -> bool:
    """As in a matrix product, where a tile uses each loaded vector several times."""
    reused = [load for load in view.operands if view.reuse(load) >= _LEAST_REUSE]
    # A copy that is read only a few times costs more than it saves.
    copies_pay = all(
        view.reuse(load) >= _AMPLE_REUSE or load.source.constant for load in view.operands
    )
    return len(reused) > 1 and copies_pay


def _row_axis_weight(view: View, axis: int, vector: int) -> float:
    """Long, inner axes lead. Each vector operand that the rows could not share costs tenfold."""
    unshared = sum(view.uses(load, axis) for load in view.vector_operands(vector))
    return float(min(view.sizes[axis], 8) * (1 + axis) / 10**unshared)


def _registers_for_totals(view: View, vectors: int, spare: int) -> int:
    """Those that are left beside one row of each operand, for each component of a tuple."""
    for_operands = min(vectors, 4) + 1 + spare
    left = view.target.vector_registers - for_operands
    group_count = math.prod(view.sizes[axis] for axis in view.groups)
    if view.groups and _term_count(view) < _LONG_GROUP * group_count:
        left = min(left, view.target.vector_registers // 2)  # The outer stage has totals too.
    return left // len(view.body.terms)


def _held_registers(view: View, use: InstructionUse) -> int:
    """For an operand of many vectors, which stays in registers while the rows pass, and its mask.

    There is room for one such operand, so the tile is then one instruction wide.
    """
    widest = max(operand.byte_count for operand in use.instruction.meaning.operands)
    vectors = widest // view.target.vector_bytes
    return vectors + 1 if vectors > 2 else 0


def _vector_counts(
    view: View, axis: int, lanes: int, most_rows: int, spare: int
) -> dict[int, float]:
    """A weight for each width of the tile, in vectors, with as many rows as would then fit.

    A tile is wider than a group only if that shares an operand, or adds totals that it needs.
    """
    needed = ceil_div(view.sizes[axis], lanes)
    group = group_size(
        [x for x in view.operands if not view.has_codes(x, axis)], view.variable(axis)
    )
    # As in a grouped convolution, where each group has operands of its own.
    groups_share_nothing = all(view.uses(load, axis) for load in view.operands)
    weights = {}
    for vectors in _VECTOR_COUNTS:
        registers = _registers_for_totals(view, vectors, spare)
        if vectors > 1 and vectors > min(needed, registers):
            continue
        width = vectors * lanes
        rows = max(min(registers // vectors, most_rows), 1)
        straddles_groups = group % width != 0
        penalty = 0.01 if straddles_groups else 1
        weights[vectors] = merit(vectors, rows, needed, vectors) * penalty
        fills_pipelines = vectors * rows >= _TOTALS_TO_FILL_PIPELINES
        if groups_share_nothing and width == group and fills_pipelines:
            break
    return weights


def _uneven_widths(view: View, axis: int, most_rows: int) -> dict[int, float]:
    """As `_vector_counts`, but in elements. Empty unless the axis has uneven groups."""
    weights = {}
    for width in widths_within_groups(view, axis, max(_VECTOR_COUNTS) * view.lanes):
        vectors = ceil_div(width, view.lanes)
        if rows := min(_registers_for_totals(view, vectors, 0) // vectors, most_rows):
            weights[width] = merit(vectors, rows, 1, 1) * (width / (vectors * view.lanes)) ** 12
    return weights


def merit(vectors: int, rows: int, extent: int, size: int) -> float:
    """The weight of a tile of `vectors` by `rows`, which cuts an axis of `extent` into `size`s.

    It is sharply in favour of many multiply-adds for each load, and of small tails.
    """
    totals = vectors * rows
    pipelines_filled = min(totals / _TOTALS_TO_FILL_PIPELINES, 1)
    load_cost = (vectors + rows) / 2
    speed = pipelines_filled * totals / (totals + load_cost)
    useful_share = extent / round_up(extent, size)
    return float((speed * useful_share**0.5) ** 12)
