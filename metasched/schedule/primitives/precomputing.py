"""Primitives that move a part of a stage's formula into a new stage: as it is, or packed in words.

Both give ordinary stages and reads, so every other primitive applies to them, on every target.
"""

from dataclasses import replace
from functools import lru_cache

from metasched.errors import ScheduleError
from metasched.ir import limits
from metasched.ir.algebra import index
from metasched.ir.algebra.proofs import proves_nonnegative
from metasched.ir.algebra.simplify import all_of, assuming, cast, fold, rewrite, select, substitute
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ZERO, Const, Load, Node, Var
from metasched.ir.operations import Op
from metasched.schedule.analysis.parts import axes_of, code_bits, code_part, decoded_part
from metasched.schedule.analysis.recurrences import carrying_site
from metasched.schedule.body import Axis, Body, Buffer, is_size, loop_variable, refuse_form
from metasched.schedule.primitives.caching import checked_axis, pick_buffer
from metasched.schedule.state import StageState, State

_WORD_TYPES = {8: DType.INT8, 16: DType.INT16, 32: DType.INT32}
_LONGEST_STEP = 1 << 10


def precompute(state: State, stage: StageState, position: int) -> State:
    refuse_form(stage.body)
    source = pick_buffer(stage.body.reads, position, "reads")
    if (part := decoded_part(stage.body, source)) is None:
        raise ScheduleError(f"its terms do not read {source.name!r}")
    name = state.unused_name(f"{source.name}_decoded")
    return with_producer(state, stage, name, *_precomputed(stage.body, part, name, state.next_id))


def pack_bits(
    state: State, stage: StageState, position: int, axis: int, word_bits: int, step: int
) -> State:
    refuse_form(stage.body)
    source, along = pick_buffer(stage.body.reads, position, "reads"), checked_axis(stage, axis)
    if (code := code_part(stage.body, source)) is None:
        raise ScheduleError(
            f"nothing that it takes from {source.name!r} surely fits 4 bits, as `x & 15` does"
        )
    if along.variable not in code.variables:
        raise ScheduleError(f"what it takes from {source.name!r} is the same along {along.name!r}")
    if word_bits not in _WORD_TYPES:
        raise ScheduleError(f"a word has 8, 16 or 32 bits, not {word_bits}")
    if not 0 < step <= _LONGEST_STEP:
        raise ScheduleError(f"the step must lie in 1..{_LONGEST_STEP}, not {step}")
    name, word = state.unused_name(f"{source.name}_packed"), _WORD_TYPES[word_bits]
    bodies = _packed(stage.body, code, along, word, step, name, state.next_id)
    return with_producer(state, stage, name, *bodies)


def with_producer(state: State, stage: StageState, name: str, body: Body, reader: Body) -> State:
    """The new stage starts at the root, unless what it reads exists only inside a loop."""
    new = StageState.of(state.next_id, name, body)._replace(site=carrying_site(state, body.reads))
    writers = [state.stages[id] for id in state.producers(new)]
    if attached := [writer for writer in writers if writer.on_demand]:
        new = new._replace(site=attached[-1].site)
    prefetches = tuple(
        each for each in stage.prefetches if each.loads or each.buffer in reader.reads
    )
    changed = stage._replace(body=reader, prefetches=prefetches)
    return state.changed(new, changed).placed(new.id, stage.id)


@lru_cache(maxsize=1024)
def _precomputed(reader: Body, part: Node, name: str, id: int) -> tuple[Body, Body]:
    body = _new_body(reader, _box_of(reader, part), part, name, id)
    return body, _replaced(reader, part, Load(body.outputs[0], body.point))


