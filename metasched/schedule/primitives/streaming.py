"""`stream`, which computes a chain of reductions in one pass over blocks of their axis.

Each block is reduced by itself, with its own maximum:

    peak[i, b]       = max(x[i, b * size + k] for k)
    weights[i, b, k] = exp(x[i, b * size + k] - peak[i, b])
    sum[i, b, d]     = sum(weights[i, b, k] * v[b * size + k, d] for k)

The streamed stage then reduces the blocks' tuples `(peak, sum, ...)`. Of two tuples, the one with
the lower peak has its sums scaled down to the other's. That is associative and commutative, so all
of these are ordinary stages, which every other primitive may go on to change.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from metasched.errors import ScheduleError
from metasched.ir import limits
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import all_of, assuming, fold, select, substitute, substitute_all
from metasched.ir.dtypes import DType
from metasched.ir.nodes import MAX_EXTENT, ONE, TRUE, ZERO, Const, Load, Node, Var, loads_in
from metasched.ir.operations import Op
from metasched.ir.tensor import Combiner
from metasched.schedule.analysis.chains import Chain, Factor, WeightedSum, chain_ending_in
from metasched.schedule.body import Axis, Body, Buffer, loop_variable
from metasched.schedule.primitives.inlining import without_unread
from metasched.schedule.state import StageState, State

_MOST_NAMED = 8


def stream(state: State, stage: StageState, size: int) -> State:
    if not 0 < size <= MAX_EXTENT:
        raise ScheduleError(f"a block must hold 1 to {MAX_EXTENT} terms, not {size}")
    if stage.site or stage.id in state.attached:
        raise ScheduleError("it shares loops with another stage; stream it before placing either")
    if len(stage.body.spatial) + 2 > limits.MAX_RANK:
        raise ScheduleError(f"a stage may have at most {limits.MAX_RANK} axes")
    chain = _required_chain(state, stage)
    blocks = _Blocks(state, stage, chain, size)
    terms = (blocks.peak, *(blocks.sum_of(each.varying) for each in chain.sums))
    has_terms = blocks.has_terms() if chain.conditions else None
    merged, values = _merging_body(stage.body, chain, blocks.axis, terms, has_terms)

    streamed = stage.with_fresh_loops(merged)
    state = state.changed(*blocks.stages, streamed)
    for new in blocks.stages:
        state = state.placed(new.id, stage.id)
    state = without_unread(state, [stage])
    for load, link in chain.links.items():
        state = _taken_over(state, state.stages[stage.id], link.stage.id, load, values[load])
    return _with_readers_after(state, stage)


def _required_chain(state: State, stage: StageState) -> Chain:
    try:
        return chain_ending_in(state, stage)
    except ScheduleError as refusal:
        others = []
        for other in (state.stages[id] for id in state.order):
            with suppress(ScheduleError):
                chain_ending_in(state, other)
                others.append(repr(other.name))
        advice = f". These can be streamed: {', '.join(others[:_MOST_NAMED])}" if others else ""
        raise ScheduleError(f"{refusal}{advice}") from None


class _Blocks:
    """Makes the stages that reduce each block. `axis` counts the blocks."""

    def __init__(self, state: State, stage: StageState, chain: Chain, size: int) -> None:
        self._state, self._stage = state, stage
        self.stages: list[StageState] = []
        (whole,) = stage.body.reduce
        length = index.maximum(chain.length, ZERO)
        width = Const(max(min(size, length.hi), 1))
        self.axis = self._new_axis(f"{whole.name}_block", "b", index.ceildiv(length, width))
        self._inner = self._new_axis(whole.name, "k", width)
        block = self.axis.variable if self.axis.extent.hi > 1 else ZERO
        position = index.add(index.multiply(block, width), self._inner.variable)
        self._in_block = {whole.variable: position}
        exists = index.nonnegative(index.room_below(position, length))
        conditions = (exists, *substitute_all(chain.conditions, self._in_block))
        self._conditions = tuple(each for each in conditions if each is not TRUE)

        x = substitute(chain.exponent, self._in_block)
        self._rows = [axis for axis in stage.body.spatial if axis.variable in chain.variables]
        peak = self._reduction(Op.MAX, -math.inf, x)
        (total,) = peak.results
        self.peak, shift = self._add("peak", replace(peak, results=(total, _finite(total))))
        gap = _apply(Op.SUB, x, shift)
        weight = _exp_of_distance(gap) if _is_void_at_infinity(chain) else _apply(Op.EXP, gap)
        for condition in reversed(self._conditions):
            weight = select(condition, weight, Const(0, x.dtype))
        axes = (*self._rows, self.axis, self._inner)
        (self._weight,) = self._add("weights", Body((), axes, (weight,), ()))

    def sum_of(self, factors: Sequence[Factor]) -> Load:
        values = substitute_all([factor.value for factor in factors], self._in_block)
        moved = [Factor(factor.op, value) for factor, value in zip(factors, values, strict=True)]
        (total,) = self._add("sum", self._reduction(Op.ADD, 0, _times(self._weight, moved)))
        return total

    def has_terms(self) -> Load:
        """1 or 0. The peak does not tell a row without terms from one whose terms are `-inf`."""
        (found,) = self._add("any", self._reduction(Op.MAX, 0, Const(1, self.peak.dtype)))
        return found

    def _new_axis(self, name: str, letter: str, extent: Node) -> Axis:
        return Axis(name, loop_variable(f"{letter}{self._state.next_id}", extent), extent)

    def _reduction(self, op: Op, identity: float, term: Node) -> Body:
        variables = term.variables.union(*(each.variables for each in self._conditions))
        used = [axis for axis in self._stage.body.spatial if axis.variable in variables]
        total, operand = Var("total0", dtype=term.dtype), Var("term0", dtype=term.dtype)
        combined = _apply(op, total, operand)
        return Body(
            outputs=(),
            spatial=(self.axis, *used),
            results=(total,),
            read_order=(),
            reduce=(self._inner,),
            terms=(term,),
            conditions=self._conditions,
            combiner=Combiner((total,), (operand,), (combined,), (Const(identity, term.dtype),)),
            most_terms=self._inner.extent.hi,
        )

    def _add(self, what: str, body: Body) -> list[Load]:
        """Give the body buffers and a stage. The results read them at the body's own point."""
        body = self._idle_without_points(body)
        id, dtype = self._state.next_id + len(self.stages), body.results[0].dtype
        name = self._state.changed(*self.stages).unused_name(f"{self._stage.name}_block_{what}")
        extents = tuple(axis.extent for axis in body.spatial)
        names = [name, f"{name}.finite"][: len(body.results)]
        outputs = tuple(Buffer(each, dtype, extents, dtype.limits, -id) for each in names)
        body = replace(body, outputs=outputs, read_order=_buffers_in(body.roots))
        self.stages.append(StageState.of(id, name, body))
        return [Load(output, body.point) for output in outputs]

    def _idle_without_points(self, body: Body) -> Body:
        """Where the old stage has no points, its reads are never checked, so none may be made."""
        absent = [axis for axis in self._stage.body.spatial if axis not in body.spatial]
        has_points = all_of(index.nonnegative(index.shift(axis.extent, -1)) for axis in absent)
        if has_points is TRUE:
            return body
        if not body.is_elementwise:
            return replace(body, conditions=(has_points, *body.conditions))
        (value,) = body.results
        return replace(body, results=(select(has_points, value, Const(0, value.dtype)),))


