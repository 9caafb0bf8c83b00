"""Finding a chain of reductions: a maximum, and the sums of exponentials that it keeps in range.

    peak[i]  = max(x[i, k] for k)
    total[i] = sum(exp(x[i, k] - peak[i]) for k)
    y[i, d]  = sum(exp(x[i, k] - peak[i]) / total[i] * v[k, d] for k)

The elementwise stages between them are looked through, so it does not matter how they were cut.
All of them must leave out the same terms, by `where=` or by their lengths.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from metasched.errors import ScheduleError
from metasched.ir.algebra import index
from metasched.ir.algebra.paths import paths_to
from metasched.ir.algebra.simplify import fold, negate, rewrite, substitute_all
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ONE, ZERO, Call, Const, Load, Node, Var, loads_in, postorder
from metasched.ir.operations import Op
from metasched.schedule.body import Body, Role
from metasched.schedule.state import StageState, State

_MOST_FACTORS = 64


class Factor(NamedTuple):
    """`op` says whether it multiplies or divides.

    With `SELECT` it is a condition, without which the product of the factors before it becomes 0.
    """

    op: Op
    value: Node


class WeightedSum(NamedTuple):
    """The sum of `exp(x - shift)` times all factors. Only the `varying` ones change along it."""

    shift: Node
    varying: tuple[Factor, ...]
    fixed: tuple[Factor, ...]


class Link(NamedTuple):
    """An earlier reduction of the chain. Without a `sum` it is the maximum.

    `result` is what it stores, in terms of its `total`.
    """

    stage: StageState
    sum: WeightedSum | None
    total: Var
    result: Node


class Chain(NamedTuple):
    """All is in terms of the last sum's axes. `links` has each after those that it reads.

    The terms are those below `length` that meet the `conditions`. That length is fixed for a call.
    """

    exponent: Node
    links: dict[Load, Link]
    last: WeightedSum
    results: tuple[Node, ...]
    length: Node
    conditions: tuple[Node, ...]

    @property
    def variables(self) -> frozenset[Var]:
        """The axes on which a term's weight depends."""
        return self.exponent.variables.union(*(each.variables for each in self.conditions))

    @property
    def sums(self) -> list[WeightedSum]:
        return [*(link.sum for link in self.links.values() if link.sum), self.last]


def chain_ending_in(state: State, stage: StageState) -> Chain:
    """Raises a `ScheduleError` that says why there is none."""
    if not _is_plain(stage.body, Op.ADD):
        raise ScheduleError("it must be a float sum over one axis")
    refusal = ScheduleError("its terms depend on no maximum over an axis of the same length")
    for peak in _maxima_before(state, stage):
        try:
            return _Matcher(state, stage.body, peak).chain()
        except ScheduleError as error:
            refusal = error
    raise refusal


def _is_plain(body: Body, op: Op) -> bool:
    """Whether the body combines floats by `op`, over one axis."""
    if body.combiner is None or body.form or body.is_ordered or len(body.reduce) != 1:
        return False
    left, right, dtype = body.combiner.left, body.combiner.right, body.terms[0].dtype
    return dtype.is_float and body.combiner.results == (Call(op, left + right, dtype),)


def _maxima_before(state: State, stage: StageState) -> Iterator[StageState]:
    """Those that it reads, directly or through elementwise stages."""
    reached = dict.fromkeys(state.producers(stage))
    pending, length = list(reached), stage.body.reduce[0].extent
    for id in pending:
        producer = state.stages[id]
        if producer.body.is_elementwise:
            fresh = [each for each in state.producers(producer) if each not in reached]
            reached.update(dict.fromkeys(fresh))
            pending += fresh
        elif _is_plain(producer.body, Op.MAX) and (
            producer.body.is_ragged or producer.body.reduce[0].extent is length
        ):
            yield producer


def _as_conditions(body: Body) -> tuple[Node, tuple[Node, ...]]:
    """A length that differs between rows becomes a condition on the whole axis that is read."""
    (axis,) = body.reduce
    if not body.is_ragged:
        return axis.extent, body.conditions
    is_exact = all(not node.dtype.is_float for node in postorder((axis.extent,)))
    if not is_exact or any(buffer.role is not Role.INPUT for buffer in axis.extent.reads):
        raise ScheduleError("a length from data must be made of integer inputs")
    paths = paths_to([(body.terms[0], body.conditions)], lambda node: node.reads)
    for load, path in paths.items():
        # The bounds checks keep every row's length within what each of its terms reads.
        if isinstance(load, Load) and not path and axis.variable in load.args:
            whole = load.source.extents[load.args.index(axis.variable)]
            is_term = fold(Op.LT, (axis.variable, axis.extent), DType.BOOL)
            return index.minimum(whole, Const(max(axis.extent.hi, 0))), (is_term,)
    raise ScheduleError("with a length that differs between rows, each term must read at its index")


