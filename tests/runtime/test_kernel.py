import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import metasched as ms
from support.checking import small_integers
from support.workloads import dense_relu, elementwise, over_rows, ragged_rows

THREADS = ms.Target("cpu", threads=3)


def threaded():
    workload = dense_relu(120, 100, 90)
    kernel = ms.compile(workload, THREADS)
    assert "parallel(" in str(kernel.schedule)
    a, w = small_integers(workload)
    return kernel, a, w, np.maximum(a @ w, 0)


def test_bind_copies_and_packs():
    kernel, a, w, expected = threaded()
    bound = kernel.bind(W=w)
    w[...] = 0
    np.testing.assert_equal(bound(a), expected)
    np.testing.assert_equal(bound.bind(A=a)(), expected)
    assert not kernel(a, w).any()
    with pytest.raises(ms.ArgumentError, match="did you mean 'W'"):
        kernel.bind(w=w)
    with pytest.raises(ms.ArgumentError, match="'W' has shape"):
        kernel.bind(W=w[1:])


def test_a_bound_kernel_pickles():
    kernel, a, w, expected = threaded()
    restored = pickle.loads(pickle.dumps(kernel.bind(W=w)))
    assert (restored.target, restored.source) == (THREADS, kernel.source)
    np.testing.assert_equal(restored(a), expected)


def test_calls_from_several_threads_at_once():
    kernel, a, w, expected = threaded()
    with ThreadPoolExecutor(4) as pool:
        for scale, result in enumerate(pool.map(lambda scale: kernel(a * scale, w), range(400))):
            np.testing.assert_equal(result, expected * scale)


def test_one_schedule_gives_the_same_bits_however_the_threads_share_it():
    workload = over_rows(ms.sum, (1, 1 << 20))
    kernel, a = (
        ms.compile(workload, THREADS),
        np.random.default_rng(0).random((1, 1 << 20), "float32"),
    )
    assert len({kernel(a).tobytes() for _ in range(200)}) == 1


@pytest.mark.large
def test_after_a_fork_and_at_exit_while_another_thread_is_calling():
    program = """if True:
        import atexit, os, threading, numpy as np, metasched as ms
        workload = ms.Workload.from_op("matmul", m=200, n=200, k=200)
        kernel = ms.compile(workload, ms.Target(threads=3))
        ones = np.ones((200, 200), "float32")
        def busy():
            while True:
                kernel(ones, ones)
        threading.Thread(target=busy, daemon=True).start()
        for _ in range(20):
            if not (child := os.fork()):
                right = (kernel(ones, ones) == 200).all()
                os._exit(0 if right and len(os.listdir("/proc/self/task")) == 3 else 1)
            assert os.waitpid(child, 0)[1] == 0
        atexit.register(lambda: print(kernel(ones, ones).min()))
    """
    assert (
        subprocess.check_output([sys.executable, "-W", "ignore", "-c", program], timeout=60)
        == b"200.0\n"
    )


def test_dims_are_taken_from_the_arguments_and_checked_against_each_other():
    n = ms.dim("n")
    a, b = ms.placeholder((2 * n + 1,), name="A"), ms.placeholder((n,), name="B")
    c = ms.compute((n - 1,), lambda i: a[2 * i] + b[i] + n)
    kernel, ones = ms.compile(ms.Workload([a, b], [c])), np.ones(9, "float32")
    assert list(kernel(ones, ones[:4])) == [6, 6, 6]
    with pytest.raises(ms.ArgumentError, match=r"'B' has shape \(3,\).*where n = 4"):
        kernel(ones, ones[:3])
    with pytest.raises(ms.ArgumentError, match=r"would have the shape \(-1,\)"):
        kernel(ones[:1], ones[:0])


def test_a_dim_that_no_input_has_is_passed_by_name():
    kernel = ms.compile(ms.Workload([], [ms.compute((ms.dim("n"),), lambda i: i * i)]))
    assert list(kernel(dims={"n": 4})) == [0, 1, 4, 9]
    with pytest.raises(ms.ArgumentError, match="pass it as dims="):
        kernel()


def test_rank_0_inputs_take_numbers():
    kernel = ms.compile(elementwise(lambda x, n: x * n, (), "float32", "int8"))
    assert kernel(1.5, 4) == kernel(3, np.int8(2)) == 6
    for wrong in (2.5, 300):
        with pytest.raises(ms.ArgumentError, match="'input1'"):
            kernel(1, wrong)


def test_dlpack_in_and_several_aligned_outputs_out():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    kernel, a = ms.compile(over_rows(ms.argmax, (2, 3))), np.float32([[1, 5, 2], [7, 0, 0]])
    results = kernel(Foreign(a))
    np.testing.assert_equal(results, ([1, 0], [5, 7]))
    assert [array.ctypes.data % 64 for array in results] == [0, 0]
    out = np.zeros(2, "int64"), np.zeros(2, "float32")
    kernel(a, out=(out[0], Foreign(out[1])))
    np.testing.assert_equal(out, results)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorch_tensors_in_give_pytorch_tensors_out(dtype):
    torch = pytest.importorskip("torch")
    x = torch.arange(6, dtype=getattr(torch, dtype), requires_grad=True).reshape(3, 2).T
    with pytest.warns(ms.TuningWarning, match="requires a gradient"):
        assert torch.equal(ms.compile(elementwise(lambda x: x * 2, (2, 3), dtype))(x), x * 2)


