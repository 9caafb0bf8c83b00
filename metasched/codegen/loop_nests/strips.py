"""Cutting a stage's vectorized loop into the vectors that the target has."""

import math
from dataclasses import replace

from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import ONE, Const, Node
from metasched.schedule.analysis.nest import Nest, NestLoop, ravel_index
from metasched.schedule.analysis.work import MOST_UNROLLED_VECTORS
from metasched.schedule.body import loop_variable
from metasched.schedule.state import LoopKind

_TOTALS_PER_REDUCTION = 4


def in_strips(nest: Nest, vector_bytes: int, *, has_attached: bool) -> Nest:
    """The vector loop becomes up to three: one over strips, one unrolled in each, and the lanes."""
    if not nest.loops or nest.loops[-1].kind is not LoopKind.VECTOR:
        return nest
    whole = nest.loops[-1]
    if whole.extent.hi <= 0:
        return replace(nest, loops=(*nest.loops[:-1], whole._replace(kind=LoopKind.SERIAL)))
    lanes = vector_bytes // nest.stage.body.itemsize
    lanes = min(lanes, 1 << (whole.extent.hi - 1).bit_length())
    vectors = index.ceildiv(whole.extent, Const(lanes))
    if isinstance(vectors, Const) and vectors.value <= MOST_UNROLLED_VECTORS:
        sizes: list[Node] = [ONE, vectors, Const(lanes)]
    else:
        # A single total would wait for the previous addition.
        unrolled = Const(_TOTALS_PER_REDUCTION if whole.reduces else 1)
        sizes = [index.ceildiv(vectors, unrolled), unrolled, Const(lanes)]
    kinds = (LoopKind.SERIAL, LoopKind.UNROLLED, LoopKind.VECTOR)
    parts = [_part(whole, size, kind) for size, kind in zip(sizes, kinds, strict=True)]
    value = {whole.variable: ravel_index([part.value for part in parts], sizes)}
    tail: list[Node] = []
    if index.product(sizes) is not whole.extent:
        tail = [index.room_below(whole.variable, whole.extent)]
    spatial = [*nest.spatial_guards, *(() if whole.reduces else tail)]
    reduce = [*nest.reduce_guards, *(tail if whole.reduces else ())]
    values = substitute_all(list(nest.values.values()), value)
    outer = nest.loops[:-1]
    # The side of a tile that runs innermost stays in registers, so that is the shorter one.
    cut = len(outer) if has_attached or whole.reduces else _start_of_short_rows(outer, sizes[1].hi)
    return replace(
        nest,
        loops=(*outer[:cut], *parts[:2], *outer[cut:], parts[2]),
        values=dict(zip(nest.values, values, strict=True)),
        spatial_limits=tuple(substitute_all(spatial, value)),
        reduce_limits=tuple(substitute_all(reduce, value)),
    )


def _start_of_short_rows(loops: tuple[NestLoop, ...], vectors: int) -> int:
    start = len(loops)
    while start and loops[start - 1].kind is LoopKind.UNROLLED and not loops[start - 1].reduces:
        start -= 1
    short = math.prod(each.extent.hi for each in loops[start:]) < vectors
    return start if short and any(each.reduces for each in loops) else len(loops)


def _part(whole: NestLoop, extent: Node, kind: LoopKind) -> NestLoop:
    variable = loop_variable(f"{whole.variable.name}_{kind.name.lower()}", extent)
    return whole._replace(variable=variable, extent=extent, kind=kind)
