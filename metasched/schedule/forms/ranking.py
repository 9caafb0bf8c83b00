"""A top-k or a sort as a schedule sees it, and the order in which it puts its terms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import ClassVar, Self

import numpy as np

from metasched.ir.algebra import index
from metasched.ir.algebra.proofs import extreme, proves_nonnegative
from metasched.ir.algebra.simplify import cast, fold, negate, select
from metasched.ir.dtypes import DType, Number
from metasched.ir.nodes import Const, Node, Var
from metasched.ir.operations import Op
from metasched.ir.tensor import Combiner
from metasched.schedule.body import Axis, Body, Form

RADIX_PART = 1 << 14
"""The entries that are one task, where threads share a radix pass."""

_MOST_INSERTED_BY_DEFAULT = 64
# A radix pass goes through 256 counts, whatever it sorts.
_HELD_PER_KEPT, _FEWEST_HELD = 3, 256
_LARGEST_BLOCK = 64


class Method(StrEnum):
    """How a stage ranks one row. `codegen/loop_nests/ranking/` has a file for each."""

    INSERTION = auto()
    COUNTING = auto()
    RADIX = auto()


@dataclass(frozen=True, slots=True)
class Ranking(Form):
    """The totals at `rank` are the terms of that rank, among those of the one reduction axis.

    A term is a pair of an index and a value, and equal values keep their order. A rank that a short
    row has no term for is left unwritten. The terms come in sorted runs of `run`, where they are
    the results of ranked parts.
    """

    noun: ClassVar[str] = "a ranking"
    rank: Var
    largest: bool
    method: Method
    run: Node | None = None

    @property
    def whole_axes(self) -> frozenset[Var]:
        return frozenset((self.rank,))

    @property
    def axes_sharing_terms(self) -> frozenset[Var]:
        return self.whole_axes

    @property
    def settings(self) -> object:
        return self.method.value

    @property
    def outer_roots(self) -> tuple[Node, ...]:
        return () if self.run is None else (self.run,)

    def with_roots(self, term_roots: Sequence[Node], outer_roots: Sequence[Node]) -> Self:
        return replace(self, run=outer_roots[0] if outer_roots else None)

    def rank_axis(self, body: Body) -> Axis:
        return next(axis for axis in body.spatial if axis.variable is self.rank)

    def beats(self, a: Node, b: Node) -> Node:
        """Whether the value `a` comes before `b`, whichever stands first."""
        greater, lesser = (a, b) if self.largest else (b, a)
        exceeds = negate(fold(Op.LE, (greater, lesser), DType.BOOL))
        if not a.dtype.is_float:
            return exceeds
        return fold(Op.AND, (exceeds, negate(fold(Op.ISNAN, (lesser,), DType.BOOL))), DType.BOOL)

    def may_beat(self, a: Node, b: Node) -> Node:
        """One comparison, which holds wherever `beats` does, and else only beside a NaN."""
        return negate(fold(Op.LE, (a, b) if self.largest else (b, a), DType.BOOL))

    def unbeaten(self, dtype: DType) -> Const:
        """A value that none comes before."""
        least, greatest = (-math.inf, math.nan) if dtype.is_float else dtype.limits
        return Const(greatest if self.largest else least, dtype)

    def key(self, value: Node) -> Node:
        """A signed integer of the value's width, which is less for a value that comes earlier."""
        signed = key_type(value.dtype)

        def apply(op: Op, *operands: Node) -> Node:
            return fold(op, operands, signed)

        least, greatest = (Const(limit, signed) for limit in signed.limits)
        if not value.dtype.is_float:
            key = value if value.dtype is signed else apply(Op.XOR, cast(value, signed), least)
            return apply(Op.NOT, key) if self.largest else key
        # Floats order as their magnitudes' bits do. Both zeros have the magnitude 0.
        bits = apply(Op.BITCAST, value)
        magnitude, quiet_nan = apply(Op.AND, bits, greatest), _bits_of(math.nan, value.dtype)
        is_negative = fold(Op.LT, (bits, Const(0, signed)), DType.BOOL)
        sides = (magnitude, apply(Op.NEG, magnitude))
        key = select(is_negative, *(sides if self.largest else sides[::-1]))
        nan_key = Const(-quiet_nan if self.largest else quiet_nan, signed)
        return select(fold(Op.ISNAN, (value,), DType.BOOL), nan_key, key)

    def value_of(self, key: Node, dtype: DType) -> Node:
        """The inverse of `key`, but for the sign of a zero and the bits of a NaN."""
        signed = key.dtype
        least = Const(signed.limits[0], signed)
        if not dtype.is_float:
            rising = fold(Op.NOT, (key,), signed) if self.largest else key
            return rising if dtype is signed else cast(fold(Op.XOR, (rising, least), signed), dtype)
        rising = fold(Op.NEG, (key,), signed) if self.largest else key
        is_negative = fold(Op.LT, (rising, Const(0, signed)), DType.BOOL)
        bits = select(is_negative, fold(Op.SUB, (least, rising), signed), rising)
        return fold(Op.BITCAST, (bits,), dtype)


