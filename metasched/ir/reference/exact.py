"""The reference's own arithmetic: one number for each element, with reductions in float64."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from metasched.ir.nodes import Call
from metasched.ir.reference.operations import Array, operate
from metasched.ir.reference.prefixes import Prefixes
from metasched.ir.reference.products import largest, sum_products
from metasched.ir.reference.semantics import Interval, Products, Steps, Terms, combine
from metasched.ir.tensor import Combiner, Reduction, ReductionKind, Tensor

UFUNCS: dict[ReductionKind, np.ufunc] = {
    ReductionKind.SUM: np.add,
    ReductionKind.PROD: np.multiply,
    ReductionKind.MAX: np.maximum,
    ReductionKind.MIN: np.minimum,
}


def identities(reduction: Reduction) -> list[Array]:
    """What stands for a term that does not count, for each of the reduction's values."""
    if reduction.combiner:
        return [np.asarray(c.value, c.dtype.numpy) for c in reduction.combiner.identity]
    dtype = reduction.values[0].dtype
    least, greatest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    match reduction.kind:
        case ReductionKind.MAX | ReductionKind.ARGMAX:
            identity = least
        case ReductionKind.MIN | ReductionKind.ARGMIN:
            identity = greatest
        case kind:
            identity = int(kind is ReductionKind.PROD)
    return [np.asarray(identity, dtype.numpy)]


def take_last(x: Array, positions: Array) -> Array:
    """One element of each row."""
    return np.take_along_axis(x, np.expand_dims(positions, -1), -1)[..., 0]


class Exact:
    def call(self, node: Call, operands: Sequence[Interval]) -> Interval:
        return (operate(node.op, node.dtype, *(operand[0] for operand in operands)),)

    def gather(self, source: Interval, indices: Sequence[Interval]) -> Interval:
        return (source[0][tuple(index[0] for index in indices)],)

    def fold(self, reduction: Reduction, parts: Iterable[Terms], length: int) -> Sequence[Interval]:
        if reduction.combiner:
            partials = [self.tree(reduction.combiner, _counted(reduction, part)) for part in parts]
            stacked = [np.stack(column, -1) for column in zip(*partials, strict=True)]
            return [(x,) for x in self.tree(reduction.combiner, stacked)]
        if reduction.kind not in UFUNCS:
            return _first_extreme(reduction, parts)
        ufunc, dtype = UFUNCS[reduction.kind], reduction.values[0].dtype
        wide = accumulated_as(reduction)
        totals = [ufunc.reduce(_counted(reduction, part)[0], -1, wide) for part in parts]
        return [(np.asarray(ufunc.reduce(totals, 0, wide), dtype.numpy),)]

    def scan(self, reduction: Reduction, terms: Terms, prefixes: Prefixes) -> Sequence[Interval]:
        counted = _counted(reduction, terms)
        if reduction.combiner:
            both = functools.partial(combine, self, reduction.combiner)
            return prefixes.combine(both, [(x,) for x in counted])
        totals = prefixes.reduce(UFUNCS[reduction.kind], counted[0], accumulated_as(reduction))
        return [(np.asarray(totals, reduction.values[0].dtype.numpy),)]

    def contract(
        self, reduction: Reduction, parts: Iterable[Products], length: int
    ) -> Interval | None:
        dtype = reduction.values[0].dtype
        total: Any = 0
        for part in parts:
            factors = [factor[0] for factor in part.factors]
            fits = dtype.is_float or math.prod(map(largest, factors)) * part.length < 1 << 53
            partial = sum_products(factors, part.rank, part.length, float if fits else np.int64)
            total = total + (partial if dtype.is_float else partial.astype(np.int64))
        result = np.asarray(total).astype(dtype.numpy)
        # An excluded infinity or NaN, multiplied by its condition, would not vanish.
        return (result,) if np.isfinite(result).all() else None

    def rank(self, terms: Interval, largest: bool) -> list[Interval]:
        (values,) = terms
        if largest:  # Turned round twice, equal terms are in their old order again.
            order = values.shape[-1] - 1 - np.argsort(values[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(values, kind="stable")
        return [(order,), (np.take_along_axis(values, order, -1),)]

    def follow(self, steps: Steps) -> Iterator[Mapping[Tensor, Interval]]:
        state = [value[0] for value in steps.initial()] if steps.blocks else []
        for block in steps.blocks:
            taken = steps.in_order(block, state)
            state = [taken[tensor][-1] for tensor in steps.results[: len(state)]]
            yield {tensor: (stacked[:, 0],) for tensor, stacked in taken.items()}

    def tree(self, combiner: Combiner, columns: list[Array]) -> list[Array]:
        """Combine neighbours until one is left, so that terms stay in their order."""
        while (length := columns[0].shape[-1]) > 1:
            even = length - length % 2
            left, right = ([(x[..., side:even:2],) for x in columns] for side in (0, 1))
            pairs = zip(combine(self, combiner, left, right), columns, strict=True)
            columns = [np.concatenate([pair[0], x[..., even:]], -1) for pair, x in pairs]
        return [x[..., 0] for x in columns]


def accumulated_as(reduction: Reduction) -> Any:
    dtype = reduction.values[0].dtype
    rounds = dtype.is_float and reduction.kind in (ReductionKind.SUM, ReductionKind.PROD)
    return np.float64 if rounds else dtype.numpy


def _counted(reduction: Reduction, part: Terms) -> list[Array]:
    if part.active is None:
        return [value[0] for value in part.values]
    pairs = zip(part.values, identities(reduction), strict=True)
    return [np.where(part.active[0], value[0], identity) for value, identity in pairs]


def _first_extreme(reduction: Reduction, parts: Iterable[Terms]) -> list[Interval]:
    def winners(values: Array, active: Array | None, positions: Array) -> list[Array]:
        pick = np.argmax if reduction.kind is ReductionKind.ARGMAX else np.argmin
        first = pick(values, -1)
        if active is None:
            return [
                take_last(values, first),
                np.ones_like(first, bool),
                take_last(positions, first),
            ]
        # An excluded term wins only by a tie with the identity, and then so does every other.
        first = np.where(take_last(active, first), first, active.argmax(-1))
        return [take_last(x, first) for x in (values, active, positions)]

    partials = []
    for part in parts:
        assert part.positions is not None
        active = part.active[0] if part.active else None
        partials.append(winners(_counted(reduction, part)[0], active, part.positions))
    best, found, position = winners(*(np.stack(x, -1) for x in zip(*partials, strict=True)))
    return [(np.where(found, position, -1),), (best,)]
