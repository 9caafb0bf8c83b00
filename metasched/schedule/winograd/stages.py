"""`winograd`, which turns a convolution into transforms around a batch of products.

With two sliding axes, whose tiles `t` are numbered row by row:

    filters[r0, r1, c, k]    the weights, and then one stage for each axis:  -> U[p0, p1, c, k]
    tiles[j0, j1, n, t, c]   the image's overlapping tiles, and likewise:    -> V[p0, p1, n, t, c]
    products[p0, p1, n, t, k] = sum(V * U for c), and likewise:              -> Y[i0, i1, n, t, k]

The old stage then reads its totals from the last of these. A transform chooses its row by `where`,
which costs nothing once that axis is unrolled.

Integers are transformed in int16 and multiplied in int32. The stages after the products may wrap,
which does no harm since the totals fit.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from metasched.errors import ScheduleError
from metasched.ir import limits
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import all_of, cast, fold, select, substitute, substitute_all
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Const, Load, Node, Var, loads_in
from metasched.ir.operations import Op
from metasched.schedule.analysis.nest import ravel_index, unravel_index
from metasched.schedule.body import Axis, Body, Buffer, loop_variable
from metasched.schedule.state import StageState, State
from metasched.schedule.winograd.matrices import Matrix, transforms, whole_transforms
from metasched.schedule.winograd.pattern import MOST_TAPS, Convolution, convolution_of
from metasched.workload import Workload


# Candidates then share the new bodies, and with them all that is known of those.
@lru_cache(maxsize=64)
def winograd(state: State, stage: StageState, tile: int, workload: Workload) -> tuple[State, int]:
    """With the number of the stage of products."""
    convolution = convolution_of(stage, workload)
    if convolution is None:
        raise ScheduleError(
            "as the workload states it, it must be a sum of image[i + r] * weights[r] along 1 to 3 "
            f"axes: of floats with 2 to {MOST_TAPS} values of r, or of small integers with 2 or 3 "
            "(their transforms must surely fit int16, and their scaled totals int32)"
        )
    if not (workload.winograd or convolution.is_exact):
        raise ScheduleError(
            "it rounds differently, and the workload does not allow that; "
            "make it with winograd=True"
        )
    if not 2 <= tile <= convolution.largest_tile:
        raise ScheduleError(f"the tile must lie in 2..{convolution.largest_tile}, not {tile}")
    if len(stage.body.axes) >= limits.MAX_RANK:
        raise ScheduleError(f"a stage may have at most {limits.MAX_RANK} axes")
    for id in state.attached.get(stage.id, ()):
        raise ScheduleError(f"stage {state.stages[id].name!r} is computed inside the stage's loops")
    rewrite = _Rewrite(state, stage, convolution, tile)
    products = rewrite.products(rewrite.image(), rewrite.weights())
    final = stage.with_fresh_loops(rewrite.finished(products))
    state = state.changed(*rewrite.stages, final)
    for new in rewrite.stages:
        state = state.placed(new.id, stage.id)
    return state, state.writers[products.outputs[0]]


class _Rewrite:
    """`stages` collects the new ones, producers first."""

    def __init__(
        self, state: State, stage: StageState, convolution: Convolution, tile: int
    ) -> None:
        self.stages: list[StageState] = []
        self._state, self._stage, self._convolution, self._tile = state, stage, convolution, tile
        self._dtype, sliding = convolution.image.dtype, convolution.sliding
        self._factor_dtype, self._excess_bits = self._dtype, 0
        self._transforms = [transforms(tile, each.taps) for each in sliding]
        if convolution.is_exact:
            whole = [whole_transforms(tile, each.taps) for each in sliding]
            self._factor_dtype, self._excess_bits = DType.INT16, sum(bits for _, bits in whole)
            self._transforms = [matrices for matrices, _ in whole]
        self._counts = [index.ceildiv(each.output.extent, Const(tile)) for each in sliding]
        self._tiles = self._axis("tile", index.product(self._counts))

    def image(self) -> Body:
        convolution, sliding = self._convolution, self._convolution.sliding
        sizes = [Const(self._tile + each.taps - 1) for each in sliding]
        offsets = [self._axis(f"j{n}", size) for n, size in enumerate(sizes)]
        corners = unravel_index(self._tiles.variable, self._counts)
        positions: dict[Var, Node] = {}
        inside = []
        for each, corner, offset in zip(sliding, corners, offsets, strict=True):
            position = index.add(index.scale(corner, self._tile), offset.variable)
            positions[each.position.variable] = position
            inside.append(index.nonnegative(index.room_below(position, each.position.extent)))
        axes = (*offsets, *convolution.batch, self._tiles, *convolution.channels)
        tiles = self._copy("tiles", axes, substitute(convolution.image, positions), inside)
        return self._transformed("image", tiles, [each.image for each in self._transforms])

    def weights(self) -> Body:
        convolution, matrices = self._convolution, []
        for each, (_, matrix, _) in zip(convolution.sliding, self._transforms, strict=True):
            matrices.append(tuple(row[::-1] for row in matrix) if each.flipped else matrix)
        used = [x for x in convolution.batch if x.variable in convolution.weights.variables]
        taps = [each.tap for each in convolution.sliding]
        axes = (*taps, *used, *convolution.channels, *convolution.filters)
        filters = self._copy("filters", axes, convolution.weights, [])
        return self._transformed("weights", filters, matrices)

    def products(self, image: Body, weights: Body) -> Body:
        convolution, old = self._convolution, self._stage.body
        assert old.combiner
        points = image.spatial[: len(convolution.sliding)]
        axes = (*points, *convolution.batch, self._tiles, *convolution.filters)
        factors = [cast(_element(each), self._dtype) for each in (image, weights)]
        term = fold(Op.MUL, factors, self._dtype)
        if not convolution.channels:
            return self._add("products", axes, term)
        return self._add(
            "products",
            axes,
            old.combiner.left[0],
            reduce=convolution.channels,
            terms=(term,),
            combiner=old.combiner,
            most_terms=math.prod(max(axis.extent.hi, 0) for axis in convolution.channels),
        )

    def finished(self, products: Body) -> Body:
        """The old body, which applies what it did to its totals to the last transform's results."""
        old, sliding, tile = self._stage.body, self._convolution.sliding, Const(self._tile)
        assert old.combiner
        totals = self._transformed("totals", products, [each.inverse for each in self._transforms])
        outputs = [each.output.variable for each in sliding]
        at = {
            offset.variable: index.mod(output, tile)
            for offset, output in zip(totals.spatial, outputs, strict=False)
        }
        corners = [index.floordiv(output, tile) for output in outputs]
        at[self._tiles.variable] = ravel_index(corners, self._counts)
        total = substitute(_element(totals), at)
        if self._excess_bits:
            total = fold(Op.SHR, (total, Const(self._excess_bits, self._dtype)), self._dtype)
        results = substitute_all(old.results, {old.combiner.left[0]: total})
        return Body(old.outputs, old.spatial, tuple(results), totals.outputs + old.reads)

    def _copy(self, name: str, axes: Sequence[Axis], value: Node, inside: list[Node]) -> Body:
        """Where the old stage had no terms, its reads were never checked, so none is made."""
        absent = [axis for axis in self._stage.body.axes if axis not in axes]
        has_terms = [index.nonnegative(index.shift(axis.extent, -1)) for axis in absent]
        value, zero = cast(value, self._factor_dtype), Const(0, self._factor_dtype)
        return self._add(name, axes, select(all_of(has_terms + inside), value, zero))

    def _transformed(self, name: str, source: Body, matrices: Sequence[Matrix]) -> Body:
        """One stage for each matrix, which multiplies along the source's axis of that number."""
        letter = "i" if name == "totals" else "p"
        for number, matrix in enumerate(matrices):
            old, axes = source.spatial[number], list(source.spatial)
            new = axes[number] = self._axis(f"{letter}{number}", Const(len(matrix)))
            column = [{old.variable: Const(n)} for n in range(old.extent.hi)]
            values = [substitute(_element(source), at) for at in column]
            rows = [_weighted_sum(zip(row, values, strict=True)) for row in matrix]
            source = self._add(f"{name}{number}", axes, _chosen_by(new.variable, rows))
        return source

    def _axis(self, name: str, extent: Node) -> Axis:
        return Axis(name, loop_variable(f"w{self._stage.id}_{name}", extent), extent)

    def _add(self, what: str, axes: Sequence[Axis], result: Node, **reduction: object) -> Body:
        id = self._state.next_id + len(self.stages)
        name = self._state.unused_name(f"{self._stage.name}_{what}")
        body = replace(Body((), tuple(axes), (result,), ()), **reduction)  # type: ignore[arg-type]
        # Stored traces number the reads, so those of the old stage keep their order.
        sources = dict.fromkeys(load.source for load in loads_in(body.roots))
        order = (*self._stage.body.reads, *(x.body.outputs[0] for x in self.stages))
        reads = tuple(buffer for buffer in order if buffer in sources)
        extents = tuple(axis.extent for axis in axes)
        is_fixed = replace(body, read_order=reads).is_static
        is_fixed &= all(isinstance(extent, Const) for extent in extents)
        constant = is_fixed and all(buffer.constant for buffer in reads)
        output = Buffer(name, result.dtype, extents, result.dtype.limits, -id, constant=constant)
        body = replace(body, outputs=(output,), read_order=reads)
        site = self._stage.site if self._stage.on_demand else None
        self.stages.append(StageState.of(id, name, body)._replace(site=site))
        return body


def _element(body: Body) -> Node:
    return Load(body.outputs[0], body.point)


def _weighted_sum(parts: Iterable[tuple[Fraction, Node]]) -> Node:
    """A part of weight 1 goes first, so that each of the others takes one multiply-add."""
    total = None
    for weight, value in sorted(parts, key=lambda part: part[0] != 1):
        if weight == 0:
            continue
        dtype = value.dtype
        factor = Const(dtype.convert(float(weight)), dtype)
        if total is None:
            total = value if weight == 1 else fold(Op.MUL, (value, factor), dtype)
        elif abs(weight) == 1:
            total = fold(Op.ADD if weight > 0 else Op.SUB, (total, value), dtype)
        else:
            total = fold(Op.ADD, (total, fold(Op.MUL, (value, factor), dtype)), dtype)
    assert total is not None
    return total


def _chosen_by(variable: Var, rows: Sequence[Node]) -> Node:
    value = rows[-1]
    for number in reversed(range(len(rows) - 1)):
        value = select(fold(Op.LE, (variable, Const(number)), DType.BOOL), rows[number], value)
    return value
