"""`recompute`, which lets a stage that picks a few results of another do without its buffer.

    scores[i, j] = sum(x[i, k] * w[k, j] for k)
    loss[i]      = total[i] - scores[i, labels[i]]

The loss then reads `picked[i] = sum(x[i, k] * w[k, labels[i]] for k)`, so that the scores can be
computed block by block in the loops of their other reader.
"""

from dataclasses import replace

from metasched.errors import ScheduleError
from metasched.ir.algebra import index
from metasched.ir.algebra.proofs import proves_nonnegative
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import Load, Node, SizeVar, Var, loads_in
from metasched.schedule.body import Axis, Body, Buffer, is_size, loop_variable, refuse_form
from metasched.schedule.primitives.caching import pick_buffer
from metasched.schedule.primitives.inlining import without_unread
from metasched.schedule.state import StageState, State


def recompute(state: State, stage: StageState, position: int) -> State:
    source = pick_buffer(stage.body.reads, position, "reads")
    if source not in state.writers:
        raise ScheduleError(f"{source.name!r} is an input")
    producer = state.stages[state.writers[source]].body
    refuse_form(stage.body)
    if producer.form:
        raise ScheduleError(f"{source.name!r} comes from {producer.form.noun}")
    if producer.is_ragged:
        raise ScheduleError(f"the terms of {source.name!r} differ in number between its points")
    load, *others = [each for each in stage.body.loads if each.source is source]
    if others:
        raise ScheduleError(f"it must read {source.name!r} at one place")
    axes = [axis for axis in stage.body.axes if axis.variable in load.variables]
    _require_safe_everywhere(load, axes)

    id, name = state.next_id, state.unused_name(f"{source.name}_again")
    extents, constant = tuple(axis.extent for axis in axes), stage.body.outputs[0].constant
    picked = Buffer(name, source.dtype, extents, source.value_range, -id, constant=constant)
    own = StageState.of(id, name, _at_load(producer, load, axes, picked))
    read = Load(picked, tuple(axis.variable for axis in axes))
    reader = stage._replace(body=stage.body.with_loads({source: [picked]}, lambda _: read))
    return without_unread(state.changed(own, reader).placed(id, stage.id), [stage])


def _require_safe_everywhere(load: Load, axes: list[Axis]) -> None:
    """The new stage runs at all points, without the `where`s that the read stood under."""
    extents = {axis.variable: axis.extent for axis in axes}
    uses_totals = any(x not in extents and not isinstance(x, SizeVar) for x in load.variables)
    if uses_totals or not all(map(is_size, extents.values())):
        raise ScheduleError("the read must not depend on a total, or on an axis of varying length")

    def is_safe(at: Node, extent: Node) -> bool:
        if at.reads:  # Lowering masks every read whose index is data.
            return extent.lo > 0
        return all(proves_nonnegative(x, extents) for x in (at, index.room_below(at, extent)))

    for each in loads_in((load,)):
        if not all(map(is_safe, each.args, each.source.extents)):
            raise ScheduleError(f"without its `where`, the read might leave {each.source.name!r}")


def _at_load(producer: Body, load: Load, axes: list[Axis], output: Buffer) -> Body:
    """The reader's axes get new variables, since the producer's reduction may use the same."""
    spatial = tuple(
        replace(axis, variable=loop_variable(f"again{-output.order}_{n}", axis.extent))
        for n, axis in enumerate(axes)
    )
    renamed: dict[Var, Node] = {a.variable: b.variable for a, b in zip(axes, spatial, strict=True)}
    subscripts = substitute_all(load.args, renamed)
    point = {axis.variable: at for axis, at in zip(producer.spatial, subscripts, strict=True)}
    choosers = [each.source for each in loads_in(load.args)]
    body = replace(
        producer,
        outputs=(output,),
        spatial=spatial,
        results=(producer.results[producer.outputs.index(load.source)],),
        read_order=tuple(dict.fromkeys((*producer.read_order, *choosers))),
    )
    return body.mapped(lambda roots: substitute_all(roots, point))