def key_type(dtype: DType) -> DType:
    return DType(f"int{8 * dtype.itemsize}")


def _bits_of(number: Number, dtype: DType) -> int:
    return int(np.asarray(number, dtype.numpy).view(f"i{dtype.itemsize}"))


def default_method(kept: Node) -> Method:
    """One that takes at most n log n steps, whatever the sizes are."""
    return Method.INSERTION if kept.hi <= _MOST_INSERTED_BY_DEFAULT else Method.RADIX


def longest_row(body: Body) -> Node:
    """A size that bounds the number of terms in each row."""
    rows = {axis.variable: axis.extent for axis in body.spatial}
    return extreme(body.reduce[0].extent, rows, upper=True)


def ranking_lanes(body: Body, vector_bytes: int) -> int:
    """Each value travels with its number, so narrow values fill no more lanes than those do."""
    return max(vector_bytes // max(body.terms[1].dtype.itemsize, 4), 1)


def radix_capacity(kept: Node, longest: Node) -> Node:
    """How many terms a radix sort holds at once. Short of a whole row, it is whole blocks."""
    blocks = index.ceildiv(index.scale(kept, _HELD_PER_KEPT), Const(_LARGEST_BLOCK))
    capacity = index.shift(index.scale(blocks, _LARGEST_BLOCK), _FEWEST_HELD)
    holds_all = proves_nonnegative(index.subtract(capacity, longest), {})
    return longest if holds_all or kept is longest else capacity


def sorts_whole_rows(body: Body, form: Ranking) -> bool:
    """Whether a radix sort would hold all terms at once. Threads can then share its passes."""
    longest = longest_row(body)
    return radix_capacity(form.rank_axis(body).extent, longest) is longest


def counting_type(count: Node) -> DType:
    """The narrower, the more of them a vector holds."""
    return DType.INT32 if count.hi <= DType.INT32.limits[1] else DType.INT64


def ranking_body(body: Body, position: int, *, largest: bool) -> Body:
    """From a body that has the value as its one term, and the ranks along its axis `position`."""
    ranks, (terms,), (value,) = body.spatial[position], body.reduce, body.terms
    form = Ranking(ranks.variable, largest, default_method(ranks.extent))
    value = cast(value, DType.UINT8) if value.dtype is DType.BOOL else value
    pair = cast(terms.variable, counting_type(terms.extent)), value
    left = tuple(Var(f"total{n}", dtype=part.dtype) for n, part in enumerate(pair))
    right = tuple(Var(f"term{n}", dtype=part.dtype) for n, part in enumerate(pair))
    # Lowering needs no combiner. This one gives the first rank, and tells what a comparison costs.
    wins = form.beats(right[1], left[1])
    first = tuple(select(wins, new, old) for old, new in zip(left, right, strict=True))
    identity = Const(0, pair[0].dtype), replace(form, largest=not largest).unbeaten(value.dtype)
    return replace(
        body,
        terms=pair,
        results=tuple(cast(x, output.dtype) for x, output in zip(left, body.outputs, strict=True)),
        combiner=Combiner(left, right, first, identity),
        most_terms=max(terms.extent.hi, 0),
        form=form,
    )
