"""`merge_parts`, which ranks sorted runs by ordinary stages, so that each term can have a thread.

places[term] = sum(how many terms of the run come before it, for each run)
result[rank] = the term whose place is the rank, in whichever run holds it

Both are binary searches, written out as expressions. The time grows with the number of runs, so
many runs are merged in several levels, with `rank_parts` between them.
"""

from collections.abc import Callable
from dataclasses import replace

from metasched.errors import ScheduleError
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import all_of, cast, fold, select, substitute, substitute_all
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ZERO, Const, Load, Node, Var
from metasched.ir.operations import Op
from metasched.ir.tensor import Combiner
from metasched.schedule.body import Body, Buffer
from metasched.schedule.forms.ranking import Ranking, counting_type, longest_row
from metasched.schedule.primitives.ranking import new_axis, ranking_of, require_free_row
from metasched.schedule.state import StageState, State


def merge_parts(state: State, stage: StageState) -> State:
    form, id = ranking_of(stage), state.next_id
    require_free_row(state, stage)
    if form.run is None:
        raise ScheduleError("its terms are not in sorted runs; call rank_parts first")
    name = state.unused_name(f"{stage.name}_places")
    merge = _Merge(stage.body, form, form.run, name, id)
    new = StageState.of(id, name, merge.places())
    if stage.on_demand:
        new = new._replace(site=stage.site)
    return state.changed(new, stage.with_fresh_loops(merge.picks())).placed(id, stage.id)


class _Merge:
    def __init__(self, body: Body, form: Ranking, run: Node, name: str, id: int) -> None:
        self._body, self._form, self._run = body, form, run
        (self._terms,), longest = body.reduce, longest_row(body)
        self._rows = tuple(axis for axis in body.spatial if axis.variable is not form.rank)
        self._own = new_axis(self._terms.name, f"m{id}", longest)
        self._runs = new_axis("run", f"q{id}", index.ceildiv(longest, run))
        self._first = index.multiply(self._runs.variable, run)
        self._has_run = index.nonnegative(index.room_below(self._first, self._terms.extent))
        self._dtype = counting_type(longest)
        extents = (*(axis.extent for axis in self._rows), longest)
        self._places = Buffer(name, self._dtype, extents, self._dtype.limits, -id)

    def places(self) -> Body:
        own, terms = self._own.variable, self._terms

        def key_of(number: Node) -> Node:
            return self._form.key(substitute(self._body.terms[1], {terms.variable: number}))

        def comes_before(number: Node) -> Node:
            keys = key_of(number), key_of(own)
            wins_tie = all_of((fold(Op.EQ, keys, DType.BOOL), _less(number, own)))
            return fold(Op.OR, (_less(*keys), wins_tie), DType.BOOL)

        combiner = self._combiner(Op.ADD)
        return Body(
            (self._places,),
            (*self._rows, self._own),
            combiner.left,
            self._body.reads,
            (self._runs,),
            (cast(self._leading(comes_before), self._dtype),),
            (_less(own, terms.extent), self._has_run),
            combiner,
        )

    def picks(self) -> Body:
        body, rank = self._body, self._form.rank
        assert body.combiner

        def place_of(number: Node) -> Node:
            point = (*(axis.variable for axis in self._rows), number)
            return cast(Load(self._places, point), DType.INT64)

        found = self._in_run(self._leading(lambda number: _less(place_of(number), rank)))
        has_rank = fold(Op.EQ, (place_of(found), rank), DType.BOOL)
        combiner = self._combiner(Op.MAX)
        term = substitute_all(
            body.terms, {self._terms.variable: cast(combiner.left[0], DType.INT64)}
        )
        results = substitute_all(body.results, dict(zip(body.combiner.left, term, strict=True)))
        return replace(
            body,
            results=tuple(results),
            read_order=(self._places, *body.reads),
            reduce=(self._runs,),
            terms=(cast(select(has_rank, found, ZERO), self._dtype),),
            conditions=(self._has_run,),
            combiner=combiner,
            form=None,
        )

    def _leading(self, holds: Callable[[Node], Node]) -> Node:
        """For how many terms of the run the test holds. It holds for the first ones, if any."""
        length = index.minimum(self._run, index.subtract(self._terms.extent, self._first))
        count: Node = ZERO
        for bit in reversed(range(max(self._run.hi, 0).bit_length())):
            longer = index.shift(count, 1 << bit)
            last = index.shift(longer, -1)
            takes_step = all_of((_less(last, length), holds(self._in_run(last))))
            count = select(takes_step, longer, count)
        return count

    def _in_run(self, offset: Node) -> Node:
        """The number of a term. Beyond the run's end, that of its last."""
        inside = index.add(self._first, index.minimum(offset, index.shift(self._run, -1)))
        return index.minimum(inside, index.shift(self._terms.extent, -1))

    def _combiner(self, op: Op) -> Combiner:
        total, term = Var("number", dtype=self._dtype), Var("term0", dtype=self._dtype)
        result = fold(op, (total, term), self._dtype)
        return Combiner((total,), (term,), (result,), (Const(0, self._dtype),))


def _less(a: Node, b: Node) -> Node:
    return fold(Op.LT, (a, b), DType.BOOL)
