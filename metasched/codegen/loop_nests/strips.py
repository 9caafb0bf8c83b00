"""Cutting a stage's vectorized loop into the vectors that the target has."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import ONE, Call, Const, Node, Var, postorder
from metasched.ir.operations import TRANSCENDENTAL
from metasched.schedule.analysis.nest import Nest, NestLoop, ravel_index
from metasched.schedule.analysis.work import MOST_UNROLLED_VECTORS, step_cost
from metasched.schedule.body import loop_variable
from metasched.schedule.state import LoopKind

_TOTALS_PER_REDUCTION = 4
# For each number of vectors that take turns, the most instructions that leave them registers.
_MOST_INTERLEAVED_INSTRUCTIONS = {4: 24, 2: 64}
# In a loop of so many wide vectors, the idle lanes of the last one hardly count.
_VECTORS_THAT_HIDE_A_TAIL = 8


@dataclass(frozen=True, eq=False)
class OverhangingNest(Nest):
    """Its last vector has idle lanes, which hide that an index stays within a panel or a group.

    So indices are simplified in the `plain` nest, whose vector loop then takes its `cut` value.
    """

    plain: Nest
    cut: Mapping[Var, Node]


def in_strips(nest: Nest, vector_bytes: int, *, has_attached: bool) -> Nest:
    """The vector loop becomes up to three: one over strips, one unrolled in each, and the lanes."""
    if not nest.loops or nest.loops[-1].kind is not LoopKind.VECTOR:
        return nest
    whole = nest.loops[-1]
    if whole.extent.hi <= 0:
        return replace(nest, loops=(*nest.loops[:-1], whole._replace(kind=LoopKind.SERIAL)))
    lanes = vector_bytes // nest.stage.body.itemsize
    turns = _interleaved_vectors(nest, lanes, vector_bytes)
    lanes = min(lanes * turns, 1 << (whole.extent.hi - 1).bit_length())
    vectors = index.ceildiv(whole.extent, Const(lanes))
    is_short = isinstance(vectors, Const) and vectors.value <= MOST_UNROLLED_VECTORS
    if is_short and (turns == 1 or whole.reduces):
        sizes: list[Node] = [ONE, vectors, Const(lanes)]
    else:
        # A single total would wait for the previous addition.
        unrolled = Const(_TOTALS_PER_REDUCTION // turns if whole.reduces else 1)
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
    stripped = replace(
        nest,
        loops=(*outer[:cut], *parts[:2], *outer[cut:], parts[2]),
        values=dict(zip(nest.values, values, strict=True)),
        spatial_limits=tuple(substitute_all(spatial, value)),
        reduce_limits=tuple(substitute_all(reduce, value)),
    )
    if not tail or not isinstance(whole.extent, Const):
        return stripped
    own = {each.name: getattr(stripped, each.name) for each in fields(Nest)}
    return OverhangingNest(**own, plain=nest, cut=value)


def _interleaved_vectors(nest: Nest, lanes: int, vector_bytes: int) -> int:
    """A function such as `exp` is one long chain of steps, each of which waits for the one before.

    LLVM cuts a wider vector into the target's, and lets their steps take turns. That needs spare
    registers, and pays in long loops with plain accesses. AVX-512 has a shorter exponential.
    """
    body, whole = nest.stage.body, nest.loops[-1]
    is_tile = body.combiner and not whole.reduces
    if is_tile or body.form or vector_bytes > 32 or not isinstance(whole.extent, Const):
        return 1
    calls = [x.op for x in postorder(body.terms or body.results) if isinstance(x, Call)]
    if TRANSCENDENTAL.isdisjoint(calls) or not _has_plain_accesses(nest):
        return 1
    for count, most in _MOST_INTERLEAVED_INSTRUCTIONS.items():
        wide_vectors, tail = divmod(whole.extent.value, count * lanes)
        if step_cost(body) <= most and (not tail or wide_vectors >= _VECTORS_THAT_HIDE_A_TAIL):
            return count
    return 1


def _has_plain_accesses(nest: Nest) -> bool:
    lane = nest.loops[-1].variable
    return all(
        not any(lane in subscript.variables for subscript in at[:-1])
        and all(index.stride_of(last, lane) in (0, 1) for last in at[-1:])
        for at in (*nest.accesses.values(), nest.point)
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
