import re

import numpy as np
import pytest

import metasched as ms
from metasched.instructions import table
from metasched.instructions.products import dot_products
from support.checking import assert_right
from support.guarded import Judge, first_problem
from support.instructions import four_bytes, small_matrices, spelled, using

PAIRS = "vpmaddwd.256"


def full_range(workload, **dims):
    rng, dims = np.random.default_rng(0), {name: dims.get(name, 5) for name in workload.dims}
    shapes = [[dims.get(str(size), size) for size in tensor.shape] for tensor in workload.inputs]
    return [
        rng.integers(*tensor.dtype.limits, shape, endpoint=True).astype(tensor.dtype.numpy)
        for tensor, shape in zip(workload.inputs, shapes, strict=True)
    ]


def product(m=5, k=7, n=11, first="uint8", second="int8", term=None, where=None, constant=False):
    a = ms.placeholder((m, k), first, name="a")
    b = ms.placeholder((k, n), second, name="b", constant=constant)
    r = ms.reduce_axis(k)
    term = term or (lambda x, y: x.astype("int32") * y.astype("int32"))

    def element(i, j):
        return ms.sum(term(a[i, r], b[r, j]), r, where=where and where(i, j, r))

    return ms.Workload([a, b], [ms.compute((m, n), element, "c")])


def in_lanes(workload, instruction=PAIRS, lanes=8, terms=2):
    sch = ms.Schedule(workload)
    _, j, k = sch.get_loops("c")
    panels, lane = sch.split(j, [None, lanes])
    steps, term = sch.split(k, [None, terms])
    sch.reorder(panels, steps, lane, term)
    sch.tensorize(lane, instruction)
    return sch


@pytest.mark.parametrize(("k", "n"), [(8, 16), (7, 11), (1, 3), (2, 1)])
def test_an_instruction_is_exact_at_sizes_that_it_does_not_divide(k, n):
    workload = product(k=k, n=n, first="int16", second="int16")
    assert_right(in_lanes(workload), *full_range(workload))


def test_the_most_negative_factors_wrap_as_the_sum_does():
    workload = product(first="int16", second="int16")
    assert_right(in_lanes(workload), *(np.full(x.shape, -32768, "int16") for x in workload.inputs))


def test_sizes_may_be_dims():
    workload = product(ms.dim("m"), ms.dim("k"), ms.dim("n"))
    for k, n in (0, 3), (5, 19):
        assert_right(in_lanes(workload), *full_range(workload, k=k, n=n))


def test_a_narrow_product_that_cannot_wrap_matches():
    workload = product(term=lambda x, y: x * y)
    assert_right(in_lanes(workload), *full_range(workload))


def test_a_narrow_product_that_may_wrap_does_not_match():
    with pytest.warns(Warning, match="wrap"):
        workload = product(first="int8", term=lambda x, y: x * y)
    with pytest.raises(ms.ScheduleError, match="is no int32 sum of terms like"):
        in_lanes(workload)


def test_an_operand_may_be_any_expression_whose_values_fit():
    workload = product(term=lambda x, y: (x.astype("int32") - 131) * (y.astype("int32") >> 1))
    assert_right(in_lanes(workload), *full_range(workload))
    with pytest.raises(ms.ScheduleError, match="a: int16, b: int16"):
        in_lanes(product(term=lambda x, y: (x.astype("int32") * 200) * y.astype("int32")))


def test_a_condition_may_end_the_sum_but_not_start_it():
    workload = product(where=lambda i, j, k: k <= i)
    assert_right(in_lanes(workload), *full_range(workload))
    with pytest.raises(ms.ScheduleError, match="only the last iterations"):
        in_lanes(product(where=lambda i, j, k: k >= i))


def test_the_lanes_may_share_one_sum():
    workload = product(k=37)
    sch = ms.Schedule(workload)
    _, lane, _ = sch.split(sch.get_loops("c")[2], [None, 8, 2])
    sch.tensorize(lane, PAIRS)
    assert_right(sch, *full_range(workload))


def test_a_broadcast_needs_no_gather_where_the_lanes_outnumber_the_columns():
    sch = in_lanes(product(k=9, n=5), lanes=5)
    lines = ms.build(sch, "cpu/x86-64-v3").lowered.splitlines()
    assert "shuffle" in next(line for line in lines if "= int16(" in line)
    assert_right(sch, *full_range(sch.workload))


