"""`rfactor`, which turns one loop of a reduction into a spatial loop of a new stage."""

from dataclasses import replace

from metasched.errors import ScheduleError
from metasched.ir import limits
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import ZERO, Load, Node, Var
from metasched.schedule.analysis.nest import Derivation
from metasched.schedule.body import Axis, Body, Buffer, is_size, loop_variable, refuse_form
from metasched.schedule.forms.scatter import scatter_of
from metasched.schedule.primitives.ordering import check_rfactor
from metasched.schedule.state import StageState, State


def rfactor(state: State, stage: StageState, loop: int, position: int) -> State:
    body, rank = stage.body, len(stage.body.spatial)
    scatter = scatter_of(body)
    if not scatter:
        refuse_form(body)
    elif scatter.replaces:
        raise ScheduleError("without a reducer, a private copy cannot tell what was written to it")
    if not stage.loops[loop].reduces or body.combiner is None:
        raise ScheduleError("it is not a loop of a reduction")
    check_rfactor(stage, loop)
    if not -rank - 1 <= position <= rank:
        raise ScheduleError(f"factor_axis must lie in {-rank - 1}..{rank}, not {position}")
    if rank >= limits.MAX_RANK:
        raise ScheduleError(f"a stage may have at most {limits.MAX_RANK} axes")
    for id in state.attached.get(stage.id, ()):
        raise ScheduleError(f"stage {state.stages[id].name!r} is computed inside the stage's loops")
    name, id = state.unused_name(f"{stage.name}_rf"), state.next_id
    partial, factored = _partial_body(stage, loop, position % (rank + 1), name, id)
    final = replace(
        body,
        read_order=partial.outputs + body.reads,
        reduce=(factored,),
        terms=tuple(Load(buffer, partial.point) for buffer in partial.outputs),
        conditions=(),
        form=None,
    )
    if scatter and scatter.initial:
        final = _starting_from(scatter.initial, final)
    new = StageState.of(id, name, partial)
    if stage.on_demand:
        new = new._replace(site=stage.site)
    return state.changed(new, stage.with_fresh_loops(final)).placed(id, stage.id)


def _starting_from(initial: tuple[Node, ...], body: Body) -> Body:
    """The results see the totals as if the initial values had been their first terms."""
    combiner = body.combiner
    assert combiner
    operands = dict(zip(combiner.left + combiner.right, initial + combiner.left, strict=True))
    totals = dict(zip(combiner.left, substitute_all(combiner.results, operands), strict=True))
    return replace(body, results=tuple(substitute_all(body.results, totals)))


def _partial_body(
    stage: StageState, loop: int, position: int, name: str, id: int
) -> tuple[Body, Axis]:
    body = stage.body
    assert body.combiner
    roots = stage.roots[len(body.spatial) :]
    derived = Derivation(
        stage, {n: axis.extent for n, axis in zip(roots, body.reduce, strict=True)}
    )
    if not is_size(derived.extents[loop]):
        raise ScheduleError("its extent varies; split it by a constant, and factor that part")
    axes: dict[int, Axis] = {}
    renamed: dict[Var, Node] = {}
    for number, each in derived.loops.items():
        extent = index.maximum(each.extent, ZERO) if number == loop else each.extent
        axes[number] = Axis(
            stage.loops[number].name, loop_variable(f"r{id}_{number}", extent), extent
        )
        renamed[each.variable] = axes[number].variable
    values = substitute_all([derived.values[root] for root in roots], renamed)
    moved = {axis.variable: value for axis, value in zip(body.reduce, values, strict=True)}
    guards = map(index.nonnegative, substitute_all(derived.guards, renamed))
    factored = axes.pop(loop)
    spatial = (*body.spatial[:position], factored, *body.spatial[position:])
    extents = tuple(axis.extent for axis in spatial)
    totals = body.combiner.left
    names = [name] if len(totals) == 1 else [f"{name}.{n}" for n in range(len(totals))]
    outputs = tuple(
        Buffer(own, total.dtype, extents, total.dtype.limits, -id)
        for own, total in zip(names, totals, strict=True)
    )
    terms = tuple(substitute_all(body.terms, moved))
    conditions = (*guards, *substitute_all(body.conditions, moved))
    partial = replace(
        body,
        outputs=outputs,
        spatial=spatial,
        results=totals,
        read_order=body.reads,
        reduce=tuple(axes.values()),
        terms=terms,
        conditions=conditions,
        form=body.form and body.form.with_roots(substitute_all(body.form.term_roots, moved), ()),
    )
    return partial, factored