@lru_cache(maxsize=1024)
def _packed(
    reader: Body, code: Node, along: Axis, word: DType, step: int, name: str, id: int
) -> tuple[Body, Body]:
    """A run of `fields * step` codes shares `step` words. Each field takes `step` of them."""
    bits = code_bits(code)
    assert bits
    fields = 8 * word.itemsize // bits
    word_count = index.scale(index.ceildiv(along.extent, Const(fields * step)), step)
    words = Axis(along.name, loop_variable(f"w{id}", word_count), word_count)
    axes = tuple(words if axis is along else axis for axis in _box_of(reader, code))

    run, within = _divided(words.variable, step)
    packed: Node = Const(0, word)
    for field in range(fields):
        position = index.weighted_sum([(run, fields * step), (within, 1)], field * step)
        value = cast(substitute(code, {along.variable: position}), word)
        low_bits = _bitwise(Op.AND, value, (1 << bits) - 1)
        packed = fold(Op.OR, (packed, _bitwise(Op.SHL, low_bits, field * bits)), word)
    body = _new_body(reader, axes, packed, name, id)

    steps, within = _divided(along.variable, step)
    run, own_field = _divided(steps, fields)
    place = index.add(index.scale(run, step), within)
    read = Load(body.outputs[0], tuple(place if x is words else x.variable for x in axes))
    value = _field_of(read, index.scale(own_field, bits), bits, is_signed=code.lo < 0)
    return body, _replaced(reader, code, cast(value, code.dtype))


def _divided(position: Node, size: int) -> tuple[Node, Node]:
    return index.floordiv(position, Const(size)), index.mod(position, Const(size))


def _field_of(word: Node, lowest_bit: Node, bits: int, *, is_signed: bool) -> Node:
    if not is_signed:
        return _bitwise(Op.AND, _bitwise(Op.SHR, word, lowest_bit), (1 << bits) - 1)
    spare = 8 * word.dtype.itemsize - bits
    at_the_top = _bitwise(Op.SHL, word, index.subtract(Const(spare), lowest_bit))
    return _bitwise(Op.SHR, at_the_top, spare)


def _bitwise(op: Op, word: Node, other: Node | int) -> Node:
    operand = Const(other) if isinstance(other, int) else other
    return fold(op, (word, cast(operand, word.dtype)), word.dtype)


def _box_of(reader: Body, part: Node) -> tuple[Axis, ...]:
    axes = axes_of(reader, part)
    if ragged := [axis for axis in axes if not is_size(axis.extent)]:
        raise ScheduleError(f"the length of axis {ragged[0].name!r} varies from point to point")
    if len(axes) > limits.MAX_RANK:
        raise ScheduleError(f"a stage may have at most {limits.MAX_RANK} axes")
    return axes


def safe_everywhere(value: Node, axes: tuple[Axis, ...]) -> Node:
    """A condition or an axis's end may have kept a read inside its buffer. Outside it gives 0."""
    extents = {axis.variable: axis.extent for axis in axes}

    def guarded(node: Node) -> Node:
        if not isinstance(node, Load):
            return node
        tests = [
            fold(op, operands, DType.BOOL)
            for subscript, extent in zip(node.args, node.source.extents, strict=True)
            for op, operands in ((Op.LE, (ZERO, subscript)), (Op.LT, (subscript, extent)))
        ]
        inside = all_of(test for test in tests if not _always_holds(test, extents))
        dtype = node.dtype.computed_as
        return cast(select(inside, cast(node, dtype), Const(0, dtype)), node.dtype)

    return rewrite((value,), guarded, lambda node: node.reads)[0]


def _always_holds(test: Node, extents: dict[Var, Node]) -> bool:
    constraint = index.constraint_of(test)
    return constraint is not None and proves_nonnegative(constraint, extents)


def _new_body(reader: Body, axes: tuple[Axis, ...], value: Node, name: str, id: int) -> Body:
    axes = tuple(replace(axis, extent=index.maximum(axis.extent, ZERO)) for axis in axes)
    value = safe_everywhere(value, axes)
    extents = tuple(axis.extent for axis in axes)
    buffer = Buffer(name, value.dtype, extents, (value.lo, value.hi), -id)
    body = Body((buffer,), axes, (value,), reader.reads)
    is_constant = body.is_static and all(each.constant for each in body.reads)
    return replace(body, outputs=(replace(buffer, constant=is_constant),))


def _replaced(reader: Body, part: Node, value: Node) -> Body:
    """The new buffer takes the number of the first one that the part reads."""
    order = list(reader.reads)
    first = min(order.index(buffer) for buffer in part.reads)
    order[first:first] = value.reads
    renumbered = replace(reader, read_order=tuple(order))
    return renumbered.mapped(lambda roots: assuming(roots, {part: value}))
