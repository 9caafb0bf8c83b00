"""Users' own reducers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from metasched.errors import WorkloadError
from metasched.ir import limits
from metasched.ir.algebra.simplify import all_of, select
from metasched.ir.dtypes import DType, Number
from metasched.ir.expr import Expr, Operand, as_expr, convert
from metasched.ir.language.laws import check_laws, keeps_identity
from metasched.ir.language.reductions import Axes, Reduced, reduce
from metasched.ir.nodes import Call, Const, Var, postorder
from metasched.ir.operations import Op
from metasched.ir.tensor import Combiner, ReductionKind


class Reducer:
    """Called like `sum`, with a value or a tuple of them. Each component keeps its type."""

    def __init__(
        self,
        combine: Callable[[Any, Any], Any],
        identity: Number | Sequence[Number],
        commutative: bool = True,
    ) -> None:
        self._combine = combine
        self.commutative = bool(commutative)
        self._takes_tuples = isinstance(identity, tuple | list)
        self.identity = tuple(identity) if isinstance(identity, Sequence) else (identity,)
        if not callable(combine):
            raise WorkloadError("a reducer needs a function of two partial results")
        numbers = (isinstance(as_expr(each).node, Const) for each in self.identity)
        if not 0 < len(self.identity) <= limits.MAX_TUPLE or not all(numbers):
            raise WorkloadError(f"an identity is a number, or a tuple of 1 to {limits.MAX_TUPLE}")

    def __call__(
        self, expr: Operand | Sequence[Operand], axis: Axes, where: Operand | None = None
    ) -> Any:
        values = self._components(expr, "is given")
        dtypes = [value.dtype for value in values]
        nodes = [value.node for value in values]
        results = reduce(ReductionKind.CUSTOM, nodes, dtypes, axis, where, self.combiner(dtypes))
        return results if self._takes_tuples else results[0]

    def combiner(self, dtypes: Sequence[DType]) -> Combiner:
        computed = [dtype.computed_as for dtype in dtypes]
        left, right = (
            tuple(Var.unique(f"{side}{n}", dtype.limits, dtype) for n, dtype in enumerate(computed))
            for side in "xy"
        )
        sides = [
            tuple(map(Expr, side)) if self._takes_tuples else Expr(side[0])
            for side in (left, right)
        ]
        results = self._components(self._combine(*sides), "combines to")
        for result, dtype in zip(results, computed, strict=True):
            if result.dtype.is_float and not dtype.is_float:
                raise WorkloadError(f"the reducer makes floats of {dtype} values")
        nodes = tuple(convert(r.node, dtype) for r, dtype in zip(results, computed, strict=True))
        for node in postorder(nodes):
            if node.reads or isinstance(node, Reduced) or not node.variables <= {*left, *right}:
                raise WorkloadError("a reducer may use only its two arguments and numbers")
        identity = tuple(map(_identity_as, self.identity, computed))
        combiner = Combiner(left, right, nodes, identity, self.commutative)
        return combiner if keeps_identity(combiner) else _skipping_identities(combiner)

    def _components(self, given: Any, verb: str) -> list[Expr]:
        listed = given if isinstance(given, tuple | list) else (given,)
        if len(listed) != len(self.identity):
            raise WorkloadError(
                f"the reducer {verb} {len(listed)} values; its identity has {len(self.identity)}"
            )
        return [as_expr(each) for each in listed]


def _skipping_identities(combiner: Combiner) -> Combiner:
    """Only where both sides are the identity, so that an identity that is wrong still shows."""
    pairs = zip(combiner.left + combiner.right, combiner.identity * 2, strict=True)
    idle = all_of(Call(Op.EQ, pair, DType.BOOL) for pair in pairs)
    results = map(partial(select, idle), combiner.identity, combiner.results)
    return replace(combiner, results=tuple(results))


def _identity_as(number: Number, dtype: DType) -> Const:
    if dtype.is_float:
        return Const(float(number), dtype)
    low, high = dtype.limits
    if abs(number) == float("inf"):
        return Const(high if number > 0 else low, dtype)
    if not (low <= number <= high and number == int(number)):
        raise WorkloadError(f"the identity {number} is not a value of {dtype}")
    return Const(int(number), dtype)


def reducer(
    combine: Callable[[Any, Any], Any],
    identity: Number | Sequence[Number],
    check: bool = True,
    commutative: bool = True,
) -> Reducer:
    """An associative reducer over a value or a tuple.

    If it is not `commutative`, its first argument always holds the earlier terms, in the row-major
    order of the reduction's axes.

    The laws are tried on numbers, within rounding, unless `check` is false. A reducer that breaks
    them gives results that depend on the schedule.
    """
    made = Reducer(combine, identity, commutative)
    if check:
        check_laws(made.combiner, made.identity)
    return made
