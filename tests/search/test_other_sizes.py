"""The schedules that `compile` chooses for other sizes than the typical ones."""

import itertools

import numpy as np
import pytest

import metasched as ms
from metasched.codegen import pipeline
from metasched.runtime.kernel import variants_of
from metasched.schedule.variants import last_fitting
from metasched.search.other_sizes import arranged
from metasched.search.ranges import Territories, in_order
from metasched.search.sharing import SharingSpace, packing_for
from metasched.search.untuned import likeliest_schedule, untuned_schedule
from metasched.workload import resized, typical_dims
from support.checking import small_integers
from support.guarded import GPU, Judge, first_problem
from support.workloads import dense_relu, weighted_rows

AVX2 = ms.Target("cpu/x86-64-v3", threads=2)
needs_avx2 = pytest.mark.skipif(not AVX2.runs_here, reason="needs AVX2")


def around_the_borders(variants):
    """Sizes of the workload's only dim."""
    ends = {end for ranges in variants.ranges for pair in ranges.values() for end in pair if end}
    return sorted({0, 1} | {end + step for end in ends for step in (-1, 0, 1)})


@needs_avx2
@pytest.mark.parametrize("typical", [1, 128])
def test_one_row_and_many_get_their_own_schedules_and_share_the_weights(typical):
    workload = weighted_rows(typical, 192, 384)
    kernel = ms.compile(workload, AVX2)
    assert kernel.schedule.trace == untuned_schedule(ms.design_space(workload, AVX2)).trace
    assert kernel.schedule_at(rows=1).trace != kernel.schedule_at(rows=128).trace
    variants = variants_of(kernel)
    assert pipeline.generate(variants, AVX2).prepared_bytes == (192 * 384 * 4,)
    sizes = around_the_borders(variants)
    judges = [Judge(workload, small_integers(workload, rows=rows)) for rows in sizes]
    assert first_problem(variants, judges, AVX2) is None


@pytest.mark.large
def test_a_gpus_variants_are_right_around_their_borders():
    workload = weighted_rows(64, 256, 256)
    variants = arranged(workload, GPU).variants
    assert len(variants) > 1
    sizes = [rows for rows in around_the_borders(variants) if rows < 100]
    judges = [Judge(workload, small_integers(workload, rows=rows)) for rows in sizes]
    assert first_problem(variants, judges, GPU) is None


def test_fixed_shapes_have_one_schedule():
    assert ms.compile(dense_relu()).variants == []


def test_a_sharing_space_refuses_another_packing():
    workload = weighted_rows(128, 96, 192)
    whole = ms.design_space(resized(workload, {"rows": 2}), AVX2)
    main = likeliest_schedule(ms.design_space(workload, AVX2))
    space, kept = SharingSpace(whole, main), packing_for(main)
    assert all(packing_for(space.sample(seed)) == kept for seed in range(8))
    other = next(x for x in map(whole.sample, range(50)) if packing_for(x) != kept)
    with pytest.raises(ms.ScheduleError, match="pack the weights otherwise"):
        space.replay(other.trace)


def with_two_dims():
    x = ms.placeholder((ms.dim("a", 16), ms.dim("b", 16)))
    return ms.Workload([x], [ms.compute(x.shape, lambda i, j: x[i, j] + 1)])


def test_a_schedule_for_two_small_dims_does_not_run_where_one_is_large():
    space = ms.design_space(workload := with_two_dims(), AVX2)
    territories = Territories(main := space.sample(0), typical_dims(workload), AVX2)
    territories.add(space.sample(1), {"a": 1, "b": 16})
    territories.add(space.sample(2), {"a": 1, "b": 1})
    assert last_fitting(territories.variants.ranges, {"a": 16, "b": 1}) == 0
    assert territories.trace_at({"a": 5000, "b": 0}) == main.trace


def test_no_schedule_loses_its_home():
    workload = with_two_dims()
    typical, space = typical_dims(workload), ms.design_space(workload, AVX2)
    territories = Territories(space.sample(0), typical, AVX2)
    points = [{"a": a, "b": b} for a, b in itertools.product((1, 2, 16, 17, 500), repeat=2)]
    for seed, point in enumerate(in_order(points, typical)):
        territories.add(space.sample(seed), point)
    ranges = territories.variants.ranges
    assert [last_fitting(ranges, home) for home in territories.homes] == list(range(25))


@needs_avx2
@pytest.mark.large
def test_a_model_and_its_export_run_their_layers_variants(tmp_path):
    from onnx import TensorProto, helper, numpy_helper

    weights = np.random.default_rng(0).integers(-3, 4, (192, 384)).astype(np.float32)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", 192])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["rows", 384])],
        [numpy_helper.from_array(weights, "w")],
    )
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    compiled = ms.compile_model(ms.load_onnx(proto, typical={"rows": 1}), AVX2)
    [kernel] = compiled.kernels.values()
    assert kernel.variants
    compiled.export(tmp_path / "product.so")
    assert weights.nbytes <= (tmp_path / "product.weights").stat().st_size < 1.1 * weights.nbytes
    for model in (compiled, ms.load(tmp_path / "product.so")):
        for rows in around_the_borders(variants_of(kernel)):
            x = np.random.default_rng(rows).integers(-3, 4, (rows, 192)).astype(np.float32)
            np.testing.assert_array_equal(model.run({"x": x})[0], x @ weights)
