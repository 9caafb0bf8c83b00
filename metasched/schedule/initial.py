"""The bodies with which every schedule of a workload starts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from metasched.ir.algebra import index
from metasched.ir.algebra.proofs import proves_nonnegative
from metasched.ir.algebra.simplify import cast, fold, negate, rewrite, select, substitute_all
from metasched.ir.bounds.domain import Domain
from metasched.ir.dtypes import DType, Number
from metasched.ir.nodes import ONE, ZERO, Call, Const, Dim, Load, Node, Var, counter, loads_in
from metasched.ir.operations import Op
from metasched.ir.tensor import (
    Combiner,
    Definition,
    Previous,
    Recurrence,
    Reduction,
    ReductionKind,
    Tensor,
    normalize,
)
from metasched.schedule.body import Axis, Body, Buffer, Role
from metasched.schedule.forms.ranking import ranking_body
from metasched.schedule.forms.recurrence import Recurrent
from metasched.schedule.forms.scan import Scan
from metasched.schedule.forms.scatter import ScatterForm
from metasched.workload import Workload

_OPS = {
    ReductionKind.SUM: (Op.ADD, Op.OR),
    ReductionKind.PROD: (Op.MUL, Op.AND),
    ReductionKind.MAX: (Op.MAX, Op.OR),
    ReductionKind.MIN: (Op.MIN, Op.AND),
}


@lru_cache(maxsize=16)
def buffers_of(workload: Workload) -> dict[Tensor, Buffer]:
    slots = {tensor: slot for slot, tensor in enumerate(workload.inputs + workload.outputs)}
    computed = [tensor for definition in workload.definitions for tensor in definition.outputs]
    updated_slots = {old: slots[new] for new, old in workload.in_place.items()}
    buffers: dict[Tensor, Buffer] = {}
    for order, tensor in enumerate((*workload.inputs, *computed)):
        role, constant, roots = Role.INPUT, tensor.constant, tensor.extents
        if tensor.definition:
            role, roots = (
                Role.OUTPUT if tensor in slots else Role.TEMPORARY,
                roots + tensor.definition.roots,
            )
            is_state = isinstance(tensor.definition.value, Previous | Recurrence)
            constant = (
                not is_state
                and role is Role.TEMPORARY
                and all(buffers[t].constant for r in roots for t in r.reads)
            )
        constant &= not any(isinstance(v, Dim) for root in roots for v in root.variables)
        extents = tuple(normalize(extent, workload.dims) for extent in tensor.extents)
        name, slot = workload.names[tensor], slots.get(tensor, -1)
        buffers[tensor] = Buffer(
            name,
            tensor.dtype,
            extents,
            tensor.value_range,
            order,
            role,
            slot,
            constant,
            updates=buffers[workload.in_place[tensor]] if tensor in workload.in_place else None,
            updated_slot=updated_slots.get(tensor),
        )
    return buffers


def initial_body(workload: Workload, definition: Definition) -> Body:
    buffers = buffers_of(workload)
    written = tuple(dict.fromkeys(buffers[load.source] for load in loads_in(definition.roots)))
    domain = Domain(definition, workload.dims, lambda load: Load(buffers[load.source], load.args))
    axes = tuple(Axis(domain.names[v], v, extent) for v, extent in domain.extents.items())
    outputs = tuple(buffers[tensor] for tensor in definition.outputs)
    spatial, reduce = axes[: len(definition.axes)], axes[len(definition.axes) :]
    reduction = definition.value
    if isinstance(reduction, Previous):
        carried = _carried_buffers(workload)[definition]
        point = tuple(axis.variable for axis in spatial)
        return Body(outputs, spatial, tuple(Load(each, point) for each in carried), carried)
    if isinstance(reduction, Recurrence):
        carried = _carried_buffers(workload)[reduction.previous]
        steps = Recurrent(carried, tuple(domain.normalize(reduction.initial)))
        return Body(
            outputs, spatial, tuple(domain.normalize(reduction.values)), written, form=steps
        )
    if not isinstance(reduction, Reduction):
        return Body(outputs, spatial, _unclipped(domain.normalize((reduction,)), spatial), written)
    terms = _unclipped(domain.normalize(reduction.values), spatial)
    conditions = tuple(domain.normalize(reduction.conditions))
    most_terms = math.prod(max(axis.extent.hi, 0) for axis in reduce)
    body = Body(outputs, spatial, (), written, reduce, terms, conditions, most_terms=most_terms)
    if reduction.scan:
        along = spatial[reduction.scan.axis]
        form = Scan(along.variable, reduction.scan.reverse)
        body = replace(body, form=form, most_terms=along.extent.hi)
    if reduction.rank_axis is not None:
        largest = reduction.kind is ReductionKind.LARGEST
        return ranking_body(body, reduction.rank_axis, largest=largest)
    if reduction.kind in (ReductionKind.ARGMAX, ReductionKind.ARGMIN):
        start = domain.normalize(reduction.bounds[:1])[0] if len(reduce) == 1 else ZERO
        return _with_position(body, start, greatest=reduction.kind is ReductionKind.ARGMAX)
    if reduction.kind is ReductionKind.LAST:
        return _as_scatter(body, definition, domain)
    combiner = _combiner(reduction, [term.dtype for term in terms])
    results = tuple(map(cast, combiner.left, reduction.dtypes))
    body = replace(body, results=results, combiner=combiner)
    return _as_scatter(body, definition, domain) if reduction.scatter else body


def _as_scatter(body: Body, definition: Definition, domain: Domain) -> Body:
    reduction = definition.value
    assert isinstance(reduction, Reduction) and reduction.scatter
    axes = tuple(domain.counters[axis] for axis in definition.scattered)
    indices = tuple(domain.normalize(list(definition.scattered.values())))
    form = ScatterForm(axes, indices, tuple(domain.normalize(reduction.scatter.initial)))
    # Only inside a reduction's loop is a scattered axis found by its index.
    reduce = body.reduce or (Axis("update", counter(f"a{len(body.axes)}", ONE), ONE),)
    if reduction.kind is not ReductionKind.LAST:
        return replace(body, reduce=reduce, most_terms=form.most_terms(reduce), form=form)
    # The values are only moved, so even 16-bit floats need no totals of their own.
    (term,), (dtype,) = body.terms, reduction.dtypes
    zero = Const(0, dtype.computed_as)
    left, right = _operands([dtype])
    return replace(
        body,
        results=left,
        reduce=reduce,
        terms=(cast(term, dtype),),
        combiner=Combiner(left, right, right, (zero,), commutative=False),
        form=replace(form, initial=(cast((*form.initial, zero)[0], dtype),), replaces=True),
    )


@lru_cache(maxsize=16)
def _carried_buffers(workload: Workload) -> dict[Definition, tuple[Buffer, ...]]:
    """For each stage that gives the state before a step, the buffers of which it is a copy."""
    buffers = buffers_of(workload)
    return {
        previous: tuple(
            replace(buffers[x], name=f"{buffers[x].name}_carried", role=Role.CARRIED)
            for x in previous.outputs
        )
        for previous, *_ in workload.steps.values()
    }


def _unclipped(roots: Sequence[Node], spatial: tuple[Axis, ...]) -> tuple[Node, ...]:
    """Without clamps that an axis never reaches. Ranges show that only if its extent is fixed."""
    extents = {axis.variable: axis.extent for axis in spatial if not isinstance(axis.extent, Const)}
    if not extents:
        return tuple(roots)

    def unclip(node: Node) -> Node:
        if isinstance(node, Call) and node.op is Op.MIN and node.dtype is DType.INT64:
            for subject, bound in (node.args, node.args[::-1]):
                room = None if node.reads else index.exact_difference(bound, subject)
                if room is not None and proves_nonnegative(room, extents):
                    return subject
        return node

    return tuple(rewrite(roots, unclip))


def _operands(dtypes: list[DType]) -> tuple[tuple[Var, ...], tuple[Var, ...]]:
    left = tuple(Var(f"total{n}", dtype=dtype) for n, dtype in enumerate(dtypes))
    return left, tuple(Var(f"term{n}", dtype=dtype) for n, dtype in enumerate(dtypes))


def _losing_value(dtype: DType, *, greatest: bool) -> Number:
    low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return low if greatest else high


def _combiner(reduction: Reduction, dtypes: list[DType]) -> Combiner:
    left, right = _operands(dtypes)
    if written := reduction.combiner:
        renamed = dict(zip(written.left + written.right, left + right, strict=True))
        results = substitute_all(rewrite(written.results, lambda node: node), renamed)
        return replace(written, left=left, right=right, results=tuple(results))
    (dtype,), kind = dtypes, reduction.kind
    identity: Number = int(kind is ReductionKind.PROD)
    if kind in (ReductionKind.MAX, ReductionKind.MIN):
        identity = _losing_value(dtype, greatest=kind is ReductionKind.MAX)
    result = fold(_OPS[kind][dtype is DType.BOOL], left + right, dtype)
    return Combiner(left, right, (result,), (Const(identity, dtype),))


def _with_position(body: Body, start: Node, *, greatest: bool) -> Body:
    """The position breaks ties, which makes `argmax` commutative: any order finds the first."""
    flat: Node = ZERO
    for axis in body.reduce:
        flat = index.add(index.multiply(flat, axis.extent), axis.variable)
    counted_as = DType.INT32 if body.most_terms < DType.INT32.limits[1] else DType.INT64
    (value,) = body.terms
    left, right = _operands([counted_as, value.dtype])

    def boolean(op: Op, *operands: Node) -> Node:
        return fold(op, operands, DType.BOOL)

    def holds_out(a: Node, b: Node) -> Node:
        ordered = boolean(Op.LE, b, a) if greatest else boolean(Op.LE, a, b)
        return boolean(Op.OR, ordered, boolean(Op.ISNAN, a)) if a.dtype.is_float else ordered

    earlier = boolean(Op.LT, right[0], left[0])
    challenges = boolean(Op.OR, negate(holds_out(left[1], right[1])), earlier)
    wins = boolean(Op.AND, holds_out(right[1], left[1]), challenges)
    nowhere = Const(counted_as.limits[1], counted_as)
    identity = (nowhere, Const(_losing_value(value.dtype, greatest=greatest), value.dtype))
    chosen = tuple(select(wins, new, old) for old, new in zip(left, right, strict=True))
    found = index.add(cast(left[0], DType.INT64), start)
    position = select(boolean(Op.EQ, left[0], nowhere), Const(-1), found)
    return replace(
        body,
        results=(position, cast(left[1], body.outputs[1].dtype)),
        terms=(cast(flat, counted_as), value),
        combiner=Combiner(left, right, chosen, identity),
    )
