"""What the rules make of weights of 8 or 16 bits in a float product."""

import pytest

import metasched as ms
from metasched.codegen.pipeline import generate
from metasched.schedule.core import state_of
from metasched.search.untuned import likeliest_schedule, untuned_schedule
from support.checking import assert_right, assert_samples_right
from support.guarded import GPU

AVX2 = ms.Target("cpu/x86-64-v3", threads=2)
DEPTH, COLUMNS = 256, 192


def product(rows, dtype, *, scaled=False, constant=True, rows_type="float32", sizes=None):
    """The conversion and the scaling are each a stage of their own."""
    depth, columns = sizes or (DEPTH, COLUMNS)
    x = ms.placeholder((rows, depth), rows_type, "x")
    w = ms.placeholder((depth, columns), dtype, "w", constant)
    scale = ms.placeholder((columns,), name="scale", constant=constant)
    weights = ms.compute(w.shape, lambda k, j: w[k, j].astype("float32"))
    if scaled:
        return ms.Workload([x, w, scale], [ms.ops.matmul(x, ms.ops.multiply(weights, scale))])
    return ms.Workload([x, w], [ms.ops.matmul(x, weights)])


def likeliest(workload, target=AVX2):
    return likeliest_schedule(ms.design_space(workload, target))


def primitives(schedule):
    return {step.primitive for step in schedule.trace.steps}


@pytest.mark.parametrize("rows", [1, 60])
@pytest.mark.parametrize(
    ("dtype", "scaled"), [("float16", False), ("bfloat16", True), ("int8", False), ("int8", True)]
)
def test_constant_weights_stay_narrow(rows, dtype, scaled):
    workload = product(rows, dtype, scaled=scaled)
    size = DEPTH * COLUMNS * workload.inputs[1].dtype.itemsize
    schedule = likeliest(workload)
    assert size <= sum(generate(schedule, AVX2).prepared_bytes) <= 1.1 * size
    assert ("precompute" in primitives(schedule)) == (scaled and rows > 1)


def test_a_gpu_prepares_no_wide_copy():
    schedule = likeliest(product(60, "int8", scaled=True), GPU)
    assert all(stage.is_output or stage.site for stage in state_of(schedule).stages.values())


def test_the_estimate_keeps_the_tile_that_float32_gets():
    schedule = untuned_schedule(ms.design_space(product(60, "bfloat16"), AVX2))
    loops = ms.build(schedule, AVX2).assembly.split("\n.LBB")
    hottest = max(loops, key=lambda loop: loop.count("vfmadd"))
    assert hottest.count("vfmadd") >= 4 * hottest.count("vpslld") > 0


def test_float16_widens_ahead_only_where_no_instruction_does_it():
    workload, old = product(60, "float16"), ms.Target("cpu/x86-64-v2")
    assert "vcvtph2ps" in ms.build(likeliest(workload), AVX2).assembly
    assert "precompute" in primitives(likeliest(workload, old))


def test_narrow_rows_and_changing_weights_widen_as_they_are_copied():
    schedule = likeliest(ms.Workload.from_op("matmul", m=60, n=100, k=50, dtype="float16"))
    assert str(schedule.trace).count("set_dtype(") == 2
    assert_right(schedule)


def test_one_row_reads_large_weights_in_several_streams():
    schedule = likeliest(product(1, "float16", sizes=(1024, 2048)))
    assert "global [128, 1024, 16]" in str(schedule)


def test_set_dtype_refuses_a_float_type_that_some_read_does_not_ask_for():
    x = ms.placeholder((8,), "float16")
    y = ms.compute((8,), lambda i: x[i].astype("float32") + ms.bitcast(x[i], "int16"), "y")
    schedule = ms.Schedule(ms.Workload([x], [y]))
    with pytest.raises(ms.ScheduleError, match="not every read of it is converted to float32"):
        schedule.set_dtype(schedule.cache_read("y", 0), "float32")


@pytest.mark.large
@pytest.mark.parametrize("constant", [True, False])
def test_samples_are_right_at_odd_sizes(constant):
    options = {"constant": constant, "rows_type": "bfloat16", "sizes": (19, 37)}
    assert_samples_right(product(27, "float16", scaled=constant, **options), count=3)
