"""Exported `.cu` files, built by nvcc and run."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

import metasched as ms
from support.checking import small_integers
from support.device_arrays import Foreign
from support.workloads import dense_relu, momentum_step, opened, over_rows, ragged_rows

pytestmark = [
    pytest.mark.usefixtures("hardware"),
    pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc"),
]


@pytest.fixture
def exported(gpu, tmp_path):
    def build(kernel):
        kernel.export(tmp_path / "f.cu", "f")
        flags = [f"-arch=sm_{gpu.gpu.sm}", "--shared", "-Xcompiler=-fPIC"]
        subprocess.run(["nvcc", *flags, "f.cu", "-o", "f.so"], cwd=tmp_path, check=True)
        function = ctypes.CDLL(tmp_path / "f.so").f
        return lambda *arguments: function(*map(ctypes.c_int64, (*arguments, 0)))

    return build


def test_bound_constants_and_unaligned_pointers(exported):
    workload = dense_relu(67, 53, 129)
    a, w = small_integers(workload)
    call = exported(ms.compile(workload, "cuda").bind(W=w))
    for skipped in (0, 1):
        given = Foreign(np.append(np.zeros(skipped, "float32"), a))
        out = Foreign(np.full(skipped + 67 * 53, -1, "float32"))
        assert call(given.address + 4 * skipped, out.address + 4 * skipped) == 0
        np.testing.assert_equal(out.numpy()[skipped:], np.maximum(a @ w, 0).ravel())


def test_updates_in_place_at_unaligned_pointers(exported):
    workload = momentum_step(300)
    arrays = small_integers(workload)
    call = exported(ms.compile(workload, "cuda"))
    for skipped in (0, 1):
        held = [
            Foreign(np.append(np.zeros(skipped, "float32"), x)) for x in (*arrays, np.float32(0))
        ]
        assert call(*(each.address + 4 * skipped for each in held)) == 0
        for position, expected in zip((0, 2, 3), workload.reference(*arrays), strict=True):
            np.testing.assert_equal(held[position].numpy()[skipped:], expected)


def test_several_kernels_with_scratch(exported):
    workload = ms.Workload.from_op("attention", heads=2, tokens=12, head_dim=8)
    arrays = small_integers(workload)
    expected = workload.reference(*arrays)
    held = [*map(Foreign, arrays), Foreign(np.zeros_like(expected))]
    assert exported(ms.compile(workload, "cuda"))(*(each.address for each in held)) == 0
    np.testing.assert_allclose(held[-1].numpy(), expected, 1e-5, 1e-5)


def test_sizes_from_the_call_and_a_broken_bound(exported):
    call = exported(ms.compile(ragged_rows(), "cuda"))
    ones, out = Foreign(np.ones((3, 50), "float32")), Foreign(np.zeros(3, "float32"))
    for longest, fails in ((50, False), (51, True)):
        lengths = Foreign(np.int32([7, 0, longest]))
        assert bool(call(ones.address, lengths.address, out.address, 3, 50)) == fails
        assert list(out.numpy()) == [7, 0, 50]


def test_more_shared_memory_than_a_kernel_gets_without_asking(exported):
    schedule, stage, (i, _) = opened(over_rows(ms.sum, (1, 15000)), "B")
    schedule.compute_at(schedule.cache_read(stage, 0, "shared"), i)
    ones, out = Foreign(np.ones((1, 15000), "float32")), Foreign(np.zeros(1, "float32"))
    assert exported(ms.build(schedule, "cuda"))(ones.address, out.address) == 0
    assert list(out.numpy()) == [15000]