def test_unrolled_rows_keep_their_own_totals_where_lanes_share_a_sum():
    workload = product(k=37)
    sch = ms.Schedule(workload)
    i, j, k = sch.get_loops("c")
    steps, lane, _ = sch.split(k, [None, 8, 2])
    sch.reorder(j, steps, i)
    sch.unroll(i)
    sch.tensorize(lane, PAIRS)
    assert_right(sch, *full_range(workload))


def test_a_target_without_the_instruction_gets_its_meaning():
    sch = in_lanes(product(n=40), "vpmaddwd.512", 16)
    assert "pmaddw.d.512" in ms.build(sch, "cpu/x86-64-v4").source
    assert "pmaddw" not in ms.build(sch, "cpu/x86-64-v3").source
    assert_right(sch, *full_range(sch.workload))


def test_a_gpu_refuses_a_processors_instruction():
    with pytest.raises(ms.ScheduleError, match="which is a CPU's"):
        ms.build(in_lanes(product()), "cuda/sm_90")


def test_refusals_name_their_cause():
    sch = ms.Schedule(product())
    i, j, k = sch.get_loops("c")
    with pytest.raises(ms.ScheduleError, match=r"did you mean 'vpmaddwd\.256'"):
        sch.tensorize(j, "vpmadwd.256")
    with pytest.raises(ms.ScheduleError, match="takes the innermost 2 loops"):
        sch.tensorize(i, PAIRS)
    with pytest.raises(ms.ScheduleError, match=r"has 11 iterations.*\[None, 8\]"):
        sch.tensorize(j, PAIRS)
    sch.reorder(k, j)
    with pytest.raises(ms.ScheduleError, match="needs a reduction's loop in the place of 'j'"):
        sch.tensorize(k, PAIRS)


def test_the_instructions_loops_stay_innermost_and_empty():
    sch = in_lanes(product())
    *_, steps, lane, term = sch.get_loops("c")
    with pytest.raises(ms.ScheduleError, match="must stay innermost"):
        sch.reorder(lane, term, steps)
    with pytest.raises(ms.ScheduleError, match="inside a tensorized loop"):
        sch.compute_at(sch.cache_read("c", 0), lane)


def test_set_dtype_keeps_the_values_or_refuses():
    sch = ms.Schedule(product())
    copy = sch.cache_read("c", 0)
    with pytest.raises(ms.ScheduleError, match="int8 may not hold all its values"):
        sch.set_dtype(copy, "int8")
    sch.set_dtype(copy, "int16")
    assert "int16(a[" in str(sch)
    assert_right(sch, *full_range(sch.workload))


def convolution(layout):
    shape = (1, 9, 7, 3) if layout == "nhwc" else (1, 3, 9, 7)
    x = ms.placeholder(shape, "uint8", name="x")
    w = ms.placeholder((3, 3, 3, 19), "int8", name="w", constant=True)
    r, s, c = (ms.reduce_axis(3) for _ in range(3))

    def element(n, y, z, o):
        at = (n, y + r, z + s, c) if layout == "nhwc" else (n, c, y + r, z + s)
        return ms.sum(x[at] * w[r, s, c, o], [r, s, c])

    return ms.Workload([x, w], [ms.compute((1, 7, 5, 19), element)])


WORKLOADS = {
    "constant": lambda: product(13, 37, 43, constant=True),
    "inputs": lambda: product(21, 33, 35),
    "nhwc": lambda: convolution("nhwc"),
    "nchw": lambda: convolution("nchw"),
}


@pytest.mark.large
@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize("make", [four_bytes, small_matrices])
def test_the_rule_finds_and_packs_for_a_users_instruction(name, make):
    # With VNNI, the rule would rightly prefer the built-in instruction.
    host = ms.Target("cpu")
    without_vnni = frozenset(each for each in host.features if "vnni" not in each)
    workload, target = WORKLOADS[name](), host.limited_to(without_vnni)
    with using(make()) as instruction:
        samples = [ms.design_space(workload, target).sample(seed) for seed in range(8)]
        own = [sch for sch in samples if instruction.name in sch.trace.to_json()]
        assert own
        for sch in own[:2]:
            assert first_problem(sch, [Judge(workload, full_range(workload))], target) is None


