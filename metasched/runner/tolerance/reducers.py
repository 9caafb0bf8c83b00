"""A user's reducer over intervals.

Nothing is known of it but its laws, so this is an estimate where the other bounds are proofs.
Pairs combine in both orders, which lets any tied element win. A reducer that is not commutative is
held to the order of its axes, since both orders would let almost anything pass. A component that
rounds may drift by one rounding for each operation and term, relative to its size with no
cancellation.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from metasched.ir.language.laws import order_dependence
from metasched.ir.nodes import Call, Node, postorder
from metasched.ir.operations import Op
from metasched.ir.reference.exact import Exact
from metasched.ir.reference.operations import Array
from metasched.ir.reference.prefixes import Prefixes
from metasched.ir.reference.semantics import Interval, Semantics, combine
from metasched.ir.summation import MOST_ROUNDINGS
from metasched.ir.tensor import Combiner
from metasched.runner.tolerance.elementwise import ALLOWED_ULP, APPROXIMATE
from metasched.runner.tolerance.extremes import stacked
from metasched.runner.tolerance.intervals import between, hull, is_float, magnitude, widen
from metasched.runner.tolerance.sums import FloatSum, roundoff

_ROUNDINGS = dict.fromkeys((Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.SQRT), 1)
_ROUNDINGS |= dict.fromkeys(APPROXIMATE, 2 * ALLOWED_ULP)


class CustomTotal:
    def __init__(self, semantics: Semantics, combiner: Combiner, length: Any) -> None:
        self._semantics, self._combiner, self._length = semantics, combiner, length
        self._sums = {
            n: FloatSum(result.dtype, length)
            for n, result in enumerate(combiner.results)
            if _is_plain_sum(result, {combiner.left[n], combiner.right[n]})
        }
        self._roundings = [
            0 if n in self._sums else _roundings(result)
            for n, result in enumerate(combiner.results)
        ]
        self._commutes = combiner.commutative and order_dependence(combiner) is None
        self._partials: list[list[Interval]] = []
        self._sizes: list[list[Array]] = []

    def add(self, terms: Sequence[Interval]) -> None:
        for n, total in self._sums.items():
            total.add(terms[n])
        self._partials.append(self._tree(list(terms)))
        if any(self._roundings):
            pairs = zip(terms, self._combiner.identity, strict=True)
            sizes = [_unsigned(value, identity.value) for value, identity in pairs]
            self._sizes.append(Exact().tree(self._combiner, sizes))

    def result(self) -> list[Interval]:
        start = self._identities(self._partials[0][0][0].shape)
        columns = zip(start, *self._partials, strict=True)
        results = self._tree([stacked(list(column)) for column in columns])
        for n, total in self._sums.items():
            results[n] = total.result()
        if any(self._roundings):
            partials = [np.stack(column, -1) for column in zip(*self._sizes, strict=True)]
            for n, size in enumerate(Exact().tree(self._combiner, partials)):
                if self._roundings[n]:
                    results[n] = self._drifted(n, results[n], size, self._length)
        return results

    def of_prefixes(self, terms: Sequence[Interval], prefixes: Prefixes) -> list[Interval]:
        """The results of a scan, in place of `add` and `result`.

        Each term is widened by the error of one combination. That follows what builds up in every
        grouping, as in a product, and lets it fade where the terms do. What remains is the error
        of additions, which kernels make in blocks.
        """
        combiner, shape = self._combiner, terms[0][0].shape
        widened = [widen(x, n) if n else x for x, n in zip(terms, self._roundings, strict=True)]
        results = prefixes.combine(self._either_way, widened)
        results = self._either_way(self._identities(shape), results)
        for n, total in self._sums.items():
            total.add(terms[n], prefixes.reduce)
            results[n] = total.result()
        if any(self._roundings):
            pairs = zip(terms, combiner.identity, strict=True)
            sizes: list[Interval] = [(_unsigned(value, each.value),) for value, each in pairs]
            additions = np.minimum(self._length, MOST_ROUNDINGS)
            for n, (size,) in enumerate(
                prefixes.combine(partial(combine, Exact(), combiner), sizes)
            ):
                if self._roundings[n]:
                    results[n] = self._drifted(n, results[n], size, additions)
        return results

    def _identities(self, shape: tuple[int, ...]) -> list[Interval]:
        """A kernel starts from the identity, which may itself win a tie."""
        return [(np.full(shape, c.value, c.dtype.numpy),) for c in self._combiner.identity]

    def _drifted(self, component: int, value: Interval, size: Array, steps: Any) -> Interval:
        dtype = self._combiner.results[component].dtype
        error = steps * self._roundings[component] * roundoff(dtype)
        allowance = np.fmax(magnitude(value), np.abs(size)) * error
        allowance = np.where((size == value[0]) & np.isinf(size), 0, allowance)
        return between(value[0] - allowance, value[-1] + allowance)

    def _tree(self, columns: list[Interval]) -> list[Interval]:
        while (length := columns[0][0].shape[-1]) > 1:
            even = length - length % 2
            left, right = (
                [tuple(end[..., side:even:2] for end in value) for value in columns]
                for side in (0, 1)
            )
            columns = [
                _joined(pairs, tuple(end[..., even:] for end in value))
                for pairs, value in zip(self._either_way(left, right), columns, strict=True)
            ]
        return [tuple(end[..., 0] for end in value) for value in columns]

    def _either_way(self, left: list[Interval], right: list[Interval]) -> list[Interval]:
        forth = combine(self._semantics, self._combiner, left, right)
        back = combine(self._semantics, self._combiner, right, left) if self._commutes else forth
        results = []
        for a, b, roundings in zip(forth, back, self._roundings, strict=True):
            same = len(a) == len(b) == 1 and np.array_equal(a[0], b[0])
            value = a if same else hull([*a, *b])
            # This grouping may happen to be exact where another rounds.
            results.append(widen(value, 1) if roundings else value)
        return results


def _is_plain_sum(result: Node, operands: set[Node]) -> bool:
    is_sum = isinstance(result, Call) and result.op is Op.ADD
    return is_sum and result.dtype.is_float and set(result.args) == operands


def _roundings(result: Node) -> int:
    """The error that one combination adds, in half ulps. What only decides a choice adds none."""
    nodes = postorder((result,), lambda node: node.dtype.is_float)
    return sum(_ROUNDINGS.get(node.op, 0) for node in nodes if isinstance(node, Call))


def _unsigned(value: Interval, identity: float) -> Array:
    x = value[-1]
    return np.where(np.isfinite(x) & (x != identity), magnitude(value), x) if is_float(x) else x


def _joined(a: Interval, b: Interval) -> Interval:
    ends = (0, -1)[: max(len(a), len(b))]
    return tuple(np.concatenate([a[end], b[end]], -1) for end in ends)
