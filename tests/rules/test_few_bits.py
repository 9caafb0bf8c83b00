"""What the rules make of weights of 4 bits, however a user has packed and spelled them."""

import re

import numpy as np
import pytest

import metasched as ms
from metasched.codegen.pipeline import generate
from metasched.runner.data import make_example
from metasched.search.untuned import likeliest_schedule
from support.checking import assert_samples_right
from support.guarded import GPU, Judge, first_problem

AVX2 = ms.Target("cpu/x86-64-v3", threads=2)
COLUMNS, DEPTH = 64, 256
SPELLINGS = {
    "shift": ((COLUMNS, DEPTH // 2), "uint8", lambda w, j, k: (w[j, k // 2] >> k % 2 * 4) & 15),
    "where": (
        (COLUMNS, DEPTH // 2),
        "uint8",
        lambda w, j, k: ms.where(k % 2 == 0, w[j, k // 2] & 15, w[j, k // 2] >> 4),
    ),
    "halves of a group": (
        (COLUMNS, DEPTH // 2),
        "uint8",
        lambda w, j, k: (w[j, k // 32 * 16 + k % 16] >> k // 16 % 2 * 4) & 15,
    ),
    "words across the columns": (
        (DEPTH, COLUMNS // 8),
        "uint32",
        lambda w, j, k: (w[k, j // 8] >> j % 8 * 4) & 15,
    ),
}


def by_hand(spelling, rows, constant=True):
    """The weights are a stage of their own."""
    shape, dtype, code = SPELLINGS[spelling]
    x, w = ms.placeholder((rows, DEPTH)), ms.placeholder(shape, dtype, constant=constant)
    scales = ms.placeholder((COLUMNS, DEPTH // 32), constant=constant)
    weights = ms.compute(
        (COLUMNS, DEPTH), lambda j, k: (code(w, j, k).astype("int32") - 8) * scales[j, k // 32]
    )
    return ms.Workload([x, w, scales], [ms.ops.dense(x, weights)])


def quantized_dense(rows, columns=COLUMNS, depth=DEPTH, **options):
    sizes = {"batch": rows, "in_features": depth, "out_features": columns}
    return ms.Workload.from_op("quantized_dense", **sizes, **options)


def likeliest(workload, target=AVX2):
    return likeliest_schedule(ms.design_space(workload, target))


def example(workload):
    return make_example(workload, None, {}, 0).inputs


@pytest.mark.large
@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_constant_codes_stay_four_bits_and_are_read_in_whole_vectors(spelling, rows):
    schedule = likeliest(workload := by_hand(spelling, rows))
    codes_and_scales = COLUMNS * DEPTH // 2 + COLUMNS * DEPTH // 32 * 4
    assert sum(generate(schedule, AVX2).prepared_bytes) <= 1.2 * codes_and_scales
    each_call = ms.build(schedule, AVX2).lowered.partition("run:\n")[2]
    assert "_packed" in each_call
    assert "gather" not in each_call
    assert ("_decoded" in str(schedule)) == (rows > 1)
    assert first_problem(schedule, [Judge(workload, example(workload))]) is None


@pytest.mark.parametrize("spelling", ["shift", "where", "halves of a group"])
def test_codes_that_change_between_calls_are_read_in_vectors_too(spelling):
    assembly = ms.build(likeliest(by_hand(spelling, 1, constant=False)), AVX2).assembly
    assert "vcvtdq2ps" in assembly
    assert not re.search("vcvtsi2ss|vpinsrb", assembly)


@pytest.mark.parametrize("target", [AVX2, GPU], ids=["cpu", "cuda"])
@pytest.mark.parametrize("int8", [False, True])
def test_the_sums_of_the_groups_exist_for_one_tile_only(target, int8):
    schedule = likeliest(quantized_dense(40, int8_activations=int8), target)
    ((scope, shape),) = re.findall(r"# quantized_dense_sum: (\w+) (\[.*?\])", str(schedule))
    # On tensor cores, the tile is spread over the registers of at least one warp.
    assert np.prod(eval(shape)) <= 64 * (32 if scope == "registers" else 1)


def test_one_row_reads_each_panel_from_end_to_end():
    workload = quantized_dense(1, 49152, 4096, int8_activations=True)
    assert "blocked" not in str(likeliest(workload).trace)


@pytest.mark.parametrize("rows", [8, ms.dim("rows", 64)], ids=["fixed", "open"])
def test_a_tile_unpacks_nibbles_once_and_adds_their_products_up_in_16_bits(rows):
    assembly = ms.build(likeliest(quantized_dense(rows, int8_activations=True)), AVX2).assembly
    tile = max(assembly.split("\n.LBB"), key=lambda block: block.count("vpmaddubsw"))
    assert [tile.count(each) for each in ("vpsrlw", "vpmaddubsw", "vpmaddwd")] == [4, 32, 4]


@pytest.mark.large
@pytest.mark.parametrize("int8", [False, True])
def test_samples_are_right_at_sizes_that_nothing_divides(int8):
    options = {"zero_points": True, "scale_dtype": "float16", "int8_activations": int8}
    workload = quantized_dense(13, 19, 75, **options)
    assert_samples_right(workload, example(workload), count=2, on_gpu=1)


@pytest.mark.parametrize(
    "term",
    [lambda x, i, k: x[k] < x[i], lambda x, i, k: (x[k] >> i % 32) & 1],
    ids=["a rank by counting", "a count of each bit"],
)
def test_one_integer_may_give_every_lane_its_code(term):
    x, k = ms.placeholder(ms.dim("n", 100), "int32"), ms.reduce_axis(ms.dim("n", 100))
    workload = ms.Workload([x], [ms.compute(x.shape, lambda i: ms.sum(term(x, i, k), k))])
    values = np.random.default_rng(0).integers(-99, 99, 77, np.int32)
    assert (ms.build(likeliest(workload), AVX2)(values) == workload.reference(values)).all()
