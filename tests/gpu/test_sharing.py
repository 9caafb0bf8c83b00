"""Sharing a GPU with other libraries: their arrays, their streams and their graphs."""

import gc
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import metasched as ms
from support.device_arrays import Described, Foreign, capturing, driver_call, new_stream, recycled
from support.workloads import elementwise, gather

X = np.arange(8, dtype="float32").reshape(2, 4)
CPU, GPU = (1, 0), (2, 0)


@cache
def negation():
    """One for all tests, since the stand-in takes a second to load a kernel."""
    x = ms.placeholder((ms.dim("n"), 4), name="x")
    return ms.compile(ms.Workload([x], [ms.compute(x.shape, lambda i, j: -x[i, j])]), "cuda")


@pytest.fixture
def negate():
    return negation()


def clear(address, stream=0):
    driver_call("cuMemsetD8Async", address, 0, X.nbytes, stream)


@pytest.mark.parametrize("kind", [Foreign, Described])
def test_a_borrowed_array_is_kept_until_the_kernel_has_run_and_no_longer(negate, kind):
    pool, stream, out = [], new_stream(), Foreign(X)
    negate(recycled(kind(X), pool), out=out, stream=stream)
    for memory in pool:  # Its library makes a new array there.
        clear(memory.address)
    driver_call("cuStreamSynchronize", 0)
    np.testing.assert_equal(out.numpy(stream), -X)
    assert len(pool) == 1


def test_a_borrowed_destination_is_kept_too(negate, stand_in):
    pool, stream, given = [], new_stream(), Foreign(X)
    negate(given, out=recycled(Foreign(X), pool), stream=stream)
    assert not pool
    given.numpy(stream)
    assert len(pool) == 1


def test_calls_that_are_queued_hold_a_bounded_amount(negate, stand_in, monkeypatch):
    monkeypatch.setattr("metasched.runtime.cuda.loans._MOST_BYTES_OF_EARLIER_CALLS", 4 * X.nbytes)
    pool, stream, out = [], new_stream(), Foreign(X)
    for calls in range(1, 10):
        negate(recycled(Foreign(X), pool), out=out, stream=stream)
        assert 1 <= calls - len(pool) <= 3
    out.numpy(stream)


@pytest.mark.parametrize("mode", ["GLOBAL", "THREAD_LOCAL", "RELAXED"])
@pytest.mark.parametrize("thread", ["this", "another"])
def test_what_is_freed_meanwhile_does_not_ruin_a_capture(negate, mode, thread):
    given, stream = Foreign(X), new_stream()
    garbage = [negate(given), negate.bind(x=X)]
    garbage[0].numpy()
    with ThreadPoolExecutor(1) as other, capturing(stream, mode) as launch:
        clear(given.address, stream)
        garbage.clear() if thread == "this" else other.submit(garbage.clear).result()
    launch()
    assert not given.numpy(stream).any()


def test_a_kernel_that_is_freed_still_runs_and_ruins_no_capture():
    given, out, stream, other = Foreign(X), Foreign(X), new_stream(), new_stream()
    kernel = ms.compile(elementwise(lambda x: x + 1, X.shape), "cuda")
    kernel(given, out=out, stream=other)
    with capturing(stream):
        del kernel
        gc.collect()
        later = ms.compile(elementwise(lambda x: x + 2, X.shape), "cuda")
        np.testing.assert_equal(later(X), X + 2)
    np.testing.assert_equal(out.numpy(other), X + 1)


def test_the_threads_capture_mode_is_left_as_it_was(negate, stand_in):
    with pytest.raises(ms.DeviceError, match="CAPTURE_INVALIDATED"), capturing(new_stream()):
        negate(Foreign(X)).numpy()
        with pytest.raises(ms.DeviceError, match="CAPTURE_UNSUPPORTED"):
            driver_call("cuMemAlloc", 1)


def test_a_call_on_our_own_results_is_captured(negate):
    given, stream = Foreign(X), new_stream()
    first, second = negate(given), negate(given)
    with capturing(stream) as launch:
        negate(first, out=second, stream=stream)
    np.testing.assert_equal(second.numpy(), -X)
    launch()
    driver_call("cuStreamSynchronize", stream)
    np.testing.assert_equal(second.numpy(), X)


