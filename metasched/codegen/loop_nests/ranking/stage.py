"""A ranking's loops over rows, with the statements of its method inside."""

from collections.abc import Callable, Sequence

from metasched.codegen.loop_nests.loops import StageLoops, outside_of
from metasched.codegen.loop_nests.ranking.counting import by_counting
from metasched.codegen.loop_nests.ranking.insertion import across_rows, by_insertion
from metasched.codegen.loop_nests.ranking.radix import by_radix
from metasched.codegen.loop_nests.ranking.row import Row
from metasched.codegen.statements import Statement, Store, guarded
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import cast, substitute, substitute_all
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Node
from metasched.schedule.analysis.nest import NestLoop
from metasched.schedule.forms.ranking import Method, Ranking, longest_row, ranking_lanes
from metasched.schedule.state import LoopKind

_METHODS = {Method.INSERTION: by_insertion, Method.COUNTING: by_counting, Method.RADIX: by_radix}


def lower_ranking(
    stage: StageLoops,
    form: Ranking,
    vector_bytes: int,
    lower_attached: Callable[[int], Statement],
    takes_part: Sequence[Node] = (),
) -> Statement:
    """On a GPU, `takes_part` are the guards that leave each row to one thread."""
    own, body = stage.nest.stage, stage.nest.stage.body
    (ranks,) = [x for x in stage.loops if x.site.loop == own.roots[body.point.index(form.rank)]]
    (terms,) = [each for each in stage.loops if each.reduces]
    rows = [each for each in stage.loops if each not in (ranks, terms)]
    row, guards = _row(stage, form, terms, ranks, vector_bytes), stage.spatial_guards
    inner = [each for each in rows if each.kind is LoopKind.VECTOR]
    if inner:
        (lanes,) = inner
        statement = across_rows(
            row, lanes.value, lanes.extent.hi, lambda step: stage.around(inner, guards, step)
        )
    else:
        statement = _METHODS[form.method](row)
    statement = guarded([*takes_part, index.shift(row.kept, -1)], statement)
    outer = rows[: len(rows) - len(inner)]
    statement = stage.around(outer, guards, statement, inner, lower_attached)
    return guarded(outside_of(guards, rows), statement)


def _row(
    stage: StageLoops, form: Ranking, terms: NestLoop, ranks: NestLoop, vector_bytes: int
) -> Row:
    body, values = stage.nest.stage.body, stage.nest.values
    assert body.combiner
    totals, (axis,) = body.combiner.left, body.reduce
    # Their loops give way to the method's, so these two axes stay variables.
    rows = {own: value for own, value in values.items() if own not in (axis.variable, form.rank)}
    position, value, length, *results = stage.flat(
        substitute_all((*body.terms, axis.extent, *body.results), rows)
    )
    offset = stage.offset_at(substitute_all(body.point, rows))

    def finish(rank: Node, number: Node, found: Node) -> Statement:
        found_at = substitute(position, {axis.variable: cast(number, DType.INT64)})
        known = {form.rank: rank, totals[0]: found_at, totals[1]: found}
        place, *stored = substitute_all((offset, *results), known)
        return Store(stage.outputs, place, tuple(stored))

    return Row(
        form,
        value.dtype,
        length,
        longest_row(body),
        form.rank_axis(body).extent,
        terms.kind,
        ranking_lanes(body, vector_bytes) if terms.kind is LoopKind.VECTOR else 1,
        ranks.kind,
        lambda number: substitute(value, {axis.variable: number}),
        finish,
    )
