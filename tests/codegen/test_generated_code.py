import itertools
import re
import shutil
import subprocess

import numpy as np
import pytest

import metasched as ms
from metasched.codegen.llvm.machine import assembly, compile_object
from metasched.codegen.pipeline import generate
from metasched.runner.data import make_example
from metasched.runtime.pool import pool_source
from support.checking import assert_right, assert_samples_right, callable_kernel, sampled
from support.irregular import IRREGULAR
from support.workloads import dense_relu, elementwise, gather, opened


@pytest.mark.parametrize(
    ("spec", "multiply_add", "totals"),
    [
        ("cpu/x86-64-v3", r"vfmadd\w+ps\t.*%ymm\d+$", 12),
        ("cpu/x86-64-v4", r"vfmadd\w+ps\t.*%zmm\d+$", 24),
        ("cpu/neoverse-v2", r"fmla\tv\d+\.4s", 24),
    ],
)
def test_the_inner_loop_of_a_matmul_keeps_its_totals_in_registers(spec, multiply_add, totals):
    target = ms.Target(spec, threads=2)
    workload = ms.Workload.from_op("matmul", m=768, n=768, k=512)
    schedule = ms.design_space(workload, target).derive({("0.unroll", 0): 1})
    blocks = re.split(
        r"^\.LBB\w+:", assembly(generate(schedule, target).source, target), flags=re.M
    )
    loops = [re.split(r"\t(?:j\w+|b\.\w+)\t", block)[0] for block in blocks]
    hottest = max(loops, key=lambda code: len(re.findall(multiply_add, code, re.M)))
    assert len(re.findall(multiply_add, hottest, re.M)) == totals
    assert not re.search(r"%rsp|\[sp", hottest)


