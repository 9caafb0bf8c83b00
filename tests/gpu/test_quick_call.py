"""Repeated calls with PyTorch's tensors, which here lie in the stand-in's memory."""

import ctypes
import math
from types import SimpleNamespace

import numpy as np
import pytest

import metasched as ms
from metasched.runtime.cuda.device import Allocation, device_at, wait
from metasched.runtime.cuda.kernel import CudaKernel
from support.checking import small_integers
from support.device_arrays import capturing, new_stream
from support.workloads import elementwise, momentum_step, ragged_rows

torch = pytest.importorskip("torch")


@pytest.fixture
def general_calls(stand_in, monkeypatch):
    """PyTorch takes the stand-in for its GPU. The list grows with each call on the general path."""

    def empty(shape, *, dtype, device):
        shape = (shape,) if isinstance(shape, int) else shape
        size = math.prod(shape) * dtype.itemsize
        with device_at(0).current():
            memory = Allocation(device_at(0), size)
        buffer = (ctypes.c_char * size).from_address(memory.address)
        buffer.memory = memory
        return torch.frombuffer(buffer, dtype=dtype).view(shape)

    monkeypatch.setattr(torch, "empty", empty)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=0))
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.Tensor, "get_device", lambda _: 0)
    monkeypatch.setattr(torch.Tensor, "__dlpack_device__", lambda _: (2, 0))
    calls, run = [], CudaKernel._run
    monkeypatch.setattr(CudaKernel, "_run", lambda *given: (calls.append(None), run(*given)))
    return calls


def on_gpu(array):
    tensor = torch.from_numpy(array)
    return torch.empty(array.shape, dtype=tensor.dtype, device="cuda").copy_(tensor)


def finished(tensor):
    with device_at(0).current():
        wait(0)
    return tensor.numpy()


def test_bound_inputs_packed_constants_and_scratch_keep_their_places(general_calls):
    w = ms.placeholder((8,), name="w", constant=True)
    x, y = (ms.placeholder((8, 8), name=name) for name in "xy")
    k, scale = ms.reduce_axis(8), ms.compute((8,), lambda j: w[j] * 2)
    product = ms.compute((8, 8), lambda i, j: ms.sum(x[i, k] * y[k, j], k) * scale[j])
    workload = ms.Workload([x, w, y], [product, ms.ops.transpose(ms.ops.relu(product))])
    whole = ms.build(ms.Schedule(workload), "cuda")
    assert whole._program.prepared_bytes and whole._program.scratch_bytes
    arrays = dict(zip("xwy", small_integers(workload), strict=True))
    for names in ("", "w", "x", "xw"):
        kernel = whole.bind(**{name: arrays[name] for name in names}) if names else whole
        general_calls.clear()
        for shift in range(3):
            now = {name: a if name in names else a + shift for name, a in arrays.items()}
            free = [on_gpu(a) for name, a in now.items() if name not in names]
            results = tuple(map(finished, kernel(*free)))
            np.testing.assert_equal(results, workload.reference(*now.values()))
        assert len(general_calls) == 1


def test_what_cannot_be_used_in_place_takes_the_general_path(general_calls):
    x = ms.placeholder((8, 8))
    flip = ms.compile(ms.Workload([x], [ms.ops.transpose(x)]), "cuda")
    array = np.arange(64, dtype="float32").reshape(8, 8)
    given, outs = on_gpu(array), [on_gpu(-array) for _ in range(2)]
    versions = [out._version for out in outs]
    for out, version in zip(outs, versions, strict=True):
        assert flip(given, out=out) is out and out._version > version
        np.testing.assert_equal(finished(out), array.T)
    assert len(general_calls) == 1
    shifted = on_gpu(np.append(array[0, 0], array))[1:].view(8, 8)
    np.testing.assert_equal(finished(flip(shifted, out=out)), array.T)
    np.testing.assert_equal(finished(flip(given.T, out=out)), array)
    np.testing.assert_equal(finished(flip(given, out=given)), array.T)
    assert len(general_calls) == 4
    with pytest.raises(ms.ArgumentError, match="dtype int32"):
        flip(given.view(torch.int32), out=out)
    with pytest.raises(ms.ArgumentError, match="takes 1 inputs"):
        flip(given, out)
    with pytest.raises(ms.ArgumentError, match="requires a gradient"):
        flip(given, out=out.requires_grad_())


def test_each_size_has_its_own_plan_and_bounds_are_checked(general_calls):
    kernel = ms.compile(ragged_rows(), "cuda")
    for rows, columns in ((4, 100), (37, 5)) * 2:
        ones, lengths = np.ones((rows, columns), "float32"), np.arange(rows, dtype="int32") % 6
        np.testing.assert_equal(finished(kernel(on_gpu(ones), on_gpu(lengths))), lengths)
    assert len(general_calls) == 2
    with pytest.raises(ms.BoundsError, match=r"R\[5\] = 6"):
        kernel(on_gpu(ones), on_gpu(lengths + 1))


def test_a_repeated_call_with_bounds_checks_leaves_a_capture_whole(general_calls, monkeypatch):
    kernel, stream = ms.compile(ragged_rows(), "cuda"), new_stream()
    arrays = on_gpu(np.ones((2, 5), "float32")), on_gpu(np.int32([5, 1]))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=stream))
    kernel(*arrays)
    with capturing(stream), pytest.raises(ms.DeviceError, match="waits for its bounds checks"):
        kernel(*arrays)


def test_a_repeated_call_takes_names_and_warns_of_a_lost_gradient(general_calls):
    kernel = ms.compile(elementwise(lambda x: -x, (4,)), "cuda")
    given = on_gpu(np.ones(4, "float32")).requires_grad_()
    with torch.no_grad():
        for _ in range(2):
            assert list(finished(kernel(input0=given))) == [-1] * 4
    assert len(general_calls) == 1
    for call in (kernel, lambda x: kernel.bind(input0=x)):
        with pytest.warns(ms.TuningWarning, match="'input0' requires a gradient"):
            call(given)


def test_a_profile_times_this_path_too(general_calls):
    kernel = ms.compile(elementwise(lambda x: -x, (8,)), "cuda")
    (row,) = kernel.profile(on_gpu(np.ones(8, "float32")), runs=2)
    assert row.seconds == pytest.approx(1e-4, rel=1e-3)  # One tick of the stand-in's clock.
    assert len(general_calls) == 2  # The first of the kernel, and the first of its timed copy.


def test_updates_in_place(general_calls):
    workload = momentum_step(8)
    kernel, (w, g, v) = ms.compile(workload, "cuda"), small_integers(workload)
    given = list(map(on_gpu, (w, g, v)))
    for _ in range(3):
        version, (w, v, total) = given[0]._version, workload.reference(w, g, v)
        results = kernel(*given)
        assert results[0] is given[0] and given[0]._version > version
        np.testing.assert_equal(list(map(finished, results)), [w, v, total])
    assert len(general_calls) == 1
    with pytest.raises(ms.ArgumentError, match="overlap"):
        kernel(given[0], given[1], given[0])