def test_the_untuned_product_of_bytes_is_all_instructions_and_no_spills():
    kernel = ms.compile(product(96, 256, 100, constant=True), "cpu/x86-64-v3")
    assert kernel.assembly.count("vpmaddwd") >= 12
    assert "vpmulld" not in kernel.assembly
    assert "vpinsr" not in kernel.assembly.partition("vpmaddwd")[2]


@pytest.mark.large
def test_a_users_instruction_is_tuned_with_and_needed_to_replay():
    workload = product(16, 64, 32, constant=True)
    with using(four_bytes()):
        record = ms.measure(in_lanes(workload, "four_bytes", 16, 4))
        assert record.error is None
    with pytest.raises(ms.ScheduleError, match=r"needs ms\.add_instruction"):
        record.trace.replay()
    with pytest.warns(ms.TuningWarning, match="skipping a stored schedule"):
        assert "four_bytes" not in ms.compile(workload).schedule.trace.to_json()


def test_a_spelling_that_differs_from_its_meaning_is_refused():
    signed = spelled("int8", "int8", [16, 16], [[range(term, 16, 4)] * 2 for term in range(4)])
    with pytest.raises(ms.ArgumentError, match="does not do what its meaning says"):
        ms.add_instruction(ms.Instruction("mine", dot_products(4, 4, "uint8", "int8"), signed))
    with pytest.raises(ms.ArgumentError, match="LLVM refuses"):
        ms.add_instruction(ms.Instruction("mine", dot_products(4, 4, "int8", "int8"), "ret %b"))
    assert not table.added()


def test_a_spelling_that_needs_more_features_than_it_lists_is_refused():
    pairs = table.named(PAIRS)
    with pytest.raises(ms.ArgumentError, match=r"x86-64-v2.*has all the `features`"):
        ms.add_instruction(ms.Instruction("mine", pairs.workload, pairs.spelling, features="sse2"))


@pytest.mark.parametrize("ranges", [5, {"a": 5}, {"a": (0, 1.5)}, {"a": (0, 0)}, {"a": range(16)}])
def test_a_range_is_two_integers(ranges):
    with pytest.raises(ms.ArgumentError, match="least and greatest integer"):
        ms.Instruction("mine", dot_products(4, 4, "uint8", "int8"), "", ranges=ranges)


@pytest.mark.parametrize("features", [None, [1]])
def test_features_are_names(features):
    with pytest.raises(ms.ArgumentError, match="must be names"):
        ms.Instruction("mine", dot_products(4, 4, "uint8", "int8"), "", features=features)


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        (lambda a, b, i, k: a[i, k] * b[i, k] + 1, "add nothing where all of them are zero"),
        (lambda a, b, i, k: a[i, k] * b[0, k], "must use each element of 'b'"),
        (lambda a, b, i, k: a[i, k] * b[i % 2 * 2, k], "each element of 'b'"),
        (lambda a, b, i, k: a[i, k] * b[i, k] * b[i, 0], "each input at one place"),
    ],
)
def test_a_meaning_that_no_lanes_can_hold_is_refused(term, cause):
    a, b = (ms.placeholder((4, 2), "int32", name=name) for name in "ab")
    k = ms.reduce_axis(2)
    meaning = ms.Workload([a, b], [ms.compute((4,), lambda i: ms.sum(term(a, b, i, k), k))])
    with pytest.raises(ms.ArgumentError, match=cause):
        ms.Instruction("mine", meaning, "")


@pytest.mark.large
def test_packed_operands_need_no_masks_where_sizes_are_dims():
    workload = product(ms.dim("m", 64), ms.dim("k", 128), ms.dim("n", 64))
    kernel = ms.compile(workload, "cpu/x86-64-v3")
    loads = re.findall(r"= .*\b[ab]_global\[[^\]]*\]", kernel.passes["vectorize_loops"])
    assert loads
    assert not [load for load in loads if " if " in load.rpartition("_global")[2]]
    assert_right(kernel.schedule, *full_range(workload, m=7, k=9, n=37))
