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
from metasched.model.graph.buffers import Buffer, Order, TensorView
from metasched.runtime.engine.layer import State, TensorType


class Feedback(NamedTuple):
    """The `output` that feeds an input, and the `order` in which both are stored."""

    output: str
    order: Order


class StoredEnds(NamedTuple):
    """`outputs` are what the layers write. `extended` gives the input that a buffer continues."""

    outputs: list[TensorView]
    extended: dict[Buffer, Buffer]
    states: list[State]


def stored_ends(
    inputs: Mapping[str, TensorView],
    outputs: Sequence[tuple[str, TensorView]],
    feedback: Mapping[str, Feedback],
) -> StoredEnds:
    """It takes the concatenations that become appends out of the graph."""
    ends = StoredEnds([value for _, value in outputs], {}, [])
    positions = {name: position for position, (name, _) in enumerate(outputs)}
    for position, (name, old) in enumerate(inputs.items()):
        if name not in feedback:
            continue
        output, order = feedback[name]
        new = ends.outputs[positions[output]]
        if (new.dtype, new.rank) != (old.dtype, old.rank):
            kinds = TensorType(old.shape, old.dtype), TensorType(new.shape, new.dtype)
            raise _misfit(*zip((name, output), kinds, strict=True))
        if appends := _extends(new, old, order):
            ends.extended[new.buffer] = old.buffer
        stored = _new_rows(new.buffer) if appends else transpose(new, order)
        ends.outputs[positions[output]] = stored
        ends.states.append(State(position, positions[output], order, int(appends)))
    return ends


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
    listed, fed = list(inputs.items()), {each.input for each in states}
    shown = {size for n, (_, x) in enumerate(listed) if n not in fed for size in x.shape}

    def start(state: State, axis: int, size: Size) -> Size:
        grows = state.appends != 0 and axis == state.order[0]
        return size if not grows and shown.issuperset(dims_of(size)) else 0

    for each in states:
        _check_fit(listed[each.input], outputs[each.output])
    return [
        each._replace(start=tuple(start(each, *x) for x in enumerate(listed[each.input][1].shape)))
        for each in states
    ]


def _check_fit(fed: tuple[str, TensorType], feeding: tuple[str, TensorType]) -> None:
    (_, old), (_, new) = fed, feeding
    pairs = zip(old.shape, new.shape, strict=False)
    if not all(isinstance(a, OpenSize) or a == typical_of(b) for a, b in pairs):
        raise _misfit(fed, feeding)


def _misfit(fed: tuple[str, TensorType], feeding: tuple[str, TensorType]) -> ModelError:
    old, new = (f"{name!r}, {x.dtype}{list(x.shape)}" for name, x in (fed, feeding))
    return ModelError(f"the output {new}, cannot feed the input {old}")
