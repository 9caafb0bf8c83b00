"""What a ranking's loops may be. Inside those over rows, the stage's method takes over."""

from typing import NamedTuple

from metasched.errors import ScheduleError
from metasched.ir.algebra.simplify import substitute
from metasched.ir.nodes import ZERO
from metasched.schedule.analysis.nest import Nest, NestLoop, Window
from metasched.schedule.forms.ranking import Method, Ranking, sorts_whole_rows
from metasched.schedule.state import LoopKind

MOST_RANKS_IN_REGISTERS = 32

_KINDS_OF_TERMS = (LoopKind.SERIAL, LoopKind.UNROLLED, LoopKind.VECTOR)


class RankingLoops(NamedTuple):
    """`across` is a vectorized loop over rows, each of which then has a lane to itself."""

    terms: NestLoop
    ranks: NestLoop
    across: NestLoop | None


def ranking_loops(nest: Nest, form: Ranking) -> RankingLoops:
    """Raises a `ScheduleError` unless the stage can run in these loops."""
    stage, body = nest.stage, nest.stage.body
    position, kept = body.point.index(form.rank), form.rank_axis(body).extent
    by_number = {loop.site.loop: loop for loop in nest.loops}
    terms, ranks = by_number.get(stage.roots[-1]), by_number.get(stage.roots[position])
    if not terms or not ranks:
        raise ScheduleError(
            f"the loops over the terms and the ranks of {stage.name!r} cannot be split or fused; "
            "rank_parts cuts its rows into parts"
        )
    may_share = form.method is Method.RADIX and sorts_whole_rows(body, form)
    is_allowed = ranks.kind is LoopKind.SERIAL or (may_share and ranks.kind is LoopKind.PARALLEL)
    if not is_allowed or terms.kind not in _KINDS_OF_TERMS:
        raise ScheduleError(
            f"one thread finds all ranks of a row of {stage.name!r}, unless it sorts the whole "
            "row by radix, in parallel; rank_parts makes more rows"
        )
    if nest.region[position] != Window(ZERO, kept):
        raise ScheduleError(f"{stage.name!r} finds all ranks of a row at once, and no tile of them")
    across = next((x for x in nest.loops if x.kind is LoopKind.VECTOR and x is not terms), None)
    if across and (form.method is not Method.INSERTION or kept.hi > MOST_RANKS_IN_REGISTERS):
        raise ScheduleError(
            f"the rows of {stage.name!r} can share vectors only if it keeps at most "
            f"{MOST_RANKS_IN_REGISTERS} ranks, by insertion"
        )
    if across and across.variable in substitute(body.reduce[0].extent, nest.values).variables:
        raise ScheduleError(f"the rows of {stage.name!r} differ in length, so share no vectors")
    return RankingLoops(terms, ranks, across)
