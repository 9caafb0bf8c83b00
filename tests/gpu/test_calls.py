"""Calling kernels on a GPU."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import metasched as ms
from metasched.runtime.cuda.device import device_at, fill, wait
from metasched.runtime.cuda.graphs import Graph, Stream
from metasched.target.driver import call
from support.checking import small_integers
from support.device_arrays import Foreign
from support.workloads import dense_relu, elementwise, gather, opened, over_rows, ragged_rows


def test_the_target_is_detected_and_named_again(gpu):
    assert gpu.runs_here and (gpu.max_threads_per_block, gpu.warp_size) == (1024, 32)
    assert gpu.key.endswith(f"-sm_{gpu.gpu.sm}")
    assert ms.Target(gpu.key) == ms.Target("CUDA:0") == gpu == pickle.loads(pickle.dumps(gpu))
    with pytest.raises(ms.TargetError, match="there is no 'cuda:99'"):
        ms.Target("cuda:99")
    other = ms.build(ms.Schedule(dense_relu()), "cuda/sm_87")
    with pytest.raises(ms.TargetError, match="cannot run on this machine's"):
        other(*small_integers(other.workload))


def test_numpy_arrays_are_copied_in_and_out(layer):
    kernel, a, w, expected = layer
    np.testing.assert_equal(kernel(a, w), expected)
    swapped = w.astype(w.dtype.newbyteorder())
    out = np.zeros((36, 12), "float32").T
    assert kernel(np.asfortranarray(a), swapped, out=out) is out
    np.testing.assert_equal(out, expected)


def test_device_arrays_give_a_device_array_that_serves_as_an_input(layer):
    kernel, a, w, expected = layer
    result = kernel(Foreign(a), Foreign(w))
    assert (result.shape, result.dtype, result.__dlpack_device__()) == ((12, 36), "float32", (2, 0))
    negated = ms.compile(elementwise(lambda x: -x, (12, 36)), "cuda")(result)
    del result
    gc.collect()
    np.testing.assert_equal(negated.numpy(), -expected)


def test_device_arrays_are_used_in_place_on_the_callers_stream(layer, stand_in):
    kernel, a, w, expected = layer
    arrays, out = (Foreign(a), Foreign(w)), Foreign(np.zeros_like(expected))
    with device_at(0).current():
        stream = int(call("cuStreamCreate", 1))
    stand_in.launches.clear()
    stand_in.copied_bytes.clear()
    assert kernel(*arrays, out=out, stream=stream) is out
    assert not stand_in.copied_bytes
    assert set(stand_in.launches) == {("kernel0", stream)}
    assert arrays[0].streams == out.streams == [stream]
    assert not out.numpy(0).any(), "the call must not wait for its stream"
    np.testing.assert_equal(out.numpy(stream), expected)


def test_a_result_outlives_the_stream_that_computes_it(layer):
    kernel, a, w, expected = layer
    arrays = Foreign(a), Foreign(w)
    with device_at(0).current():
        stream = int(call("cuStreamCreate", 1))
        result = kernel(*arrays, stream=stream)
        call("cuStreamDestroy", stream)
    np.testing.assert_equal(result.numpy(), expected)


VIEWS = {
    "transposed": (lambda x: x.T.copy(), lambda x: x.T),
    "strided": (lambda x: np.repeat(x, 2, 1), lambda x: x[:, ::2]),
    "reversed": (lambda x: x[::-1, ::-1], lambda x: x[::-1, ::-1]),
    "offset": (lambda x: np.append(x[0, 0], x), lambda x: x[1:].reshape(12, -1)),
    "unaligned": (
        lambda x: np.append(np.uint8(0), x.view("uint8")),
        lambda x: x[1:].view("float32").reshape(12, -1),
    ),
}


@pytest.mark.parametrize("form", VIEWS)
def test_case_19_any_device_array_gives_the_right_answer(layer, form):
    kernel, a, w, expected = layer
    store, view = VIEWS[form]
    out = Foreign(store(np.zeros_like(expected)), view)
    kernel(Foreign(store(a), view), w, out=out)
    np.testing.assert_equal(out.numpy(), expected)


def test_case_19_broadcast_and_overlapping_device_arrays():
    workload = ms.Workload.from_op("matmul", m=16, n=16, k=16)
    kernel, (a, b) = ms.compile(workload, "cuda"), small_integers(workload)
    rows = Foreign(a, lambda x: np.broadcast_to(x[0], x.shape))
    np.testing.assert_equal(kernel(rows, b).numpy(), np.tile(a[0] @ b, (16, 1)))
    with pytest.raises(ms.ArgumentError, match="'out' is read-only"):
        kernel(a, b, out=rows)
    both = Foreign(a)
    np.testing.assert_equal(kernel(both, b, out=both).numpy(), a @ b)


def test_a_wrong_device_array_is_named(layer):
    kernel, a, w, _ = layer
    for wrong, message in [
        (Foreign(a.astype("float64")), "'A' has dtype float64, but must have float32"),
        (Foreign(a[1:]), r"'A' has shape \(11, 20\)"),
        (Foreign(a, device=1), "'A' is on cuda:1"),
    ]:
        with pytest.raises(ms.ArgumentError, match=message):
            kernel(wrong, w)
    with pytest.raises(ms.ArgumentError, match="stream must be"):
        kernel(a, w, stream="fast")


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float64"])
def test_every_kind_of_type_passes_through_dlpack(dtype):
    workload = elementwise(lambda x: x, (2, 5), dtype)
    kernel, (array,) = ms.compile(workload, "cuda"), small_integers(workload)
    convert = ms.compile(elementwise(lambda x: x.astype(dtype), (2, 5)), "cuda")
    result = kernel(convert(Foreign(array.astype("float32")))).numpy()
    assert (result.dtype, result.tobytes()) == (array.dtype, array.tobytes())


def test_bound_constants_are_prepared_once_and_pickle():
    x, w = ms.placeholder((5, 8), name="x"), ms.placeholder((8,), name="w", constant=True)
    scale = ms.compute((8,), lambda j: w[j] * 2)
    workload = ms.Workload([x, w], [ms.compute((5, 8), lambda i, j: x[i, j] * scale[j])])
    kernel, (a, b) = ms.compile(workload, "cuda"), small_integers(workload)
    for bound in (kernel.bind(w=b), kernel.bind(w=Foreign(b))):
        np.testing.assert_equal(bound(a), a * b * 2)
        np.testing.assert_equal(pickle.loads(pickle.dumps(bound))(a), a * b * 2)
    np.testing.assert_equal(kernel(a, b), a * b * 2)
    np.testing.assert_equal(kernel.bind(x=a).bind(w=b)(), a * b * 2)


def test_several_kernels_share_scratch_from_several_threads():
    workload = ms.Workload.from_op("attention", heads=2, tokens=12, head_dim=8)
    kernel = ms.compile(workload, "cuda")
    assert kernel.source.count("__global__") >= 3
    sets = [small_integers(workload, seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for arrays, result in zip(sets, pool.map(lambda each: kernel(*each), sets), strict=True):
            np.testing.assert_allclose(result, workload.reference(*arrays), 1e-5, 1e-5)


def test_sizes_from_the_call_and_a_broken_bound():
    kernel = ms.compile(ragged_rows(), "cuda")
    for rows, columns in ((4, 100), (0, 3), (37, 5)):
        lengths = np.arange(rows, dtype="int32") % (columns + 1)
        np.testing.assert_equal(kernel(np.ones((rows, columns), "float32"), lengths), lengths)
    out = Foreign(np.full(2, 7, "float32"))
    with pytest.raises(ms.BoundsError, match=r"'A'.*the index is 3 .* R\[1\] = 4"):
        kernel(np.ones((2, 3), "float32"), np.int32([1, 4]), out=out)
    assert list(out.numpy()) == [7, 7]
    empty = ms.compile(gather(count=0), "cuda")(np.ones((10, 3), "float32"), np.zeros(0, "int64"))
    assert empty.shape == (0, 3)


def test_more_shared_memory_than_a_kernel_gets_without_asking():
    schedule, stage, (i, _) = opened(over_rows(ms.sum, (1, 15000)), "B")
    schedule.compute_at(schedule.cache_read(stage, 0, "shared"), i)
    assert ms.build(schedule, "cuda")(np.ones((1, 15000), "float32")) == [15000]


def test_memory_that_is_freed_meanwhile_does_not_ruin_a_recording():
    device, held = device_at(0), [Foreign(np.zeros(4, "uint8")) for _ in range(2)]
    with device.current():
        stream = Stream(device)

        def work():
            held.pop()
            fill(held[0].address, 7, 4, stream.handle)

        graph = Graph(device, stream.handle, work)
        graph.launch()
    assert list(held[0].numpy(stream.handle)) == [7] * 4


def test_no_memory_is_left_behind_and_too_much_is_refused(layer, stand_in):
    kernel, a, w, _ = layer

    def in_use():
        gc.collect()
        with device_at(0).current():
            wait(0)
        return len(stand_in.allocations)

    before = in_use()
    kernel.bind(W=w)(Foreign(a))
    kernel(a, w)
    assert in_use() == before
    n = ms.dim("n")
    huge = ms.compile(ms.Workload([], [ms.compute((n,), lambda i: i)]), "cuda")
    with pytest.raises(ms.DeviceError, match="ran out of memory"):
        huge(dims={"n": 1 << 30})
    assert list(huge(dims={"n": 3})) == [0, 1, 2]
