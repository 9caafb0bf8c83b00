"""How a graph's states lie in memory, and which of them grow where they lie.

A cache is stored with its growing axis outermost. Its new rows are then an ordinary result that
lies right behind the old ones, and whatever reads the concatenation reads the input's memory,
only further. So no kernel knows of a capacity.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from metasched.errors import ModelError
from metasched.ir.open_sizes import OpenSize, Size, dims_of, typical_of
from metasched.model.builder.operations import copy, labelled
from metasched.model.builder.views import transpose
from metasched.model.graph.buffers import Buffer, Order, TensorView, empty
from metasched.runtime.engine.layer import State, TensorType


class Feedback(NamedTuple):
    """The `output` that feeds an input, and the `order` in which both are stored."""

    output: str
    order: Order


class StoredEnds(NamedTuple):
    """The layers store what is `written`. `extended` gives the input that a buffer continues."""

    outputs: list[tuple[str, TensorType]]
    written: list[TensorView]
    extended: dict[Buffer, Buffer]
    states: list[State]


def stored_ends(
    inputs: Mapping[str, TensorView],
    outputs: Sequence[tuple[str, TensorView]],
    feedback: Mapping[str, Feedback],
) -> StoredEnds:
    """It takes the concatenations that become appends out of the graph."""
    ends = StoredEnds([(name, _type_of(x)) for name, x in outputs], [x for _, x in outputs], {}, [])
    positions = {name: position for position, (name, _) in enumerate(outputs)}
    for position, (name, old) in enumerate(inputs.items()):
        if name not in feedback:
            continue
        output, order = feedback[name]
        place, appends = positions[output], True
        new = ends.written[place]
        if (new.dtype, new.rank) != (old.dtype, old.rank):
            raise _misfit((name, _type_of(old)), ends.outputs[place])
        if _stays(new, old, order):
            ends.outputs[place] = output, _type_of(old)
            ends.written[place] = empty((0,), old.dtype)
        elif _extends(new, old, order):
            ends.extended[new.buffer] = old.buffer
            ends.written[place] = _new_rows(new.buffer)
        else:
            ends.written[place], appends = transpose(new, order), False
        ends.states.append(State(position, place, order, int(appends)))
    return ends


def _type_of(x: TensorView) -> TensorType:
    return TensorType(x.shape, x.dtype)


def _stays(new: TensorView, old: TensorView, order: Order) -> bool:
    """For a cache that a branch only reads, merged decoders give a dummy with a batch of 0."""
    is_dummy = any(new.shape[axis] == 0 != old.shape[axis] for axis in order[1:])
    is_same = new.buffer is old.buffer and new.shape == old.shape and new.is_dense(order)
    return bool(order) and (is_dummy or is_same)


def _extends(new: TensorView, old: TensorView, order: Order) -> bool:
    """The graph may have turned the cache before the concatenation, and back again after it."""
    made = new.buffer.operation
    if not (made and made.appends and made.operands[0].buffer is old.buffer):
        return False
    keeps_rows = all(new.shape[axis] == old.shape[axis] for axis in order[1:])
    return keeps_rows and new.is_dense(order)


def _new_rows(whole: Buffer) -> TensorView:
    """They are row-major."""
    assert whole.operation
    made, whole.operation = whole.operation, None
    rows = labelled(copy(transpose(made.operands[1], made.order)), made.operator, made.name)
    # Layers run in the order of their results, so this one precedes all that read the whole.
    rows.buffer.serial, rows.buffer.is_formula = whole.serial, False
    return rows


def with_starts(
    states: Sequence[State],
    inputs: Mapping[str, TensorType],
    outputs: Sequence[tuple[str, TensorType]],
) -> list[State]:
    """An open axis starts empty, unless it does not grow and the other inputs show its size."""
    kinds, fed = list(inputs.values()), {each.input for each in states}
    shown = {size for n, kind in enumerate(kinds) if n not in fed for size in kind.shape}

    def start(state: State, axis: int) -> Size:
        old, new = kinds[state.input].shape[axis], outputs[state.output][1].shape[axis]
        grows = axis == state.order[0] and state.appends != 0 and old != new
        return old if not grows and shown.issuperset(dims_of(old)) else 0

    return [x._replace(start=tuple(start(x, n) for n in range(len(x.order)))) for x in states]


def check_fixed_axes(
    states: Sequence[State],
    inputs: Mapping[str, TensorType],
    outputs: Sequence[tuple[str, TensorType]],
) -> None:
    """An input's fixed size must be its output's too, at least at the typical sizes."""
    listed = list(inputs.items())
    for fed, feeding in ((listed[each.input], outputs[each.output]) for each in states):
        pairs = zip(fed[1].shape, feeding[1].shape, strict=True)
        if not all(isinstance(old, OpenSize) or old == typical_of(new) for old, new in pairs):
            raise _misfit(fed, feeding)


def _misfit(fed: tuple[str, TensorType], feeding: tuple[str, TensorType]) -> ModelError:
    old, new = (f"{name!r}, {x.dtype}{list(x.shape)}" for name, x in (fed, feeding))
    return ModelError(f"the output {new}, cannot feed the input {old}")
