"""Primitives that add a copy of a buffer, or change how one is stored."""

import itertools
from dataclasses import replace
from functools import lru_cache

from metasched.errors import ScheduleError, unknown_choice
from metasched.ir.algebra.simplify import cast, rewrite
from metasched.ir.dtypes import DType
from metasched.ir.nodes import MAX_EXTENT, Call, Load, Node, Var
from metasched.ir.operations import Op
from metasched.schedule.analysis.parts import converted_type
from metasched.schedule.analysis.recurrences import carrying_site
from metasched.schedule.body import Axis, Body, Buffer, copy_body, refuse_form
from metasched.schedule.state import Alignment, Layout, Prefetch, StageState, State

SCOPES = ("global", "shared", "local", "registers")
_LARGEST_ALIGNMENT = 1 << 12
FURTHEST_PREFETCH = 1 << 16
_DEEPEST_PIPELINE = 8


def cache_read(state: State, stage: StageState, position: int, scope: str) -> State:
    source = pick_buffer(stage.body.reads, position, "reads")
    name = state.unused_name(f"{source.name}_{_checked_scope(scope)}")
    copy, reader = _through_cache(stage.body, source, name, state.next_id)
    cache = StageState.of(state.next_id, name, copy)._replace(scope=scope)
    cache = cache._replace(site=carrying_site(state, [source]))
    if source in state.writers and (writer := state.stages[state.writers[source]]).on_demand:
        cache = cache._replace(site=writer.site)
    return state.changed(cache, stage._replace(body=reader)).placed(cache.id, stage.id)


def cache_write(state: State, stage: StageState, position: int, scope: str) -> State:
    output = pick_buffer(stage.body.outputs, position, "writes")
    name = state.unused_name(f"{stage.name}_{_checked_scope(scope)}")
    cached = output.temporary_copy(name, -state.next_id)
    outputs = tuple(cached if each is output else each for each in stage.body.outputs)
    writer = stage._replace(body=replace(stage.body, outputs=outputs), scope=scope)
    copy = StageState.of(state.next_id, name, copy_body(cached, output))
    copy = copy._replace(site=stage.site, follows=stage.follows, scope=stage.scope)
    return state.changed(writer, copy).placed(copy.id, stage.id, after=True)


def set_scope(state: State, stage: StageState, position: int, scope: str) -> State:
    pick_buffer(stage.body.outputs, position, "writes")
    if _checked_scope(scope) != "global" and stage.is_output:
        raise ScheduleError("an output is global; cache_write gives it a copy in another scope")
    return state.changed(stage._replace(scope=scope))


def set_layout(state: State, stage: StageState, layout: Layout) -> State:
    if stage.is_output:
        raise ScheduleError("an output is row-major; cache_write gives it a copy to lay out")
    rank = len(stage.body.spatial)
    if {axis for axis, _ in layout} != set(range(rank)):
        raise ScheduleError(f"the layout must name each of the stage's {rank} axes, and no other")
    for axis in range(rank):
        blocks = [block for own, block in layout if own == axis]
        nested = all(a > b > 0 and a % b == 0 for a, b in itertools.pairwise(blocks))
        if not nested or blocks[-1] != 1 or blocks[0] > MAX_EXTENT:
            raise ScheduleError(
                f"the blocks of axis {axis} must fall to 1, each dividing the last, not {blocks}"
            )
    return state.changed(stage._replace(layout=layout, alignment=None))


def set_dtype(state: State, stage: StageState, name: str) -> State:
    if stage.body.combiner is None:
        refuse_form(stage.body)
    if stage.is_output or len(stage.body.outputs) > 1:
        raise ScheduleError("it must have one result, which is no output")
    numbers = [str(each) for each in DType if each is each.computed_as and each is not DType.BOOL]
    if name not in numbers:
        raise ScheduleError(unknown_choice("type", name, numbers))
    (old,), (result,), dtype = stage.body.outputs, stage.body.results, DType(name)
    if dtype.is_float:
        return _converted_when_stored(state, stage, dtype)
    (low, high), (least, greatest) = old.value_range, dtype.limits
    if not old.dtype.is_integer or low < least or high > greatest:
        raise ScheduleError(f"{dtype} may not hold all its values")
    new = replace(old, dtype=dtype)

    def read(load: Load) -> Node:
        return cast(Load(new, load.args), old.dtype)

    writer = stage._replace(
        body=replace(stage.body, outputs=(new,), results=(cast(result, dtype),))
    )
    readers = [state.stages[id] for id in state.consumers(stage)]
    readers = [each._replace(body=each.body.with_loads({old: (new,)}, read)) for each in readers]
    return state.changed(writer, *readers)


