"""`recurrence`: a step that reads the whole state before it, repeated in order.

The user's step is called once, on tensors that stand for the state. Each stage that it makes is
then defined again with the number of the step as its first axis:

    previous[t, j] = state[t - 1, j], or initial[j] in the first step
    product[t, j]  = sum(previous[t, k] * w[k, j] for k)
    state[t, j]    = tanh(product[t, j] + x[t, j])

Several tensors of state share these two stages, whose shape is the box that holds them all.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import zip_longest
from typing import Any

from metasched.errors import WorkloadError
from metasched.ir import limits
from metasched.ir.expr import Expr, stored
from metasched.ir.language.compute import compute
from metasched.ir.language.elementwise import maximum, where
from metasched.ir.language.rereading import behind_new_axis, reread
from metasched.ir.language.stages import define_stage
from metasched.ir.nodes import ONE, ZERO, Const, Load, Node
from metasched.ir.placeholders import placeholder
from metasched.ir.stage_graph import stages_behind
from metasched.ir.tensor import (
    Axis,
    Previous,
    Recurrence,
    Size,
    StepAxis,
    Tensor,
    as_extents,
    check_name,
    normalize,
)

Tensors = Tensor | Sequence[Tensor]
Extents = tuple[Node, ...]


def recurrence(
    steps: Size,
    step: Callable[[Expr, Any], tuple[Tensors, Tensors]],
    initial: Tensors,
    *,
    reverse: bool = False,
    name: str | None = None,
) -> tuple[Any, Any]:
    """Run `step(t, state) -> (next state, results)` for each `t` in order, from `initial`.

    Gives the last state, and the results stacked along a new first axis. Each of these is a tensor
    or a tuple of them. With `reverse`, `t` falls, and the results still lie at their `t`.
    """
    label = check_name(name) or "recurrence"
    (count,) = as_extents((steps,), label)
    initials = _listed(initial, f"the initial state of {label!r}")
    if not 0 < len(initials) <= limits.MAX_TUPLE:
        raise WorkloadError(f"the state of {label!r} must have 1 to {limits.MAX_TUPLE} tensors")
    if not _takes_two(step):
        raise WorkloadError(f"{label!r} needs a function step(t, state)")
    axis = StepAxis.between("t", ZERO, count)
    states = [placeholder(x.shape, x.dtype, _suffixed(label, "state")) for x in initials]
    given = step(Expr(count) - 1 - Expr(axis) if reverse else Expr(axis), _like(initial, states))
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise WorkloadError(
            f"the step of {label!r} must give a pair (next state, results); the results may be ()"
        )
    nexts = _listed(given[0], f"the next state of {label!r}")
    results = _listed(given[1], f"the results of {label!r}")
    _check_next_state(label, initials, nexts)

    loop = _Loop(name, axis, states, initials, nexts, results)
    finals = list(map(loop.final, nexts, initials))
    stacked = [loop.stacked(result, reverse=reverse) for result in results]
    return _like(initial, finals), _like(given[1], stacked)


def _takes_two(step: Callable[..., Any]) -> bool:
    try:
        inspect.signature(step).bind("t", "state")
    except (TypeError, ValueError):
        return False
    return True


def _listed(given: object, what: str) -> list[Tensor]:
    listed: list[Any] = list(given) if isinstance(given, tuple | list) else [given]
    for each in listed:
        if not isinstance(each, Tensor):
            raise WorkloadError(
                f"{what} must be a tensor or a tuple of them, not {type(each).__name__}; "
                "make each with ms.compute"
            )
    return listed


def _like(model: Tensors, tensors: Sequence[Tensor]) -> Tensors:
    return tensors[0] if isinstance(model, Tensor) else tuple(tensors)


def _suffixed(name: str | None, suffix: str) -> str | None:
    return name and f"{name[: limits.MAX_NAME_LENGTH - len(suffix) - 1]}_{suffix}"


def _check_next_state(label: str, initials: list[Tensor], nexts: list[Tensor]) -> None:
    if len(nexts) != len(initials):
        raise WorkloadError(
            f"the state of {label!r} has {len(initials)} tensors, but its step gives {len(nexts)}"
        )
    for old, new in zip(initials, nexts, strict=True):
        if old.dtype is not new.dtype or not _same(old.extents, new.extents):
            raise WorkloadError(
                f"the state of {label!r} must keep its shape and type, but starts as {old!r} and "
                f"becomes {new!r}"
            )


def _same(a: Extents, b: Extents) -> bool:
    return list(map(normalize, a)) == list(map(normalize, b))


def _larger(a: Node, b: Node) -> Node:
    if isinstance(a, Const) and isinstance(b, Const):
        return max(a, b, key=lambda size: size.value)
    return a if _same((a,), (b,)) else maximum(Expr(a), Expr(b)).node


def _box_around(tensors: Sequence[Tensor]) -> Extents:
    """Shapes are aligned at their first axes, where the batch is."""
    columns = zip_longest(*(each.extents for each in tensors), fillvalue=ONE)
    return tuple(reduce(_larger, column) for column in columns)


def _in_box(tensor: Tensor, own: Extents, lead: Sequence[Axis], axes: Sequence[Axis]) -> Node:
    """The element at a point of the box. It repeats along further axes, and is 0 beyond its own."""
    value = tensor[[Expr(axis) for axis in (*lead, *axes[: len(own)])]]
    for axis, extent in zip(axes, own, strict=False):
        if not _same((axis.stop,), (extent,)):
            value = where(Expr(axis) < Expr(extent), value, Expr(ZERO).astype(value.dtype))
    return stored(value)


class _Stacking:
    """Defines the stages of one step again, for all steps. `known` has those that exist."""

    def __init__(self, axis: StepAxis, known: dict[Tensor, Tensor]) -> None:
        self._axis, self.known = axis, known

    def add(self, tensors: Sequence[Tensor]) -> None:
        for stage in stages_behind(tensors, self.known):
            varies = any(
                self._axis in root.variables or not root.reads.isdisjoint(self.known)
                for root in stage.roots
            )
            if varies and isinstance(stage.value, Recurrence):
                raise WorkloadError("a recurrence cannot be part of another's step")
            if varies:
                value = behind_new_axis(reread(stage.value, self._at_step), self._axis)
                outputs = define_stage(stage.name, (self._axis, *stage.axes), value)
                self.known = dict(zip(stage.outputs, outputs, strict=True)) | self.known

    def _at_step(self, load: Load) -> Node:
        stacked = self.known.get(load.source)
        return Load(stacked, (self._axis, *load.args)) if stacked else load

    def source(self, tensor: Tensor) -> tuple[Tensor, list[Axis]]:
        """What holds the tensor in each step, and the subscripts before its own."""
        return (self.known[tensor], [self._axis]) if tensor in self.known else (tensor, [])


class _Loop:
    """The stages inside the loop, and `after` it those that only its results need."""

    def __init__(
        self,
        name: str | None,
        axis: StepAxis,
        states: list[Tensor],
        initials: list[Tensor],
        nexts: list[Tensor],
        results: list[Tensor],
    ) -> None:
        self._name, self._axis = name, axis
        self._box = _box_around(states)
        axes = tuple(Axis.between(f"i{n}", ZERO, size) for n, size in enumerate(self._box))
        dtypes = tuple(each.dtype for each in states)
        previous = define_stage(
            _suffixed(name or "recurrence", "previous"), (axis, *axes), Previous(dtypes)
        )
        inside = _Stacking(axis, dict(zip(states, map(self._cut, previous, states), strict=True)))
        inside.add(nexts)

        from_state = _readers_of(states, nexts)
        kept = [*nexts, *self._kept_for(results, from_state, states, nexts)]
        limits.check_count(len(kept), limits.MAX_TUPLE, "tensors that a step keeps")
        values = tuple(_in_box(*self._located(inside, each), axes) for each in kept)
        starts = tuple(_in_box(each, each.extents, (), axes) for each in initials)
        assert previous[0].definition
        loop = Recurrence(previous[0].definition, starts, values)
        self._steps = dict(zip(kept, define_stage(name, (axis, *axes), loop), strict=True))

        # What reads no state was stacked outside the loop, and serves the results as it is.
        known = {x: stacked for x, stacked in inside.known.items() if x not in from_state}
        known |= {x: self._cut(steps, x) for x, steps in self._steps.items()}
        self._after = _Stacking(axis, known)
        self._after.add(results)

    @staticmethod
    def _located(stacking: _Stacking, tensor: Tensor) -> tuple[Tensor, Extents, list[Axis]]:
        source, lead = stacking.source(tensor)
        return source, tensor.extents, lead

    def _kept_for(
        self,
        results: list[Tensor],
        from_state: set[Tensor],
        states: list[Tensor],
        nexts: list[Tensor],
    ) -> list[Tensor]:
        """What else the results read from inside the loop. What the box cannot hold is redone."""
        fitting = {x for x in from_state if _same(x.extents, self._box[: x.ndim])}
        available = {*states, *nexts, *fitting}
        redone = stages_behind(results, available)
        read = [load for stage in redone for load in stage.reads]
        return [x for x in dict.fromkeys([*results, *read]) if x in available and x not in nexts]

    def _cut(self, boxed: Tensor, own: Tensor) -> Tensor:
        """A tensor's own part of the box, so that reads beyond that are faults."""
        if _same(own.extents, self._box):
            return boxed
        axes = (self._axis, *(Axis.between(f"i{n}", ZERO, x) for n, x in enumerate(own.extents)))
        point = (*axes, *[ZERO] * (len(self._box) - own.ndim))
        return define_stage(None, axes, Load(boxed, point))[0]

    def final(self, next: Tensor, initial: Tensor) -> Tensor:
        count, padding = Expr(self._axis.stop), [0] * (len(self._box) - next.ndim)

        def element(*at: Expr) -> Expr:
            if self._axis.stop is ZERO:
                return initial[at]
            last = self._steps[next][(count - 1, *at, *padding)]
            return last if self._axis.stop.lo > 0 else where(count > 0, last, initial[at])

        return compute(next.shape, element, _suffixed(self._name, "final"))

    def stacked(self, result: Tensor, *, reverse: bool) -> Tensor:
        """Never the loop's own stage, which would then have to store all steps of all its state."""
        source, lead = self._after.source(result)
        count, label = Expr(self._axis.stop), _suffixed(self._name, "results")

        def copy(t: Expr, *at: Expr) -> Expr:
            return source[(t, *at) if lead else at]

        is_own = lead and source not in self._steps.values()
        forwards = source if is_own else compute((count, *result.shape), copy, label)
        if not reverse:
            return forwards
        return compute(forwards.shape, lambda t, *at: forwards[(count - 1 - t, *at)], label)


def _readers_of(states: list[Tensor], nexts: list[Tensor]) -> set[Tensor]:
    """The state, and all between it and the next."""
    found = set(states)
    for stage in stages_behind(nexts):
        if not found.isdisjoint(stage.reads):
            found.update(stage.outputs)
    return found
