"""An `If` that sizes or a flag decide at the call."""

import pickle

import numpy as np
import pytest

import metasched as ms
from networks import Builder
from support import decoders
from support.decoders import (
    assert_same,
    branch,
    check_steps,
    compiled_with,
    floats,
    named,
)
from support.models import in_onnx_runtime


def either(net, condition, then, otherwise):
    branches = [branch(net, lambda build=build: [build()]) for build in (then, otherwise)]
    return net.If(condition, then_branch=branches[0], else_branch=branches[1])


def size(net, x, axis=0):
    return net.Gather(net.Shape(x), axis)


def check(proto, *calls, **options):
    compiled = compiled_with(proto, None, **options)
    for inputs in calls:
        assert_same(compiled.run(inputs), in_onnx_runtime(proto, inputs))
    return compiled


def rows(*counts):
    return [{"x": floats(count, 3)} for count in counts]


def by_flag(dtype="bool"):
    net = Builder()
    x, flag = net.input("x", ("n", 3)), net.input("flag", (1,), dtype)
    truth = flag if dtype == "bool" else net.Equal(flag, np.array(2, dtype))
    y = either(net, truth, lambda: net.Exp(x), lambda: net.Concat(x, x, axis=0))
    return net.model("flagged", y)


@pytest.mark.large
@pytest.mark.parametrize("flag", [True, False], ids=["by a flag", "by the past's size"])
def test_a_merged_decoder_agrees(flag):
    proto = decoders.merged_decoder(flag, layers=1)
    compiled = compiled_with(proto, typical={"past": 1000, "tokens": 1})
    state, judge = check_steps(proto, compiled)
    if flag:  # The first branch drops the past.
        for seen in (0, 2):
            judge.check(state, decoders.step_inputs(state, 2, 2, seen, np.random.default_rng(1)))


@pytest.mark.large
def test_a_cache_that_one_branch_fills_and_the_other_only_reads():
    """As in a merged decoder's attention to its encoder, whose second branch gives a dummy."""
    net = Builder()
    past, x = net.input("past", ("batch", "frames", 3)), net.input("x", ("batch", "rows", 3))
    dummy = np.zeros((0, 1, 3), "float32")
    present, y = net.If(
        net.input("cached", (1,), "bool"),
        then_branch=branch(net, lambda: [net.weight(dummy), net.ReduceSum(past, [1])]),
        else_branch=branch(net, lambda: [net.Neg(x), net.ReduceSum(x, [1])]),
        outputs=2,
    )
    state = compiled_with(net.model("cross", named(net, "present", present), y)).start()
    for first in (floats(2, 5, 3), floats(2, 7, 3)):
        total = first.sum(1, keepdims=True)
        assert_same(state.run({"x": first, "cached": np.array([False])}), [total])
        for _ in range(2):
            assert_same(state.run({"x": floats(2, 1, 3), "cached": np.array([True])}), [-total])


@pytest.mark.parametrize("dtype", ["bool", "int32"])
def test_a_flag_chooses_the_result_and_its_shape(dtype):
    calls = [x | {"flag": np.array([n], dtype)} for x in rows(4, 0, 1) for n in (0, 2, 1, 3)]
    compiled = check(by_flag(dtype), *calls)
    assert_same(pickle.loads(pickle.dumps(compiled)).run(calls[0]), compiled.run(calls[0]))
    assert [len(compiled.profile(each, runs=1)) for each in calls[:2]] == [1, 1]


def test_a_flag_must_be_one_number_that_is_not_negative():
    compiled, x = compiled_with(by_flag("int32"), None), floats(2, 3)
    with pytest.raises(ms.ArgumentError, match="'flag' decides an If.*not -1"):
        compiled.run({"x": x, "flag": np.array([-1], "int32")})
    with pytest.raises(ms.ArgumentError, match="'flag'.*shape"):
        compiled.run({"x": x, "flag": np.array([1, 1], "int32")})


def test_a_flag_is_also_data():
    net = Builder()
    x, flag = net.input("x", (2, 3)), net.input("flag", (), "int64")
    scaled = net.Mul(x, net.Cast(flag, to=1))
    y = either(net, net.Greater(flag, 1), lambda: net.Neg(scaled), lambda: scaled)
    check(net.model("both", y), *(rows(2)[0] | {"flag": np.array(n)} for n in (0, 1, 2, 7)))


