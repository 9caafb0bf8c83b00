"""Primitives that make a scan of a reduction over a triangle, and cut a scan into blocks."""

from dataclasses import replace
from functools import lru_cache

from metasched.errors import ScheduleError
from metasched.ir import limits
from metasched.ir.algebra import index
from metasched.ir.algebra.diagonals import Diagonal, find_diagonal
from metasched.ir.algebra.equalities import unmasked
from metasched.ir.algebra.simplify import conjuncts, rewrite, substitute_all
from metasched.ir.nodes import MAX_EXTENT, TRUE, Const, Load, Node, Var
from metasched.ir.tensor import Combiner
from metasched.schedule.body import Axis, Body, Buffer, loop_variable, refuse_form
from metasched.schedule.forms.scan import Scan
from metasched.schedule.state import StageState, State


@lru_cache(maxsize=1024)
def diagonal_of(body: Body) -> Diagonal | None:
    """That of the first reduction axis that has one. Terms in order allow only the outermost."""
    if body.combiner is None or body.form:
        return None
    candidates = body.reduce if body.combiner.commutative else body.reduce[:1]
    spatial = {axis.variable: axis.extent for axis in body.spatial}
    body = _with_masks_as_conditions(body)
    for axis in candidates:
        terms = [*body.terms, *(other.extent for other in body.reduce if other is not axis)]
        if found := find_diagonal(spatial, axis.variable, axis.extent, terms, body.conditions):
            return found
    return None


def _with_masks_as_conditions(body: Body) -> Body:
    """A term such as `where(k <= i, x[k], 0)` draws the triangle itself."""
    assert body.combiner
    masks, terms = unmasked(body.terms, [each.value for each in body.combiner.identity])
    parts = [part for mask in masks for part in conjuncts(mask)]
    if all(part.reads or part.variables.isdisjoint(body.point) for part in parts):
        return body
    normal = tuple(rewrite(terms, lambda node: node))
    return replace(body, terms=normal, conditions=(*body.conditions, *masks))


def scan(state: State, stage: StageState) -> State:
    """If the reduction has other axes, a new stage reduces those for each new term."""
    body = stage.body
    refuse_form(body)
    if body.combiner is None:
        raise ScheduleError("it is not a reduction")
    if (diagonal := diagonal_of(body)) is None:
        raise ScheduleError(
            "each point must take the terms of its neighbour along one axis and one more, as over "
            "reduce_axis((0, i + 1)), and the terms must not depend on that axis"
        )
    _require_bare_loops(state, stage)
    newest = _newest_terms(_with_masks_as_conditions(body), diagonal)
    combiner = _mirrored(body.combiner) if diagonal.reverse else body.combiner
    running = replace(newest, combiner=combiner, form=Scan(diagonal.axis, diagonal.reverse))
    if not newest.reduce:
        return state.changed(stage.with_fresh_loops(running))
    inner = _helper(state, stage, "terms", newest)
    running = replace(
        running,
        read_order=inner.body.outputs + body.reads,
        reduce=(),
        terms=_loads(inner, body.point),
        conditions=(),
    )
    return state.changed(inner, stage.with_fresh_loops(running)).placed(inner.id, stage.id)


def _newest_terms(body: Body, diagonal: Diagonal) -> Body:
    """The reduction of just those terms that each point adds."""
    rest = tuple(axis for axis in body.reduce if axis.variable is not diagonal.counter)
    on_diagonal = replace(body, reduce=rest).mapped(
        lambda roots: substitute_all(roots, {diagonal.counter: diagonal.newest})
    )
    return _only_where(on_diagonal, *diagonal.inside)


def _mirrored(combiner: Combiner) -> Combiner:
    """For totals that meet the terms from the last to the first."""
    swapped = dict(zip(combiner.left + combiner.right, combiner.right + combiner.left, strict=True))
    return replace(combiner, results=tuple(substitute_all(combiner.results, swapped)))