def _merging_body(
    body: Body, chain: Chain, blocks: Axis, terms: tuple[Node, ...], has_terms: Load | None
) -> tuple[Body, dict[Node, Node]]:
    """The body that reduces the blocks, and what each link stores in terms of its totals."""
    assert body.combiner
    combiner = _combiner(len(terms), terms[0].dtype, rescales=blocks.extent.hi > 1)
    peak, sums = combiner.left[0], iter(combiner.left[1:])
    any_term = index.nonnegative(index.shift(chain.length, -1))
    if has_terms:
        combiner, terms = _with_flag(combiner), (*terms, has_terms)
        any_term = fold(Op.LT, (Const(0, peak.dtype), combiner.left[-1]), DType.BOOL)
    values: dict[Node, Node] = {}

    def total_of(weighted: WeightedSum) -> Node:
        shift, *fixed = assuming([weighted.shift, *(x.value for x in weighted.fixed)], values)
        gap = _apply(Op.SUB, peak, shift)
        # The gap from the peak to itself is 0 or NaN, and so needs no exponential.
        scale = _apply(Op.ADD, gap, Const(1, gap.dtype)) if shift is peak else _apply(Op.EXP, gap)
        factors = [Factor(x.op, value) for x, value in zip(weighted.fixed, fixed, strict=True)]
        total = _times(next(sums), [Factor(Op.MUL, scale), *factors])
        return select(any_term, total, Const(0, total.dtype))

    for load, link in chain.links.items():
        total = total_of(link.sum) if link.sum else peak
        (values[load],) = assuming([link.result], values | {link.total: total})
    results = assuming(chain.results, values | {body.combiner.left[0]: total_of(chain.last)})
    merged = replace(
        body,
        results=tuple(results),
        read_order=_buffers_in((*terms, *results, *values.values())),
        reduce=(blocks,),
        terms=terms,
        conditions=(),
        combiner=combiner,
        most_terms=blocks.extent.hi,
    )
    return merged, values


