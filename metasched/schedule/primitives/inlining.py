"""Primitives that merge two stages."""

from dataclasses import replace
from functools import lru_cache

from metasched.errors import ScheduleError
from metasched.ir.algebra.simplify import substitute, substitute_all
from metasched.ir.nodes import ONE, Load, Node, Var
from metasched.schedule.body import Axis, Body, loop_variable, refuse_form
from metasched.schedule.state import StageState, State

MAX_BODY_NODES = 20_000


def compute_inline(state: State, stage: StageState) -> State:
    _require_elementwise(state, stage)
    if stage.is_output:
        raise ScheduleError("it is an output, and must be stored")
    consumers = [state.stages[id] for id in state.consumers(stage)]
    merged = [each._replace(body=inlined(stage.body, each.body)) for each in consumers]
    return without_unread(state.changed(*merged, without=stage), [stage, *consumers])


def reverse_compute_inline(state: State, stage: StageState) -> State:
    _require_elementwise(state, stage)
    producer = sole_feeder(state, stage) or feeder_of_fewer_axes(state, stage)
    if producer is None:
        raise ScheduleError(
            "it needs a producer that is no output, that no other stage reads, "
            "and each of whose elements it reads at exactly one point"
        )
    body = _absorbed(producer.body, stage.body)
    loops = dict(zip(producer.body.axes, producer.roots, strict=True))
    merged = producer._replace(
        body=body,
        roots=tuple(loops[axis] for axis in body.axes),
        scope=stage.scope,
        layout=stage.layout,
        alignment=stage.alignment,
    )
    state = state.placed(producer.id, stage.id).changed(merged, without=stage)
    return without_unread(state, [stage, producer])


def sole_feeder(state: State, stage: StageState) -> StageState | None:
    """The last producer that could compute the stage in place of its own outputs."""
    for id in sorted(state.producers(stage), key=state.order.index, reverse=True):
        producer = state.stages[id]
        private = not producer.is_output and state.consumers(producer) == [stage.id]
        # Without totals, a form carries the very results that it stores.
        takes_epilogue = producer.body.combiner or not producer.body.form
        if private and takes_epilogue and _axis_order(producer.body, stage.body) is not None:
            return producer
    return None


def feeder_of_fewer_axes(state: State, stage: StageState) -> StageState | None:
    """A reduction lacks the axes of one point that its formula does not use, as a batch of 1.

    It is given with those, so its loops must be untouched.
    """
    for producer in (state.stages[id] for id in state.producers(stage)):
        body, is_free = producer.body, not (producer.site or producer.id in state.attached)
        lacked = range(len(stage.body.spatial) - len(body.spatial))
        if lacked and is_free and body.is_plain_reduction and producer.leaves == producer.roots:
            units = [Axis("unit", loop_variable(f"unit{n}", ONE), ONE) for n in lacked]
            padded = producer.with_fresh_loops(replace(body, spatial=(*body.spatial, *units)))
            is_private = not producer.is_output and state.consumers(producer) == [stage.id]
            if is_private and _axis_order(padded.body, stage.body) is not None:
                return padded
    return None


def _require_elementwise(state: State, stage: StageState) -> None:
    refuse_form(stage.body)
    if stage.body.combiner:
        raise ScheduleError("it is a reduction")
    for id in state.attached.get(stage.id, ()):
        raise ScheduleError(f"stage {state.stages[id].name!r} is computed inside its loops")


def without_unread(state: State, former_readers: list[StageState]) -> State:
    """Folding may have removed a stage's last read."""
    for reader in former_readers:
        for id in state.producers(reader):
            stage = state.stages[id]
            if not (stage.is_output or state.consumers(stage) or id in state.attached):
                state = state.changed(without=stage)
                former_readers.append(stage)
    return state


@lru_cache(maxsize=1024)
def inlined(producer: Body, consumer: Body) -> Body:
    reads = sum(load.source in producer.outputs for load in consumer.loads)
    if consumer.size + reads * producer.size > MAX_BODY_NODES:
        raise ScheduleError(f"a stage may grow to at most {MAX_BODY_NODES} operations")
    variables = [axis.variable for axis in producer.spatial]

    def value(load: Load) -> Node:
        result = producer.results[producer.outputs.index(load.source)]
        return substitute(result, dict(zip(variables, load.args, strict=True)))

    return consumer.with_loads(dict.fromkeys(producer.outputs, producer.reads), value)


@lru_cache(maxsize=1024)
def _axis_order(producer: Body, consumer: Body) -> tuple[int, ...] | None:
    """The producer's axis for each of the consumer's, if its reads pair their points off."""
    reads = {load.args for load in consumer.loads if load.source in producer.outputs}
    if len(reads) != 1 or len(producer.spatial) != len(consumer.spatial):
        return None
    (indices,) = reads
    unpaired = dict(enumerate(producer.spatial))
    order = []
    for axis in consumer.spatial:
        same = [n for n, own in unpaired.items() if own.extent is axis.extent]
        paired = [n for n in same if axis.extent is ONE or indices[n] is axis.variable]
        if not paired:
            return None
        order.append(paired[0])
        del unpaired[paired[0]]
    return tuple(order)


@lru_cache(maxsize=1024)
def _absorbed(producer: Body, consumer: Body) -> Body:
    spatial = tuple(producer.spatial[n] for n in _axis_order(producer, consumer) or ())
    renamed: dict[Var, Node] = {
        theirs.variable: own.variable for theirs, own in zip(consumer.spatial, spatial, strict=True)
    }
    epilogue = consumer.mapped(lambda roots: substitute_all(roots, renamed)).with_loads(
        dict.fromkeys(producer.outputs, ()),
        lambda load: producer.results[producer.outputs.index(load.source)],
    )
    order = tuple(dict.fromkeys(producer.reads + epilogue.read_order))
    return replace(
        producer,
        outputs=consumer.outputs,
        spatial=spatial,
        results=epilogue.results,
        read_order=order,
    )