def test_autograd_learns_that_out_was_written():
    torch = pytest.importorskip("torch")
    kernel, out = ms.compile(elementwise(abs, (3,))), torch.ones(3)
    weights = torch.ones(3, requires_grad=True)
    total = (weights * out).sum()
    kernel(torch.zeros(3), out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()
    with pytest.raises(ms.ArgumentError, match="'out' requires a gradient"):
        kernel(out, out=weights)
    with torch.inference_mode():
        assert kernel(-torch.ones(3), out=torch.empty(3)).tolist() == [1, 1, 1]


@pytest.mark.large
def test_a_direct_call_inside_torch_compile_breaks_the_graph_and_works():
    torch = pytest.importorskip("torch")
    kernel = ms.compile(elementwise(abs, (3,)))
    compiled = torch.compile(lambda x: kernel(x * 2) + 1, backend="eager")
    for value in (-1.0, -2.0, -3.0):
        assert compiled(torch.full((3,), value)).tolist() == [1 - 2 * value] * 3


def test_a_kernel_for_other_hardware_has_source_and_cannot_be_called():
    spec = "cpu/neoverse-v2" if os.uname().machine == "x86_64" else "cpu/x86-64-v3"
    kernel = ms.compile(elementwise(abs, (4,)), spec)
    assert "fabs" in kernel.source
    with pytest.raises(ms.TargetError, match="cannot run on this machine"):
        kernel(np.zeros(4, "float32"))


def test_code_loads_where_the_free_addresses_lie_gigabytes_apart():
    """As they do once a GPU's driver has mapped its memory."""
    program = """if True:
        import mmap, numpy as np, metasched as ms
        from metasched.runtime.jit import LoadedCode
        from metasched.runtime.pool import pool_source
        def mapped(size):
            memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
            return np.frombuffer(memory, "uint8").ctypes.data, memory
        first = LoadedCode.of(pool_source(ms.Target()), ms.Target())
        hole, wall = mapped(1 << 15), mapped(8 << 30)
        fillers = [mapped(1 << 16)]
        while fillers[-1][0] > wall[0] and len(fillers) < 20000:
            fillers.append(mapped(1 << 16))
        hole[1].close()
        assert LoadedCode.of(pool_source(ms.Target()), ms.Target()).address("reset")
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def repeated(kernel, *arrays):
    """After two calls, the same shapes are checked in native code."""
    for _ in range(2):
        kernel(*arrays)
    assert kernel._repeated
    return kernel


def test_a_repeated_call_still_notices_every_difference():
    workload = ms.Workload.from_op("matmul", m=6, n=6, k=6)
    a, b = small_integers(workload)
    kernel = repeated(ms.compile(workload), a, b)
    odd = np.zeros(a.nbytes + 1, "uint8")[1:].view("float32").reshape(a.shape)
    odd[...] = a
    for first in (a, a.T, a[::-1], a.astype(">f4"), odd, np.ma.array(a)):
        np.testing.assert_equal(kernel(first, b), np.asarray(first) @ b)
    both = np.concatenate([a, b])
    np.testing.assert_equal(kernel(both[:6], both[6:], out=both[3:9]), a @ b)
    frozen = np.zeros_like(a)
    frozen.flags.writeable = False
    for arrays, out, message in [
        ((a.view("int32"), b), None, "dtype int32"),
        ((a.reshape(4, 9), b), None, "shape"),
        ((a.reshape(6, 6, 1), b), None, "shape"),
        ((a,), None, "takes 2 inputs"),
        ((a,), (b, a.copy()), "takes 2 inputs"),
        ((a, None), None, "cannot be read"),
        ((a, b), frozen, "read-only"),
    ]:
        with pytest.raises(ms.ArgumentError, match=message):
            kernel(*arrays, out=out)


def test_an_unpickled_array_takes_the_quick_path_too(monkeypatch):
    a, b = small_integers(workload := ms.Workload.from_op("matmul", m=6, n=6, k=6))
    kernel = repeated(ms.compile(workload), a, b)
    monkeypatch.setattr("metasched.runtime.host_kernel.HostKernel.__call__", None)
    np.testing.assert_equal(kernel(pickle.loads(pickle.dumps(a)), b), a @ b)


def test_repeated_calls_keep_to_their_own_sizes_constants_and_bounds():
    kernel = repeated(ms.compile(ragged_rows()), np.ones((2, 5), "float32"), np.int32([5, 1]))
    with pytest.raises(ms.BoundsError):
        kernel(np.ones((2, 5), "float32"), np.int32([6, 1]))
    assert list(kernel(np.ones((3, 9), "float32"), np.int32([9, 0, 2]))) == [9, 0, 2]
    layer, (a, w) = ms.compile(dense_relu()), small_integers(dense_relu())
    one, other = (repeated(layer.bind(W=each), a) for each in (w, -w))
    np.testing.assert_equal([one(a), other(a)], [np.maximum(a @ w, 0), np.maximum(a @ -w, 0)])
    pair = repeated(ms.compile(over_rows(ms.argmax, a.shape)), a)
    np.testing.assert_equal(pair(a), (a.argmax(1), a.max(1)))