@pytest.mark.parametrize(
    ("spec", "vectors", "rows"), [("cpu/x86-64-v3", 4, 3), ("cpu/x86-64-v4", 8, 3)]
)
def test_a_wide_tile_holds_its_few_rows_and_not_its_many_vectors(spec, vectors, rows):
    target = ms.Target(spec, threads=1)
    schedule, _, (i, j, k) = opened(ms.Workload.from_op("matmul", m=12, n=256, k=64), "C")
    io, ii = schedule.split(i, [None, rows])
    jo, ji = schedule.split(j, [None, vectors * target.vector_bytes // 4])
    schedule.reorder(jo, io, k, ii, ji)
    schedule.unroll(ii)
    schedule.vectorize(ji)
    assert not re.search(
        r"%rsp\).*mm\d|mm\d.*%rsp", assembly(generate(schedule, target).source, target)
    )
    assert_right(schedule)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int16", "int32", "float16", "bfloat16"])
def test_a_narrowing_store_of_a_tail_writes_only_its_lanes(dtype):
    for tail in (1, 3):
        schedule, _, (i,) = opened(elementwise(lambda x: x.astype(dtype), (16 + tail,)), "B")
        schedule.vectorize(i)
        assert_right(schedule)


@pytest.mark.parametrize("stride", [-2, -1, 2, 3, 4, 5])
def test_strided_vectors_stay_inside_their_tensor(stride):
    a = ms.placeholder((abs(stride) * 36 + 1,))
    first = 0 if stride > 0 else a.shape[0] - 1
    b = ms.compute((37,), lambda i: a[first + stride * i], "B")
    schedule, _, (i,) = opened(ms.Workload([a], [b]), "B")
    schedule.vectorize(i)
    assert_right(schedule)


@pytest.mark.parametrize("bad", [-1, 10, 2**31, -(2**63), 2**63 - 1])
def test_a_bad_index_raises_under_every_schedule_and_writes_nothing(bad):
    out = np.zeros((6, 3), "float32")
    for schedule, target in sampled(gather(), 3):
        with pytest.raises(ms.BoundsError, match="outside axis 0 of tensor 'table'"):
            callable_kernel(schedule, target)(
                np.ones((10, 3), "float32"), np.array([0] * 5 + [bad]), out=out
            )
    assert not out.any()


def test_a_length_whose_last_index_wraps_into_range_raises():
    a, length = ms.placeholder((64,)), ms.placeholder((), "int64")

    def total():
        k = ms.reduce_axis(length[()])
        return ms.sum(a[4 * k], k)

    kernel = ms.compile(ms.Workload([a, length], [ms.compute((), total)]))
    assert kernel(np.ones(64, "float32"), 16) == 16
    for bad in (17, 2**62 + 1):
        with pytest.raises(ms.BoundsError):
            kernel(np.ones(64, "float32"), bad)


def test_a_limit_at_the_end_of_int64_does_not_wrap_a_loop_bound():
    a, limits, k = ms.placeholder((9,)), ms.placeholder((2,), "int64"), ms.reduce_axis(9)
    b = ms.compute((2,), lambda i: ms.sum(a[k], k, where=k <= ms.maximum(limits[i], 0)))
    arrays = [np.ones(9, "float32"), np.array([2**63 - 1, 3])]
    assert_samples_right(ms.Workload([a, limits], [b]), arrays, count=3)


def test_reads_that_a_where_excludes_do_not_count():
    table, picks = ms.placeholder((10,)), ms.placeholder((40,), "int64")
    b = ms.compute(
        (40,), lambda i: ms.where((picks[i] >= 0) & (picks[i] < 10), table[picks[i]], -1)
    )
    wild = np.resize([3, -1, 10, 2**40, -(2**62)], 40)
    assert_samples_right(ms.Workload([table, picks], [b]), [np.arange(10, dtype="float32"), wild])


@pytest.mark.large
def test_a_computed_index_is_checked_even_where_no_consumer_needs_it():
    a, k = ms.placeholder((8,), "int32"), ms.reduce_axis(8)
    ends = ms.compute((8,), lambda i: ms.sum(a[k], k, where=k <= i))
    picked = ms.compute((8,), lambda i: a[ends[i]], "picked")
    workload = ms.Workload([a], [ms.compute((2,), lambda i: picked[i])])
    assert_samples_right(workload, [np.int32([0] + [1] * 7)], [np.ones(8, "int32")], count=6)


def test_dims_that_do_not_fit_raise():
    a = ms.placeholder((ms.dim("n"),))
    kernel = ms.compile(ms.Workload([a], [ms.compute((ms.dim("m"),), lambda i: a[i])]))
    assert kernel(np.ones(5, "float32"), dims={"m": 5}).sum() == 5
    with pytest.raises(ms.BoundsError):
        kernel(np.ones(5, "float32"), dims={"m": 6})


ARM_DRIVER = """
#include <stdio.h>
#include <stdlib.h>
typedef int entry(void **, long *, void *, void *);
entry prepare, run;
void *reset(void);
int main(int count, char **sizes) {
    void *buffers[64], *scratch = aligned_alloc(64, atol(sizes[1])), *pool = reset();
    for (int i = 2; i < count; i++)
        fread(buffers[i - 2] = aligned_alloc(64, atol(sizes[i]) + 64), 1, atol(sizes[i]), stdin);
    int status = prepare(buffers, 0, scratch, pool) + run(buffers, 0, scratch, pool);
    for (int i = 2; i < count; i++) fwrite(buffers[i - 2], 1, atol(sizes[i]), stdout);
    return status;
}
"""
ARM_TOOLS = ["aarch64-linux-gnu-gcc", "qemu-aarch64"]


@pytest.mark.large
@pytest.mark.skipif(not all(map(shutil.which, ARM_TOOLS)), reason=f"needs {ARM_TOOLS}")
def test_neon_kernels_and_their_threads_are_right_under_emulation(tmp_path):
    target = ms.Target("cpu/neoverse-n1", threads=2)
    (tmp_path / "main.c").write_text(ARM_DRIVER)
    subprocess.run([ARM_TOOLS[0], "-c", "main.c"], cwd=tmp_path, check=True)
    (tmp_path / "pool.o").write_bytes(compile_object(pool_source(target), target))
    workloads = [dense_relu(67, 53, 129), *(make()[0] for make in IRREGULAR)]
    workloads += [
        ms.Workload.from_op(name, rows=99, cols=203) for name in ("softmax", "argmax_exp")
    ]
    for workload, seed in itertools.product(workloads, range(2)):
        program = generate(ms.design_space(workload, target).sample(seed), target)
        (tmp_path / "kernel.o").write_bytes(compile_object(program.source, target))
        link = [ARM_TOOLS[0], "-static", "main.o", "kernel.o", "pool.o", "-lm", "-pthread"]
        subprocess.run(link, cwd=tmp_path, check=True)
        example = make_example(workload, None, {}, seed)
        outputs = [np.empty(tensor.shape, tensor.dtype.numpy) for tensor in workload.outputs]
        sizes = [array.nbytes for array in example.inputs + outputs] + [*program.prepared_bytes]
        command = [ARM_TOOLS[1], tmp_path / "a.out", *map(str, (program.scratch_bytes.hi, *sizes))]
        given = b"".join(array.tobytes() for array in example.inputs)
        rest = subprocess.check_output(command, input=given)[len(given) :]
        for output in outputs:
            output.flat, rest = (
                np.frombuffer(rest, output.dtype, output.size),
                rest[output.nbytes :],
            )
        assert example.expectation.mismatch(outputs) is None


@pytest.mark.parametrize("target", ["cpu/x86-64-v3", "cuda/sm_90"])
def test_a_kernel_shows_its_tree_after_each_pass(target):
    kernel = ms.compile(ms.Workload.from_op("matmul", m=64, n=40, k=30), target)
    passes = kernel.passes
    assert next(iter(passes)) == "loop_nests"
    assert "unrolled for" in passes["tighten_bounds"]
    assert "unrolled for" not in passes["unroll_loops"]
    assert kernel.lowered == list(passes.values())[-1]


def test_the_tree_names_loops_as_the_schedule_does():
    sch = ms.Schedule(ms.Workload.from_op("matmul", m=64, n=40, k=30))
    tree = ms.build(sch).lowered
    assert all(f"for {loop.name} in" in tree for loop in sch.get_loops("C"))


def test_the_tree_gives_each_argument_and_dim_its_own_name():
    """Lowering has temporaries named `t`, and the bounds checks read `ids` too."""
    tokens = ms.dim("t", typical=4)
    table, ids = ms.placeholder((10,), name="table"), ms.placeholder((tokens,), "int64", "ids")
    y = ms.compute((tokens,), lambda i: table[ids[i]] + i * 2, "y")
    sch = ms.Schedule(ms.Workload([table, ids], [y]))
    sch.vectorize(sch.get_loops("y")[0])
    tree = ms.build(sch, "cpu/x86-64-v3").lowered
    assert set(re.findall(r"&(ids[.\d]*)\[", tree)) == {"ids"}
    assert "in range(t // 8 * 8, t)" in tree
    assert re.search(r"^ *t\.1 = ", tree, re.M)
    assert not re.search(r"^ *t = ", tree, re.M)