def _converted_when_stored(state: State, stage: StageState, dtype: DType) -> State:
    """The conversion that each read makes is made once, by the stage itself."""
    (old,), (result,) = stage.body.outputs, stage.body.results
    readers = [state.stages[id] for id in state.consumers(stage)]
    if any(converted_type(each.body, old) is not dtype for each in readers):
        raise ScheduleError(f"not every read of it is converted to {dtype} at once")
    new = replace(old, dtype=dtype, value_range=dtype.limits)

    def read(node: Node) -> Node:
        match node:
            case Call(Op.CAST, (Load(source, subscripts),)) if source is old:
                return Load(new, subscripts)
            case _:
                return node

    def reading_new(body: Body) -> Body:
        order = tuple(new if each is old else each for each in body.read_order)
        return replace(body, read_order=order).mapped(lambda roots: rewrite(roots, read))

    body = replace(stage.body, outputs=(new,), results=(cast(result, dtype),))
    readers = [each._replace(body=reading_new(each.body)) for each in readers]
    return state.changed(stage._replace(body=body), *readers)


def storage_align(
    state: State, stage: StageState, position: int, axis: int, factor: int, offset: int
) -> State:
    pick_buffer(stage.body.outputs, position, "writes")
    if stage.is_output:
        raise ScheduleError("an output is dense; cache_write gives it a copy to pad")
    rank = len(stage.layout or stage.body.spatial)
    if not -rank <= axis < rank:
        raise ScheduleError(f"its buffer has {rank} axes, and so no axis {axis}")
    if not 0 <= offset < factor <= _LARGEST_ALIGNMENT:
        raise ScheduleError(f"it needs 0 <= offset < factor <= {_LARGEST_ALIGNMENT}")
    return state.changed(stage._replace(alignment=Alignment(axis % rank, factor, offset)))


def double_buffer(state: State, stage: StageState) -> State:
    _require_shared_tile(stage)
    return state.changed(stage._replace(copies=2, is_pipelined=False))


def pipeline(state: State, stage: StageState, depth: int) -> State:
    _require_shared_tile(stage)
    if not 2 <= depth <= _DEEPEST_PIPELINE:
        raise ScheduleError(f"the depth must lie in 2..{_DEEPEST_PIPELINE}, not {depth}")
    return state.changed(stage._replace(copies=depth, is_pipelined=True))


def swizzle(state: State, stage: StageState) -> State:
    _require_shared_tile(stage)
    return state.changed(stage._replace(is_swizzled=True))


def _require_shared_tile(stage: StageState) -> None:
    if not stage.is_cooperative or not stage.body.is_elementwise:
        raise ScheduleError(
            "it must be elementwise, in shared memory, and computed at a loop of its consumer"
        )
    if len(stage.body.outputs) > 1:
        raise ScheduleError("it must write a single buffer")


def prefetch(state: State, stage: StageState, position: int, axis: int, distance: int) -> State:
    buffer = pick_buffer(stage.body.reads, position, "reads")
    wanted = Prefetch(buffer, checked_prefetch_axis(stage, axis, distance), distance)
    others = [each for each in stage.prefetches if each.buffer is not buffer]
    return state.changed(stage._replace(prefetches=(*others, wanted)))


def checked_axis(stage: StageState, axis: int) -> Axis:
    axes = stage.body.axes
    if not -len(axes) <= axis < len(axes):
        raise ScheduleError(f"it has {len(axes)} axes, its reduction's included, so no axis {axis}")
    return axes[axis]


def checked_prefetch_axis(stage: StageState, axis: int, distance: int) -> Var:
    variable = checked_axis(stage, axis).variable
    if not 0 < distance <= FURTHEST_PREFETCH:
        raise ScheduleError(f"the distance must lie in 1..{FURTHEST_PREFETCH}, not {distance}")
    return variable


def bypass_cache(state: State, stage: StageState) -> State:
    if not stage.is_output:
        raise ScheduleError("it is no output, so another stage needs its results")
    return state.changed(stage._replace(bypasses_cache=True))


def pick_buffer(buffers: tuple[Buffer, ...], position: int, verb: str) -> Buffer:
    if not 0 <= position < len(buffers):
        listed = ", ".join(f"{n}: {buffer.name!r}" for n, buffer in enumerate(buffers))
        raise ScheduleError(f"there is no buffer {position}; the stage {verb} {listed or 'none'}")
    return buffers[position]


def _checked_scope(scope: str) -> str:
    if scope not in SCOPES:
        raise ScheduleError(unknown_choice("scope", scope, SCOPES))
    return scope


@lru_cache(maxsize=1024)
def _through_cache(reader: Body, source: Buffer, name: str, id: int) -> tuple[Body, Body]:
    cached = source.temporary_copy(name, -id)
    return copy_body(source, cached), reader.reading([source], [cached])
