"""The normal form and the proofs, against brute force."""

import itertools
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metasched.ir.algebra import index
from metasched.ir.algebra.proofs import extreme, proves_nonnegative
from metasched.ir.algebra.simplify import rewrite
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call, Const, Linear, Var, counter
from metasched.ir.operations import Op

EXTENTS = {counter(name, Const(size)): Const(size) for name, size in (("x", 9), ("y", 4), ("z", 3))}
X, Y, Z = EXTENTS
POINTS = [
    dict(zip(EXTENTS, p, strict=True)) for p in itertools.product(range(9), range(4), range(3))
]
MEANINGS = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.FLOORDIV: lambda a, b: a // b if b else 0,
    Op.MOD: lambda a, b: a % b if b else 0,
    Op.MIN: min,
    Op.MAX: max,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
}
ARITHMETIC, COMPARISONS = list(MEANINGS)[:7], list(MEANINGS)[7:]
small = st.integers(-9, 12).map(Const)


def expressions(constants):
    def calls(operands):
        either = st.one_of(operands, constants)
        return st.builds(
            lambda op, a, b: Call(op, (a, b), DType.INT64),
            st.sampled_from(ARITHMETIC),
            operands,
            either,
        )

    return st.recursive(st.sampled_from([X, Y, Z]), calls, max_leaves=8)


def value(node, point):
    match node:
        case Const(number):
            return number
        case Var():
            return point[node]
        case Linear():
            terms = zip(node.args, node.coefficients, strict=True)
            return DType.INT64.wrap(node.offset + sum(value(a, point) * n for a, n in terms))
    return DType.INT64.wrap(MEANINGS[node.op](*(value(arg, point) for arg in node.args)))


def normal(node):
    return rewrite([node], lambda each: each)[0]


@settings(max_examples=600)
@given(
    expressions(st.one_of(small, small, st.sampled_from([2**62, -(2**63), 2**63 - 1]).map(Const)))
)
def test_the_normal_form_keeps_the_value_and_bounds_it_even_when_it_wraps(written):
    simple = normal(written)
    for point in POINTS:
        assert simple.lo <= value(simple, point) == value(written, point) <= simple.hi


@pytest.mark.large
@settings(max_examples=300)
@given(st.sampled_from(COMPARISONS), expressions(small), expressions(small))
def test_comparisons_keep_their_truth(op, a, b):
    written = Call(op, (a, b), DType.BOOL)
    assert all(value(normal(written), point) == value(written, point) for point in POINTS)


@settings(max_examples=300)
@given(expressions(small).map(normal))
def test_extremes_enclose_the_value(node):
    low, high = (
        extreme(node, {Y: EXTENTS[Y], Z: EXTENTS[Z]}, upper=side) for side in (False, True)
    )
    assert (low.variables | high.variables) <= {X}
    assert all(value(low, p) <= value(node, p) <= value(high, p) for p in POINTS)


@settings(max_examples=500)
@given(expressions(small).map(normal), expressions(small).map(normal))
def test_nothing_false_is_proved(node, fact):
    least = min((value(node, point) for point in POINTS if value(fact, point) >= 0), default=None)
    if least is not None:
        assert not proves_nonnegative(
            index.shift(node, -least - 1), EXTENTS, [index.nonnegative(fact)]
        )


def test_no_proof_rests_on_a_constant_that_wrapped():
    """Multiplied out, a goal's constant passes -2**63 and would come back positive."""
    size = counter("size", Const(1 << 40))
    for divisor, offset in itertools.product([2, 3, 4, 5, 16], range(1, 16)):
        goal = index.shift(index.floordiv(size, Const(divisor)), -(offset << 59))
        assert not proves_nonnegative(goal, {})
    assert index.exact_difference(Const(2**63 - 1), Const(-1)) is None


def test_tiled_and_fused_indices_simplify():
    four, tiled = Const(4), index.add(index.scale(X, 4), Y)
    assert (index.floordiv(tiled, four), index.mod(tiled, four)) == (X, Y)
    assert index.add(index.scale(index.floordiv(X, four), 4), index.mod(X, four)) is X