def split_scan(state: State, stage: StageState, size: int) -> State:
    """Three new stages, in which only the short scan of the blocks' totals joins the blocks.

    totals[b]    = the reduction of block b
    before[b]    = the scan of the totals of earlier blocks
    within[b, j] = the scan of block b alone
    y[i]         = combine(before[i // size], within[i // size, i % size])
    """
    body, form = stage.body, stage.body.form
    if not isinstance(form, Scan):
        raise ScheduleError("it is not a scan")
    if not 0 < size <= MAX_EXTENT:
        raise ScheduleError(f"the size of a block must lie in 1..{MAX_EXTENT}, not {size}")
    if len(body.spatial) >= limits.MAX_RANK:
        raise ScheduleError(f"a stage may have at most {limits.MAX_RANK} axes")
    _require_bare_loops(state, stage)
    assert body.combiner
    position = body.point.index(form.axis)
    whole = body.spatial[position]
    size = min(size, max(whole.extent.hi, 1))
    block, place = (
        Axis(f"{whole.name}_{role}", loop_variable(f"{role}{state.next_id}", extent), extent)
        for role, extent in (
            ("block", index.ceildiv(whole.extent, Const(size))),
            ("in", Const(size)),
        )
    )

    def axes_with(*parts: Axis) -> tuple[Axis, ...]:
        return (*body.spatial[:position], *parts, *body.spatial[position + 1 :])

    def point_with(*subscripts: Node) -> tuple[Node, ...]:
        return (*body.point[:position], *subscripts, *body.point[position + 1 :])

    def add(role: str, new: Body) -> StageState:
        nonlocal state
        helper = _helper(state, stage, role, new)
        state = state.changed(helper).placed(helper.id, stage.id)
        return helper

    along = index.add(index.scale(block.variable, size), place.variable)
    in_blocks = body.mapped(lambda roots: substitute_all(roots, {form.axis: along}))
    if index.scale(block.extent, size) is not whole.extent:
        in_blocks = _only_where(in_blocks, index.nonnegative(index.room_below(along, whole.extent)))
    rising = _mirrored(body.combiner) if form.reverse else body.combiner
    totals = add(
        "totals",
        replace(in_blocks, spatial=axes_with(block), reduce=(place,), combiner=rising, form=None),
    )
    previous = index.shift(block.variable, 1 if form.reverse else -1)
    exists = index.room_below(previous, block.extent) if form.reverse else previous
    before = add(
        "before",
        replace(
            body,
            spatial=axes_with(block),
            read_order=totals.body.outputs,
            terms=_loads(totals, point_with(previous)),
            conditions=(index.nonnegative(exists),),
            form=Scan(block.variable, form.reverse),
        ),
    )
    local = replace(in_blocks, spatial=axes_with(block, place))
    within = add("within", replace(local, form=Scan(place.variable, form.reverse)))

    number, rest = index.floordiv(form.axis, Const(size)), index.mod(form.axis, Const(size))
    sides = _loads(before, point_with(number)) + _loads(within, point_with(number, rest))
    reads = before.body.outputs + within.body.outputs + body.reads
    joined = Body(body.outputs, body.spatial, _results_from(body, sides), reads)
    return state.changed(stage.with_fresh_loops(joined))


def _results_from(body: Body, sides: tuple[Node, ...]) -> tuple[Node, ...]:
    """The body's results, where its totals are those of two partial results together."""
    assert body.combiner
    left, right = body.combiner.left, body.combiner.right
    totals = substitute_all(body.combiner.results, dict(zip(left + right, sides, strict=True)))
    known: dict[Var, Node] = dict(zip(left, totals, strict=True))
    return tuple(substitute_all(body.results, known))


def _require_bare_loops(state: State, stage: StageState) -> None:
    for id in state.attached.get(stage.id, ()):
        raise ScheduleError(f"stage {state.stages[id].name!r} is computed inside the stage's loops")


def _only_where(body: Body, *first: Node) -> Body:
    conditions = dict.fromkeys(each for each in (*first, *body.conditions) if each is not TRUE)
    return replace(body, conditions=tuple(conditions))


def _helper(state: State, stage: StageState, role: str, body: Body) -> StageState:
    """A new stage beside `stage`, which stores the body's totals as they are."""
    assert body.combiner
    name, id, totals = state.unused_name(f"{stage.name}_{role}"), state.next_id, body.combiner.left
    names = [name] if len(totals) == 1 else [f"{name}.{n}" for n in range(len(totals))]
    extents = tuple(axis.extent for axis in body.spatial)
    outputs = tuple(
        Buffer(own, total.dtype, extents, total.dtype.limits, -id)
        for own, total in zip(names, totals, strict=True)
    )
    helper = StageState.of(id, name, replace(body, outputs=outputs, results=totals))
    return helper._replace(site=stage.site) if stage.on_demand else helper


def _loads(stage: StageState, point: tuple[Node, ...]) -> tuple[Node, ...]:
    return tuple(Load(buffer, point) for buffer in stage.body.outputs)