class _Matcher:
    def __init__(self, state: State, last: Body, peak: StageState) -> None:
        self._last, self._peak = last, peak
        self._axis = last.reduce[0]
        self._links: dict[Load, Link] = {}
        self._exponent: Node | None = None
        # The writer of each buffer that cannot be computed before the maximum is.
        self._dependent = dict.fromkeys(peak.body.outputs, peak)
        for stage in (state.stages[id] for id in state.order):
            if not self._dependent.keys().isdisjoint(stage.body.reads):
                self._dependent.update(dict.fromkeys(stage.body.outputs, stage))

    def chain(self) -> Chain:
        last = self._weighted_sum(*self._expanded(self._last.terms))
        results = self._expanded(self._last.results)
        self._link_all(results)
        assert self._exponent
        return Chain(self._exponent, self._links, last, tuple(results), *_as_conditions(self._last))

    def _depends(self, node: Node) -> bool:
        return not self._dependent.keys().isdisjoint(node.reads)

    def _expanded(self, roots: Sequence[Node]) -> list[Node]:
        """With the formulas of the elementwise stages that depend on the maximum."""

        def expand(node: Node) -> Node:
            if not isinstance(node, Load) or node.source not in self._dependent:
                return node
            body = self._dependent[node.source].body
            if not body.is_elementwise:
                return node
            result = body.results[body.outputs.index(node.source)]
            return self._expanded(substitute_all([result], _point_of(body, node)))[0]

        return rewrite(roots, expand, self._depends)

    def _weighted_sum(self, term: Node) -> WeightedSum:
        shift, varying, fixed = None, [], []
        for factor in _factors(term):
            match factor:
                case Factor(_, value) if self._axis.variable not in value.variables:
                    fixed.append(factor)
                case Factor(_, value) if not self._depends(value):
                    varying.append(factor)
                case Factor(Op.MUL, Call(Op.EXP, (Call(Op.SUB, (x, by)),))) if (
                    shift is None and self._axis.variable not in by.variables
                ):
                    self._require_exponent(x)
                    shift = by
                case Factor(Op.MUL, Call(Op.SELECT) as choice) if shift is None:
                    shift, _, inside = self._sum_unless_zeroed(choice)
                    fixed[:0] = inside
                case _:
                    raise self._not_a_product()
        if shift is None:
            raise self._not_a_product()
        self._link_all([shift, *(factor.value for factor in fixed)])
        return WeightedSum(shift, tuple(varying), tuple(fixed))

    def _sum_unless_zeroed(self, choice: Call) -> WeightedSum:
        """For a `where` that makes all of a row's weights 0, as when the whole row is masked."""
        match choice.args:
            case condition, kept, Const(0):
                pass
            case zeroes, Const(0), kept:
                condition = negate(zeroes)
            case _:
                raise self._not_a_product()
        weighted = self._weighted_sum(kept)
        # The blocks would read a varying factor without the `where` that may keep it in bounds.
        if weighted.varying or self._axis.variable in condition.variables:
            raise self._not_a_product()
        return weighted._replace(fixed=(*weighted.fixed, Factor(Op.SELECT, condition)))

    def _not_a_product(self) -> ScheduleError:
        return ScheduleError(
            f"each term must be one exp(x - {self._peak.name}) times factors that are the same "
            f"for all terms, or do not depend on {self._peak.name!r}"
        )

    def _require_exponent(self, x: Node) -> None:
        self._exponent = self._exponent or x
        if x is not self._exponent or self._depends(x):
            raise ScheduleError(f"{self._peak.name!r} is not the maximum of the exponents")

    def _link_all(self, roots: Sequence[Node]) -> None:
        for load in loads_in(roots):
            if load.source in self._dependent and load not in self._links:
                self._links[load] = self._link(load)

    def _link(self, load: Load) -> Link:
        stage = self._dependent[load.source]
        body, is_peak = stage.body, stage is self._peak
        if not (is_peak or _is_plain(body, Op.ADD)) or not self._reads_own_row(load):
            raise ScheduleError(f"it reads {stage.name!r}, which is no total of the same row")
        assert body.combiner
        total = Var.unique(stage.name, body.terms[0].dtype.limits, body.terms[0].dtype)
        renamed = _point_of(body, load) | {
            body.reduce[0].variable: self._axis.variable,
            body.combiner.left[0]: total,
        }
        extent, *conditions = substitute_all((body.reduce[0].extent, *body.conditions), renamed)
        if extent is not self._axis.extent or tuple(conditions) != self._last.conditions:
            raise ScheduleError(f"{stage.name!r} has another length, or another `where`")
        stored = body.results[body.outputs.index(load.source)]
        term, result = self._expanded(substitute_all((body.terms[0], stored), renamed))
        if is_peak:
            self._require_exponent(term)
        weighted = None if is_peak else self._weighted_sum(term)
        self._link_all([result])
        return Link(stage, weighted, total, result)

    def _reads_own_row(self, load: Load) -> bool:
        """Such a read lies inside its buffer at every point, whatever `where` it stands under."""
        extents = {axis.variable: axis.extent for axis in self._last.spatial} | {ZERO: ONE}
        pairs = zip(load.args, load.source.extents, strict=True)
        return all(extents.get(subscript) is extent for subscript, extent in pairs)


def _point_of(body: Body, load: Load) -> dict[Var, Node]:
    return {axis.variable: at for axis, at in zip(body.spatial, load.args, strict=True)}


def _factors(term: Node) -> list[Factor]:
    factors: list[Factor] = []
    pending = [term]
    while pending:
        match node := pending.pop():
            case Call(Op.MUL, (a, b)) if len(factors) < _MOST_FACTORS:
                pending += [b, a]
            case Call(Op.DIV, (a, b)):
                factors.append(Factor(Op.DIV, b))
                pending.append(a)
            case _:
                factors.append(Factor(Op.MUL, node))
    return factors
