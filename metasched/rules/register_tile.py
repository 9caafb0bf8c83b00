"""Choosing the tile of a reduction's totals that lives in vector registers."""

import math
from dataclasses import dataclass

from metasched.integers import ceil_div, round_up
from metasched.ir.nodes import Call, Const, Load, loads_in, postorder
from metasched.ir.operations import Op
from metasched.rules.view import View

_VECTOR_COUNTS = (1, 2, 3, 4, 6, 8)
# Two pipelines, each four cycles deep, need this many independent totals.
_TOTALS_TO_FILL_PIPELINES = 8


@dataclass(frozen=True, slots=True)
class RegisterTile:
    """`sizes` gives the tile's extent on the `vector` axis and on each unrolled one."""

    vector: int
    sizes: dict[int, int]


def sample_register_tile(view: View) -> RegisterTile | None:
    """None leaves the stage to be vectorized along its reduction."""
    free = [axis for axis in view.spatial if view.sizes[axis] > 1 and not is_pinned(view, axis)]
    weights: dict[int | None, float] = {axis: _as_vector(view, axis) ** 2 for axis in free}
    length = math.prod(view.sizes[axis] for axis in view.reduce)
    along = max((view.vector_speed(axis) for axis in view.reduce), default=0)
    shares = sum(view.reuse(load) >= 4 for load in view.operands) > 1
    # A copy that is read only a few times costs more than it saves.
    shares = shares and all(view.reuse(x) >= 16 or x.source.constant for x in view.operands)
    weights[None] = (along * length / (length + 2 * view.lanes) * (0.3 if shares else 0.9)) ** 2
    best = max(weights.values())
    vector = view.choose("vector", {axis: w for axis, w in weights.items() if w >= best / 100})
    if vector is None:
        return None
    streamed = view.vector_operands(vector)
    rows = {
        axis: min(view.sizes[axis], 8)
        * (1 + axis)
        / 10 ** sum(view.uses(x, axis) for x in streamed)
        for axis in free
        if axis != vector
    }
    most_rows = math.prod(sorted(view.sizes[axis] for axis in rows)[-2:])
    vectors = view.choose("vectors", _vector_counts(view, vector, most_rows))
    sizes, totals = {vector: vectors * view.lanes}, vectors
    for what in ("rows", "planes"):
        room = _room(view, vectors) // totals
        if not rows or room < 2:
            break
        axis = view.choose(f"{what}_axis", rows)
        del rows[axis]
        size = view.sizes[axis]
        counts = {
            n: merit(vectors, n * totals // vectors, size, n) for n in range(1, min(room, size) + 1)
        }
        sizes[axis] = view.choose(what, counts)
        totals *= sizes[axis]
    return RegisterTile(vector, {axis: size for axis, size in sizes.items() if size > 1})


def is_pinned(view: View, axis: int) -> bool:
    """Whether the axis chooses a length from data, which keeps its loops outside the reduction."""
    lengths = loads_in(each.extent for each in view.body.reduce)
    return any(view.uses(load, axis) for load in lengths)


def packing_axis(view: View, load: Load, axis: int) -> int | None:
    """The buffer's axis that a copy could lay out in the tile's order, if that can pay."""
    variable = view.variable(axis)
    users = [n for n, subscript in enumerate(load.args) if variable in subscript.variables]
    alone = sum(other.source is load.source for other in view.body.loads) == 1
    if len(users) != 1 or load.args[users[0]] is not variable or load.reads != {load.source}:
        return None
    pays = view.reuse(load) >= 4 or load.source.constant
    reduced = any(view.uses(load, each) for each in view.reduce)
    return users[0] if alone and pays and reduced and not view.body.is_ragged else None


def _as_vector(view: View, axis: int) -> float:
    speeds = [
        max(view.access_speed(load, axis), 0 if packing_axis(view, load, axis) is None else 0.8)
        for load in view.operands
    ]
    length = math.prod(view.sizes[each] for each in view.reduce)
    transposable = view.sizes[view.spatial[-1]] >= view.piece_length(view.output)
    storing = length / (
        length + 1 / max(view.access_speed(view.output, axis), transposable / 8) - 1
    )
    return view.lane_use(axis) * min(speeds, default=1) * storing


def _room(view: View, vectors: int) -> int:
    """Registers for totals, beside those for one row of each operand."""
    spare = view.target.vector_registers - min(vectors, 4) - 1
    return spare // len(view.body.terms)


def _vector_counts(view: View, axis: int, most_rows: int) -> dict[int, float]:
    """A tile is wider than a group only if that shares an operand, or adds totals that it needs."""
    needed, group = ceil_div(view.sizes[axis], view.lanes), _group_size(view, axis)
    # As in a grouped convolution, where each group has operands of its own.
    groups_share_nothing = all(view.uses(load, axis) for load in view.operands)
    counts, group_suffices = {}, False
    for count in _VECTOR_COUNTS:
        width = count * view.lanes
        if group_suffices:
            break
        if count == 1 or count <= min(needed, _room(view, count)):
            rows = max(min(_room(view, count) // count, most_rows), 1)
            straddles = group % width != 0
            counts[count] = merit(count, rows, needed, count) * (0.01 if straddles else 1)
            fills = count * rows >= _TOTALS_TO_FILL_PIPELINES
            group_suffices = groups_share_nothing and width == group and fills
    return counts


def _group_size(view: View, axis: int) -> int:
    """The size of the groups into which indices divide the axis, or 0. A tile should fit in one."""
    nodes = postorder(view.operands, lambda node: view.variable(axis) in node.variables)
    divisions = [n for n in nodes if isinstance(n, Call) and n.op in (Op.FLOORDIV, Op.MOD)]
    return math.gcd(*(n.args[1].value for n in divisions if isinstance(n.args[1], Const)))


def merit(vectors: int, rows: int, extent: int, size: int) -> float:
    """Sharply in favour of many multiply-adds for each load, and of small tails."""
    totals = vectors * rows
    busy = min(totals / _TOTALS_TO_FILL_PIPELINES, 1) * totals / (totals + (vectors + rows) / 2)
    filled = extent / round_up(extent, size)
    return float((busy * filled**0.5) ** 12)
