"""The arrays of PyTorch and CuPy, which the stand-in driver cannot serve."""

import numpy as np
import pytest

import metasched as ms
from support.device_arrays import Foreign
from support.workloads import elementwise, ragged_rows

pytestmark = pytest.mark.usefixtures("hardware")


def test_pytorch_tensors_stay_on_their_device_and_stream(layer):
    torch = pytest.importorskip("torch")
    kernel, a, w, expected = layer
    with torch.cuda.stream(torch.cuda.Stream()):
        given, strided = torch.from_numpy(a).cuda(), torch.from_numpy(w).cuda().T.contiguous().T
        ours = torch.zeros_like(given)
        kernel(ours, strided)  # Uploading and compiling would outlast the sleep.
        torch.cuda._sleep(100_000_000)  # A kernel on another stream would now run too early.
        ours += given
        result = kernel(ours, strided)
        assert result.is_cuda
        np.testing.assert_equal(result.cpu().numpy(), expected)
    np.testing.assert_equal(torch.from_dlpack(kernel(Foreign(a), w)).cpu().numpy(), expected)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float64"])
def test_pytorch_tensors_of_every_kind_of_type(dtype):
    torch = pytest.importorskip("torch")
    kernel = ms.compile(elementwise(lambda x: x, (4, 8), dtype), "cuda")
    whole = torch.arange(33, device="cuda").remainder(3).to(getattr(torch, dtype))
    for given in (whole[:32].view(4, 8), whole[1:].view(4, 8), whole[:8].expand(4, 8)) * 2:
        out = torch.empty_like(whole)[1:].view(4, 8)
        assert torch.equal(kernel(given), given)
        assert torch.equal(kernel(given, out=out), given)


def test_a_repeated_call_keeps_to_its_constants_and_to_overlaps(layer):
    torch = pytest.importorskip("torch")
    kernel, a, w, expected = layer
    given, weights = torch.from_numpy(a).cuda(), torch.from_numpy(w).cuda()
    bound, negated = kernel.bind(W=w), kernel.bind(W=-w)
    x = ms.placeholder((2048, 2048))
    flip = ms.compile(ms.Workload([x], [ms.ops.transpose(x)]), "cuda")
    for _ in range(3):
        np.testing.assert_equal(kernel(given, weights).cpu().numpy(), expected)
        np.testing.assert_equal(bound(given).cpu().numpy(), expected)
        np.testing.assert_equal(negated(-given).cpu().numpy(), expected)
        square = torch.randn(2048, 2048, device="cuda")
        flipped = flip(square, out=torch.empty_like(square))
        assert torch.equal(flipped, square.T) and torch.equal(flip(square, out=square), flipped)
        with pytest.raises(ms.ArgumentError, match="dtype float64"):
            bound(given.double())


def test_pytorch_tensors_of_new_sizes_and_a_broken_bound():
    torch = pytest.importorskip("torch")
    kernel = ms.compile(ragged_rows(), "cuda")
    for rows, columns in ((4, 100), (37, 5), (0, 3), (0, 3), (4, 100)):
        lengths = torch.arange(rows, dtype=torch.int32, device="cuda") % (columns + 1)
        ones = torch.ones(rows, columns, device="cuda")
        assert kernel(ones, lengths).tolist() == lengths.tolist()
    with pytest.raises(ms.BoundsError):
        kernel(ones, lengths + 100)


def test_a_pytorch_graph_captures_a_call_with_scratch():
    torch = pytest.importorskip("torch")
    workload = ms.Workload.from_op("attention", heads=2, tokens=12, head_dim=8)
    kernel = ms.compile(workload, "cuda")
    tensors = [torch.randn(each.shape, device="cuda") for each in workload.inputs]
    kernel(*tensors)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = kernel(*tensors)
    tensors[2].normal_()
    graph.replay()
    torch.testing.assert_close(result, torch.nn.functional.scaled_dot_product_attention(*tensors))


def test_a_pytorch_operator_compiles(layer):
    torch = pytest.importorskip("torch")
    kernel, a, w, expected = layer
    operator = kernel.bind(W=w).as_torch_op("on_a_gpu::dense")
    compiled = torch.compile(lambda x: operator(x * 2) + 1, fullgraph=True)
    np.testing.assert_equal(compiled(torch.from_numpy(a).cuda()).cpu().numpy(), expected * 2 + 1)


def test_torch_compile_keeps_bounds_checks_out_of_its_cuda_graphs():
    torch = pytest.importorskip("torch")
    operator = ms.compile(ragged_rows(), "cuda").as_torch_op("on_a_gpu::ragged")
    compiled = torch.compile(lambda x, n: operator(x * 2, n) + 1, mode="reduce-overhead")
    ones = torch.ones(2, 5, device="cuda")
    lengths = torch.tensor([5, 1], dtype=torch.int32, device="cuda")
    for _ in range(4):  # It warms up, captures, and then replays.
        assert compiled(ones, lengths).tolist() == [11, 3]
    with pytest.raises(ms.BoundsError):
        compiled(ones, lengths + 1)


def test_a_direct_call_inside_torch_compile_works(layer):
    torch = pytest.importorskip("torch")
    kernel, a, w, expected = layer
    bound = kernel.bind(W=w)
    compiled = torch.compile(lambda x: bound(x * 2), backend="eager")
    for _ in range(2):
        np.testing.assert_equal(compiled(torch.from_numpy(a).cuda()).cpu().numpy(), expected * 2)


def test_cupy_arrays_stay_on_their_stream(layer):
    cupy = pytest.importorskip("cupy")
    kernel, a, w, expected = layer
    with cupy.cuda.Stream(non_blocking=True):
        given, strided = cupy.asarray(a), cupy.asfortranarray(cupy.asarray(w))
        np.testing.assert_equal(cupy.from_dlpack(kernel(given * 2, strided)).get(), expected * 2)
        np.testing.assert_equal(cupy.asarray(kernel(given, strided)).get(), expected)
        out = cupy.zeros((12, 72), "float32")[:, ::2]
        np.testing.assert_equal(kernel(given, strided, out=out).get(), expected)


def test_torch_compile_runs_on_the_current_stream():
    torch = pytest.importorskip("torch")
    layers = torch.nn.Sequential(torch.nn.Linear(32, 48), torch.nn.Softmax(1)).cuda()
    fast = torch.compile(layers, backend="metasched", options={"fallback": False})
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        fast(x := torch.zeros(16, 32, device="cuda"))
        torch.cuda._sleep(100_000_000)  # A kernel on another stream would now run too early.
        x.normal_()
        torch.testing.assert_close(fast(x), layers(x), rtol=1e-3, atol=1e-5)
