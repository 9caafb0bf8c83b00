"""The kind of a vector's access, told from its offset."""

import pytest

from metasched.ir.algebra import index
from metasched.ir.nodes import Const, Var
from metasched.schedule.analysis.access import (
    Broadcast,
    Contiguous,
    Gather,
    Permuted,
    Strided,
    lane_parts,
    read_kind,
    write_kind,
)

J, K, N = Var("j", (0, 99)), Var("k", (0, 255)), Var("n", (1, 1000))
ROW = index.scale(J, 256)


def quotient(dividend, divisor):
    return index.floordiv(dividend, Const(divisor))


@pytest.mark.parametrize(
    ("along", "read", "write"),
    [
        (Const(3), Broadcast(), Gather(0)),
        (index.shift(K, 5), Contiguous(), Contiguous()),
        (index.scale(K, -1), Strided(-1), Gather(-1)),
        (index.scale(K, 3), Strided(3), Gather(3)),
        (index.scale(K, 5), Gather(5), Gather(5)),
        (index.scale(K, -2), Gather(-2), Gather(-2)),
        (index.multiply(K, N), Gather(None), Gather(None)),
        (index.minimum(K, Const(100)), Gather(None), Gather(None)),
        (quotient(K, 2), Permuted((0, 0, 1, 1, 2, 2, 3, 3)), Gather(None)),
        (quotient(K, 32), Broadcast(), Gather(0)),
        (quotient(index.shift(K, 1), 32), Gather(None), Gather(None)),
        (index.mod(K, Const(32)), Contiguous(), Contiguous()),
        (index.mod(K, Const(12)), Gather(None), Gather(None)),
    ],
)
def test_the_kind_follows_from_the_offset(along, read, write):
    offset = index.add(ROW, along)
    assert (read_kind(offset, K, 8), write_kind(offset, K, 8)) == (read, write)


def test_wider_vectors_cross_a_group_that_narrow_ones_stay_in():
    assert read_kind(quotient(K, 8), K, 8) == Broadcast()
    assert read_kind(quotient(K, 8), K, 16) == Permuted((0,) * 8 + (1,) * 8)


def test_the_shared_part_keeps_the_constant():
    shared = index.shift(ROW, 7)
    assert lane_parts(index.add(shared, quotient(K, 2)), K) == (shared, quotient(K, 2))
