"""Primitives for a top-k or a sort: its method, and ranking a long row in parts."""

from dataclasses import replace

from metasched.errors import ScheduleError, unknown_choice
from metasched.ir import limits
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import MAX_EXTENT, ONE, ZERO, Const, Load, Node
from metasched.schedule.body import Axis, Body, Buffer, is_size, loop_variable
from metasched.schedule.forms.ranking import Method, Ranking, default_method
from metasched.schedule.state import StageState, State


def rank_by(state: State, stage: StageState, method: str) -> State:
    form = ranking_of(stage)
    if method not in list(Method):
        raise ScheduleError(unknown_choice("method", method, map(str, Method)))
    body = replace(stage.body, form=replace(form, method=Method(method)))
    return state.changed(stage._replace(body=body))


def rank_parts(state: State, stage: StageState, size: int) -> State:
    """A new stage ranks each part of a row. The old one ranks what the parts have kept."""
    form, body, id = ranking_of(stage), stage.body, state.next_id
    require_free_row(state, stage)
    (terms,), ranks = body.reduce, form.rank_axis(body)
    if not is_size(terms.extent):
        raise ScheduleError("it ranks parts already; cut the stage that it feeds again")
    if not 0 < size <= MAX_EXTENT // max(form.run.lo if form.run else 1, 1):
        raise ScheduleError(f"a part must hold between 1 and {MAX_EXTENT} terms")
    if len(body.spatial) >= limits.MAX_RANK:
        raise ScheduleError(f"a stage may have at most {limits.MAX_RANK} axes")
    length = _times(form.run or ONE, size)
    # A fixed number of ranks spares the old stage a division by a dim.
    is_few = ranks.extent.hi <= length.hi and ranks.extent.hi < terms.extent.hi
    kept = index.minimum(Const(ranks.extent.hi) if is_few else ranks.extent, length)
    name = state.unused_name(f"{stage.name}_parts")
    partial = _partial_body(body, form, length, kept, name, id)
    # Only the last part can be short, so the kept terms follow each other without a gap.
    whole_parts, rest = index.floordiv(terms.extent, length), index.mod(terms.extent, length)
    count = index.add(_times(kept, whole_parts), index.minimum(rest, kept))
    count = index.minimum(count, terms.extent)
    candidates = new_axis(terms.name, f"c{id}", count)
    rows = [axis.variable for axis in body.spatial if axis is not ranks]
    place = index.floordiv(candidates.variable, kept), index.mod(candidates.variable, kept)
    final = replace(
        body,
        read_order=partial.outputs + body.reads,
        reduce=(candidates,),
        terms=tuple(Load(buffer, (*rows, *place)) for buffer in partial.outputs),
        form=replace(form, run=kept),
    )
    new = StageState.of(id, name, partial)
    if stage.on_demand:
        new = new._replace(site=stage.site)
    return state.changed(new, stage.with_fresh_loops(final)).placed(id, stage.id)


def ranking_of(stage: StageState) -> Ranking:
    if not isinstance(stage.body.form, Ranking):
        raise ScheduleError("it is no top-k or sort")
    return stage.body.form


def require_free_row(state: State, stage: StageState) -> None:
    for id in state.attached.get(stage.id, ()):
        raise ScheduleError(f"stage {state.stages[id].name!r} is computed inside the stage's loops")


def new_axis(name: str, variable: str, extent: Node) -> Axis:
    return Axis(name, loop_variable(variable, extent), extent)


def _times(a: Node, b: Node | int) -> Node:
    """A product of sizes. None is above the longest axis, and the range says so too."""
    product = index.multiply(a, Const(b) if isinstance(b, int) else b)
    return index.maximum(index.minimum(product, Const(MAX_EXTENT)), ZERO)


def _partial_body(body: Body, form: Ranking, length: Node, kept: Node, name: str, id: int) -> Body:
    assert body.combiner
    (terms,), old_ranks, totals = body.reduce, form.rank_axis(body), body.combiner.left
    parts = new_axis("part", f"p{id}", index.ceildiv(terms.extent, length))
    ranks = new_axis(old_ranks.name, f"r{id}", kept)
    start = index.multiply(parts.variable, length)
    remaining = index.minimum(index.subtract(terms.extent, start), length)
    own = new_axis(terms.name, f"t{id}", remaining)
    spatial = (*(axis for axis in body.spatial if axis is not old_ranks), parts, ranks)
    extents = tuple(axis.extent for axis in spatial)
    outputs = tuple(
        Buffer(f"{name}.{n}", total.dtype, extents, total.dtype.limits, -id)
        for n, total in enumerate(totals)
    )
    return replace(
        body,
        outputs=outputs,
        spatial=spatial,
        results=totals,
        read_order=body.reads,
        reduce=(own,),
        terms=tuple(substitute_all(body.terms, {terms.variable: index.add(start, own.variable)})),
        form=replace(form, rank=ranks.variable, method=default_method(kept)),
    )