def _combiner(count: int, dtype: DType, *, rescales: bool) -> Combiner:
    """For a peak and sums of `exp(x - peak)`. A single block meets only the identity's zeros."""
    left = tuple(Var(f"total{n}", dtype=dtype) for n in range(count))
    right = tuple(Var(f"term{n}", dtype=dtype) for n in range(count))
    gap = _apply(Op.SUB, _finite(left[0]), _finite(right[0]))
    scale, one = _exp_of_distance(gap), Const(1, dtype)
    rises = fold(Op.LT, (gap, Const(0, dtype)), DType.BOOL)
    old_scale, new_scale = select(rises, scale, one), select(rises, one, scale)
    sums = [
        _apply(Op.ADD, _apply(Op.MUL, old, old_scale), _apply(Op.MUL, new, new_scale))
        if rescales
        else _apply(Op.ADD, old, new)
        for old, new in zip(left[1:], right[1:], strict=True)
    ]
    identity = (Const(-math.inf, dtype), *(Const(0, dtype) for _ in sums))
    return Combiner(left, right, (_apply(Op.MAX, left[0], right[0]), *sums), identity)


def _with_flag(combiner: Combiner) -> Combiner:
    """With one more component, which is 1 if any block's is."""
    count, dtype = len(combiner.left), combiner.left[0].dtype
    total, operand = Var(f"total{count}", dtype=dtype), Var(f"term{count}", dtype=dtype)
    return Combiner(
        (*combiner.left, total),
        (*combiner.right, operand),
        (*combiner.results, _apply(Op.MAX, total, operand)),
        (*combiner.identity, Const(0, dtype)),
    )


def _exp_of_distance(gap: Node) -> Node:
    """`exp(-|gap|)`, which cannot overflow, and so takes fewer instructions than `exp(gap)`."""
    return _apply(Op.EXP, _apply(Op.NEG, _apply(Op.ABS, gap)))


def _is_void_at_infinity(chain: Chain) -> bool:
    """Whether an infinite maximum makes every sum NaN, whatever its weights are.

    Only then does an exponent exceed its block's finite peak.
    """
    values: dict[Node, Node] = {}
    for load, link in chain.links.items():
        if link.sum is None:
            infinity = Const(math.inf, link.total.dtype)
            (values[load],) = assuming([link.result], values | {link.total: infinity})
    shifts = assuming([each.shift for each in chain.sums], values)
    return all(isinstance(shift, Const) and shift.value == math.inf for shift in shifts)


def _finite(peak: Node) -> Node:
    """A block in which all is masked must weigh 0, where `-inf - -inf` would make it NaN."""
    largest = float(np.finfo(peak.dtype.value).max)
    at_least = _apply(Op.MAX, peak, Const(-largest, peak.dtype))
    return _apply(Op.MIN, at_least, Const(largest, peak.dtype))


def _taken_over(state: State, stage: StageState, id: int, load: Load, value: Node) -> State:
    """If others still read a link, and its points are the streamed stage's, that stores it too."""
    link, body = state.stages.get(id), stage.body
    point = tuple(ZERO if axis.extent is ONE else axis.variable for axis in body.spatial)
    if link is None or load.args != point or len(link.body.outputs) > 1:
        return state
    if link.site or link.layout or link.alignment or id in state.attached:
        return state
    if stage.layout or stage.alignment or stage.scope != link.scope:
        return state
    both = replace(body, outputs=(*body.outputs, load.source), results=(*body.results, value))
    return without_unread(state.changed(stage._replace(body=both), without=link), [link])


def _with_readers_after(state: State, stage: StageState) -> State:
    """What reads the links that the stage has taken over may still stand before it."""
    late = [stage.id]
    for id in state.order[: state.order.index(stage.id)]:
        if any(producer in late for producer in state.producers(state.stages[id])):
            state = state.placed(id, late[-1], after=True)
            late.append(id)
    return state


def _apply(op: Op, *operands: Node) -> Node:
    return fold(op, operands, operands[0].dtype)


def _times(value: Node, factors: Iterable[Factor]) -> Node:
    for op, operand in factors:
        if op is Op.SELECT:
            value = select(operand, value, Const(0, value.dtype))
        else:
            value = _apply(op, value, operand)
    return value


def _buffers_in(roots: Iterable[Node]) -> tuple[Buffer, ...]:
    return tuple(dict.fromkeys(load.source for load in loads_in(roots)))