@pytest.mark.parametrize(
    "condition",
    [
        lambda net, n: net.Greater(n, 4),
        lambda net, n: net.Equal(n, 4),
        lambda net, n: net.Not(net.Equal(n, 1)),
        lambda net, n: net.Cast(n, to=9),
        lambda net, n: net.Equal(net.Mod(n, 2), 0),
        lambda net, n: net.And(net.Greater(n, 1), net.Less(n, 5)),
        lambda net, n: net.Or(net.Less(n, 2), net.Greater(net.Mul(n, n), 30)),
    ],
    ids=["greater", "equal", "unequal", "any", "even", "between", "outside"],
)
@pytest.mark.parametrize("typical", [4, 7])
def test_a_size_chooses(condition, typical):
    net = Builder()
    x = net.input("x", ("n", 3))
    y = either(net, condition(net, size(net, x)), lambda: net.Neg(x), lambda: net.Tile(x, [2, 1]))
    check(net.model("sized", net.Abs(net.Add(y, 1.0))), *rows(*range(9)), typical={"n": typical})


@pytest.mark.parametrize("count", ["Size", "ReduceProd"])
def test_an_empty_tensor_chooses(count):
    net = Builder()
    x = net.input("x", ("b", "n"))
    elements = net.Size(x) if count == "Size" else net.ReduceProd(net.Shape(x), keepdims=0)
    y = either(net, net.Equal(elements, 0), lambda: net.Neg(x), lambda: net.Tile(x, [2, 1]))
    check(net.model("empty", y), *({"x": floats(*each)} for each in [(2, 0), (0, 3), (2, 3)]))


def test_nested_and_repeated_ifs():
    net = Builder()
    x = net.input("x", ("n", 3))

    def over(limit, y, then):
        return either(net, net.Greater(size(net, y), limit), then, lambda: net.Tile(y, [2, 1]))

    y = over(2, x, lambda: over(5, x, lambda: net.Neg(x)))
    check(net.model("nested", over(6, y, lambda: net.Exp(y))), *rows(*range(9)))


def test_what_one_branch_needs_does_not_bind_the_other():
    net = Builder()
    a, b = net.input("a", ("n", 3)), net.input("b", ("m", 3))
    flag = net.input("flag", (1,), "bool")
    y = either(net, flag, lambda: net.Add(a, b), lambda: net.Concat(a, b, axis=0))
    unequal, equal = ({"a": floats(2, 3), "b": -floats(m, 3) / 2} for m in (5, 2))
    no, yes = ({"flag": np.array([each])} for each in (False, True))
    compiled = check(net.model("needs", y), unequal | no, equal | no, equal | yes)
    with pytest.raises(ms.ArgumentError, match="the branch that an If takes needs m to be n"):
        compiled.run(unequal | yes)


def test_a_branch_that_cannot_run_is_refused_only_when_it_is_taken():
    net = Builder()
    x = net.input("x", ("n", 3))
    y = either(net, net.Greater(size(net, x), 2), lambda: x, lambda: net.Add(x, floats(5)))
    compiled = compiled_with(net.model("broken", y), None)
    assert_same(compiled.run(rows(3)[0]), [floats(3, 3)])
    with pytest.raises(ms.ArgumentError, match="an If then goes a way.*do not broadcast"):
        compiled.run(rows(2)[0])


def test_branches_of_different_ranks_need_fixed_sizes():
    net = Builder()
    x = net.input("x", ("n", 3))
    y = either(net, net.Equal(size(net, x), 1), lambda: net.Squeeze(x, [0]), lambda: x)
    proto = net.model("squeezed", y)
    with pytest.raises(ms.ArgumentError, match="another type or rank; fix the sizes"):
        check(proto, *rows(2, 3), typical={"n": 2}).run(rows(1)[0])
    check(proto, *rows(1), shapes={"n": 1})


def test_data_cannot_choose():
    net = Builder()
    x = net.input("x", ("n", 3))
    y = either(net, net.Greater(net.ReduceSum(x, keepdims=0), 0.0), lambda: x, lambda: net.Neg(x))
    with pytest.raises(ms.ModelError, match="If"):
        ms.load_onnx(net.model("by_data", y))


@pytest.mark.large
def test_too_many_ways_are_refused():
    net, total = Builder(), None
    for number in range(6):
        x = net.input(f"x{number}", (f"n{number}",))
        y = either(net, net.Greater(size(net, x), 2), lambda x=x: x, lambda x=x: net.Neg(x))
        total = net.Concat(total, y, axis=0) if total else y
    with pytest.raises(ms.ModelError, match="over 32 ways.*fix some sizes"):
        ms.load_onnx(net.model("many", total))
