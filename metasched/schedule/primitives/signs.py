"""`flip_sign`, which turns one factor of a sum of products from int8 to uint8, or back.

    sum(x[i, k] * w[k, j])  =  sum((x[i, k] + 128) * w[k, j]) - 128 * sum(w[k, j])

Instructions take only some pairs of signs. Integers wrap, so both sides are equal for all values.
"""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from metasched.errors import ScheduleError
from metasched.instructions.matching import widened_first
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import cast, fold, substitute_all
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ZERO, Call, Const, Load, Node
from metasched.ir.operations import Op
from metasched.schedule.analysis.tensorized import summed_term
from metasched.schedule.body import Body, Buffer, copy_body
from metasched.schedule.primitives.caching import pick_buffer
from metasched.schedule.primitives.precomputing import safe_everywhere, with_producer
from metasched.schedule.state import StageState, State

_TOTAL = DType.INT32
_FLIPPED = {DType.INT8: DType.UINT8, DType.UINT8: DType.INT8}


class Flip(NamedTuple):
    """A term is the byte that `load` reads, times `other`."""

    load: Load
    other: Node

    @property
    def dtype(self) -> DType:
        return _FLIPPED[self.load.dtype]

    @property
    def offset(self) -> int:
        return self.dtype.limits[0] - self.load.dtype.limits[0]

    def term_with(self, flipped: Node) -> Node:
        return fold(Op.MUL, (cast(flipped, _TOTAL), self.other), _TOTAL)


def flips_of(body: Body) -> list[Flip]:
    """One for each factor that is a plain read of bytes."""
    term = summed_term(body)
    if term is None or term.dtype is not _TOTAL or body.conditions or body.is_ragged:
        return []
    match widened_first(term):
        case Call(Op.MUL, (left, right)):
            return [
                Flip(load, other)
                for factor, other in ((left, right), (right, left))
                if (load := _byte_in(factor)) and load.source not in other.reads
            ]
        case _:
            return []


def flip_sign(state: State, stage: StageState, position: int) -> State:
    source = pick_buffer(stage.body.reads, position, "reads")
    flip = next((each for each in flips_of(stage.body) if each.load.source is source), None)
    if flip is None:
        raise ScheduleError(
            f"it is no int32 sum of bytes of {source.name!r} times something else, "
            "with a fixed length and without `where=`"
        )
    for id in state.attached.get(stage.id, ()):
        raise ScheduleError(f"stage {state.stages[id].name!r} is computed inside the stage's loops")
    name = state.unused_name(f"{stage.name}_excess")
    state = with_producer(state, stage, name, *_with_excess(stage.body, flip, name, state.next_id))
    stage, name = state.stages[stage.id], state.unused_name(f"{source.name}_flipped")
    return with_producer(state, stage, name, *_with_copy(stage.body, flip, name, state.next_id))


def _byte_in(factor: Node) -> Load | None:
    match factor:
        case Call(Op.CAST, (Load() as load,)) if load.dtype in _FLIPPED:
            return load if load.reads == {load.source} else None
        case _:
            return None


@lru_cache(maxsize=1024)
def _with_excess(reader: Body, flip: Flip, name: str, id: int) -> tuple[Body, Body]:
    """A stage for what the offset adds to each total, and a reader that subtracts it."""
    assert reader.combiner
    (total,) = reader.combiner.left
    used = [axis for axis in reader.spatial if axis.variable in flip.other.variables]
    spatial = tuple(replace(axis, extent=index.maximum(axis.extent, ZERO)) for axis in used)
    buffer = Buffer(name, _TOTAL, tuple(axis.extent for axis in spatial), _TOTAL.limits, -id)
    body = replace(
        reader,
        outputs=(buffer,),
        spatial=spatial,
        terms=(safe_everywhere(flip.other, spatial + reader.reduce),),
        results=(fold(Op.MUL, (total, Const(flip.offset, _TOTAL)), _TOTAL),),
    )
    buffer = replace(buffer, constant=body.is_static and all(x.constant for x in body.reads))
    corrected = fold(Op.SUB, (total, Load(buffer, body.point)), _TOTAL)
    results = tuple(substitute_all(reader.results, {total: corrected}))
    reader = replace(reader, results=results, read_order=(*reader.read_order, buffer))
    return replace(body, outputs=(buffer,)), reader


@lru_cache(maxsize=1024)
def _with_copy(reader: Body, flip: Flip, name: str, id: int) -> tuple[Body, Body]:
    """The copy takes the source's number among the reader's buffers."""
    source = flip.load.source
    moved = (flip.load.lo + flip.offset, flip.load.hi + flip.offset)
    buffer = replace(source.temporary_copy(name, -id), dtype=flip.dtype, value_range=moved)
    copy = copy_body(source, buffer)
    top_bit = Const(flip.offset, flip.dtype)
    flipped = fold(Op.XOR, (cast(copy.results[0], flip.dtype), top_bit), flip.dtype)
    order = list(reader.read_order)
    order.insert(order.index(source), buffer)
    term = flip.term_with(Load(buffer, flip.load.args))
    return replace(copy, results=(flipped,)), replace(
        reader, terms=(term,), read_order=tuple(order)
    )