def test_a_graph_outlives_the_results_that_were_made_in_it(negate):
    given, stream = Foreign(X), new_stream()
    with capturing(stream) as launch:
        result = negate(negate(given, stream=stream), stream=stream)
    launch()
    driver_call("cuStreamSynchronize", stream)
    np.testing.assert_equal(result.numpy(), X)


def test_a_call_that_cannot_be_captured_says_why_and_leaves_the_capture_whole(negate):
    given, out, stream = Foreign(X), Foreign(X), new_stream()
    checked, on_stream = ms.compile(gather(count=2), "cuda"), Described(X, stream=stream)
    table, rows = Foreign(np.ones((10, 3), "float32")), Foreign(np.int64([0, 1]))
    gathered = Foreign(np.ones((2, 3), "float32"))
    with capturing(stream) as launch:
        for call, reason in [
            (lambda: checked(table, rows, out=gathered, stream=stream), "bounds checks"),
            (lambda: negate(X, out=out, stream=stream), "on the host"),
            (lambda: negate(given, out=X.copy(), stream=stream), "on the host"),
            (lambda: negate.bind(x=on_stream), "beforehand"),
        ]:
            with pytest.raises(ms.DeviceError, match=f"cannot be captured.*{reason}"):
                call()
        negate(given, out=out, stream=stream)
    launch()
    np.testing.assert_equal(out.numpy(stream), -X)


def test_dlpack_gives_a_copy_for_the_cpu_and_refuses_other_devices(negate):
    result = negate(Foreign(X), stream=new_stream())
    on_host = np.from_dlpack(result, device="cpu")
    np.testing.assert_equal(on_host, -X)
    assert on_host.flags.writeable
    for asked in ({"dl_device": CPU, "copy": False}, {"dl_device": (2, 1)}, {"dl_device": (10, 0)}):
        with pytest.raises(BufferError):
            result.__dlpack__(**asked)


@pytest.mark.parametrize(("copy", "sign"), [(None, -1), (False, -1), (True, 1)])
def test_dlpack_copies_on_the_gpu_only_when_asked(negate, copy, sign):
    class Asking:
        def __dlpack_device__(self):
            return GPU

        def __dlpack__(self, stream):
            return result.__dlpack__(stream=stream, dl_device=GPU, copy=copy)

    result, stream = negate(Foreign(X), stream=new_stream()), new_stream()
    np.testing.assert_equal(negate(Asking(), stream=stream).numpy(), X)
    negate(-X, out=Asking())
    np.testing.assert_equal(result.numpy(), -sign * X)


def test_a_result_has_the_cuda_array_interface_and_is_ready(negate):
    result, read = negate(Foreign(X), stream=new_stream()), np.empty_like(X)
    described = result.__cuda_array_interface__
    address, read_only = described.pop("data")
    expected = {"shape": (2, 4), "typestr": "<f4", "strides": None, "stream": None, "version": 3}
    assert (described, read_only) == (expected, False)
    driver_call("cuMemcpyDtoHAsync", read.ctypes.data, address, read.nbytes, 0)
    driver_call("cuStreamSynchronize", 0)
    np.testing.assert_equal(read, -X)
    assert negate(Foreign(X[:0])).__cuda_array_interface__["data"] == (0, False)


def test_arrays_with_only_the_cuda_array_interface_are_taken(negate):
    np.testing.assert_equal(negate(x=Described(X.T, lambda x: x.T)).numpy(), -X)
    np.testing.assert_equal(negate(X, out=Described(X)).numpy(), -X)
    np.testing.assert_equal(negate.bind(x=Described(X))(), -X)
    assert negate(Described(X[:0])).shape == (0, 4)
    frozen = Described(X)
    frozen.__cuda_array_interface__["data"] = frozen.address, True
    for given, out, message in [
        (X, frozen, "'out' is read-only"),
        (Described(X.astype(">f4")), None, "'x' has dtype >f4"),
        (Described(X, mask=frozen), None, "has a mask"),
        (Described(X, strides=(6, 4)), None, "not whole elements"),
        (Described(X, data=(X.ctypes.data, False)), None, "'x' cannot be read"),
    ]:
        with pytest.raises(ms.ArgumentError, match=message):
            negate(given, out=out)


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_call_keeps_its_place_in_the_stream_that_an_array_names(negate, own_stream):
    theirs, ours = new_stream(), new_stream() if own_stream else None
    given, out = Described(X, stream=theirs), Described(X, stream=theirs)
    clear(given.address, theirs)
    negate(given, out=out, stream=ours)
    assert not out.numpy(theirs).any()
