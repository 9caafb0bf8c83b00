"""A cache is appended to in place only where that gives what the graph means."""

import numpy as np
import pytest

from networks import Builder
from support.decoders import Judge, compiled_with, floats, named


def _old_and_new(net, past, x):
    whole = net.Concat(past, x, axis=1)
    return whole, net.Sub(net.ReduceSum(whole, [1]), net.Mul(net.ReduceSum(past, [1]), 0.5))


def _whole_as_an_output(net, past, x):
    whole = net.Concat(past, net.Relu(x), axis=1)
    return whole, whole


def _rows_beside_the_whole(net, past, x):
    rows = net.Exp(x)
    whole = net.Concat(past, rows, axis=1)
    return whole, net.Add(rows, net.ReduceSum(whole, [1]))


def _rows_from_the_past(net, past, x):
    whole = net.Concat(past, net.Add(x, net.ReduceSum(past, [1])), axis=1)
    return whole, net.Neg(whole)


def _in_front(net, past, x):
    whole = net.Concat(x, past, axis=1)
    return whole, net.Neg(whole)


def _three_parts(net, past, x):
    whole = net.Concat(past, x, net.Neg(x), axis=1)
    return whole, net.Abs(whole)


def _two_concatenations(net, past, x):
    return net.Concat(past, x, axis=1), net.Concat(past, net.Neg(x), axis=1)


def _twice_in_a_row(net, past, x):
    whole = net.Concat(net.Concat(past, x, axis=1), net.Neg(x), axis=1)
    return whole, net.Abs(whole)


def _doubled(net, past, x):
    whole = net.Concat(past, past, x, axis=1)
    return whole, net.Neg(whole)


def _reversed(net, past, x):
    whole = net.Concat(net.Slice(past, [-1], [-(2**62)], [1], [-1]), x, axis=1)
    return whole, net.Neg(whole)


def _columns_reversed(net, past, x):
    whole = net.Concat(net.Slice(past, [-1], [-(2**62)], [2], [-1]), x, axis=1)
    return whole, net.Neg(whole)


def _turned(net, past, x):
    turned = net.Concat(*(net.Transpose(each, perm=[0, 2, 1]) for each in (past, x)), axis=2)
    return net.Transpose(turned, perm=[0, 2, 1]), net.Neg(turned)


def _mirrored(net, past, x):
    whole = net.Transpose(net.Concat(past, x, axis=1), perm=[2, 1, 0])
    return whole, net.Neg(whole)


def _last_row_dropped(net, past, x):
    whole = net.Concat(past, x, axis=1)
    return net.Slice(whole, [0], [-1], [1]), net.Neg(whole)


def _flattened(net, past, x):
    whole = net.Concat(past, x, axis=1)
    return whole, net.Reshape(whole, [-1])


@pytest.mark.parametrize(
    "build",
    [
        _old_and_new,
        _whole_as_an_output,
        _rows_beside_the_whole,
        _rows_from_the_past,
        _in_front,
        _three_parts,
        _two_concatenations,
        _twice_in_a_row,
        _doubled,
        _reversed,
        _columns_reversed,
        _turned,
        _mirrored,
        _last_row_dropped,
        _flattened,
    ],
)
def test_graphs_that_look_like_an_append(build):
    net = Builder()
    present, y = build(net, net.input("past", (3, "kept", 3)), net.input("x", (3, "rows", 3)))
    proto = net.model("cache", named(net, "y", y), named(net, "present", present))
    state = compiled_with(proto).start()
    judge = Judge(proto, {"past": "present"}, {"past": floats(3, 0, 3)})
    for rows in (2, 1, 3, 1):
        judge.check(state, {"x": floats(3, rows, 3)})


def test_two_states_may_change_places():
    net = Builder()
    a, b, x = (net.input(name, (3,)) for name in "abx")
    ends = {"next_a": b, "next_b": net.Add(a, x), "y": a}
    proto = net.model("swap", *(named(net, *pair) for pair in ends.items()))
    state, zeros = compiled_with(proto).start(), np.zeros(3, "float32")
    judge = Judge(proto, {"a": "next_a", "b": "next_b"}, {"a": zeros, "b": zeros})
    for step in range(5):
        judge.check(state, {"x": floats(3) + step})
