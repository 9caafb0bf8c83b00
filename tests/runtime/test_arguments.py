"""Names, gradients and a lack of memory, for each kind of kernel that runs on the CPU."""

import resource
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

import metasched as ms

N = ms.dim("n")
X, Y = np.float32([5, 7]), np.float32([1, 2])


def difference(first="x", second="y"):
    x, y = ms.placeholder((N,), name=first), ms.placeholder((N,), name=second)
    return ms.Workload([x, y], [ms.compute((N,), lambda i: x[i] - y[i])], name="difference")


@pytest.fixture(scope="module", params=["compiled", "loaded", "emulated"])
def kernel(request, tmp_path_factory):
    schedule = ms.Schedule(difference())
    if request.param == "emulated":
        return ms.testing.emulate(schedule)
    if request.param == "compiled":
        return ms.build(schedule)
    ms.build(schedule).export(path := tmp_path_factory.mktemp("export") / "difference.so")
    return ms.load(path)


def negation(size):
    helper = pytest.importorskip("onnx.helper")
    x, y = ([helper.make_tensor_value_info(name, 1, [size])] for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "negation", x, y)
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    return ms.compile_model(ms.load_onnx(proto))


def test_inputs_go_by_name(kernel):
    for _ in range(4):  # The later calls take the quick path.
        assert list(kernel(y=Y, x=X)) == list(kernel(X, y=Y)) == [4, 5]
    assert list(kernel.bind(x=X)(y=Y, out=np.empty_like(X))) == [4, 5]


def test_a_wrong_use_of_names_is_explained(kernel):
    for call, message in [
        (lambda: kernel(X, a=Y), "unknown input 'a'.*The inputs are: x, y"),
        (lambda: kernel(X, Y, outs=X), "unknown input 'outs'"),
        (lambda: kernel.bind(a=Y), "The inputs are: x, y"),
        (lambda: kernel(X, x=X), "'x' is given both by position and by name"),
        (lambda: kernel(y=Y), "'difference' also needs the inputs: x"),
        (lambda: kernel.bind(x=X)(x=X, y=Y), "'x' is bound already"),
    ]:
        with pytest.raises(ms.ArgumentError, match=message):
            call()


def test_an_input_may_be_named_as_one_of_our_parameters():
    kernel = ms.build(ms.Schedule(difference("out", "self")))
    assert list(kernel(X, self=Y)) == [4, 5]


def test_a_lost_gradient_is_warned_of_at_the_callers_line(kernel):
    torch = pytest.importorskip("torch")
    weights = torch.nn.Parameter(torch.from_numpy(Y))
    for _ in range(3):
        kernel(X, Y)
    for call in (lambda: kernel(X, weights), lambda: kernel.bind(y=weights)(X)):
        with pytest.warns(ms.TuningWarning, match=r"'y' requires a gradient.*detach") as caught:
            assert call().tolist() == [4, 5]
        assert [each.filename for each in caught] == [__file__]


def test_nothing_is_said_where_no_gradient_is_lost():
    torch = pytest.importorskip("torch")
    kernel, x = ms.build(ms.Schedule(difference())), torch.ones(2, requires_grad=True)
    operator = kernel.as_torch_op("tests::difference")
    operator.register_autograd(lambda _, gradient: (gradient, -gradient))
    with warnings.catch_warnings(action="error", category=ms.TuningWarning):
        kernel(x.detach(), Y)
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                kernel.bind(x=x)(x)
        operator(x * 3, x).sum().backward()
    assert x.grad.tolist() == [2, 2]


def test_a_model_warns_of_a_lost_gradient_and_lists_its_inputs():
    torch, model = pytest.importorskip("torch"), negation(2)
    with pytest.warns(ms.TuningWarning, match="'x' requires a gradient"):
        model.run({"x": torch.ones(2, requires_grad=True)})
    with pytest.raises(ms.ArgumentError, match="The inputs are: x"):
        model.run({"a": X})


# Above the size at which the C library asks the system for each block.
SIZE = 1 << 25


@contextmanager
def runs_out_of_memory(message):
    """This process may grow by a quarter of an array of `SIZE` floats."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    with pytest.raises(MemoryError, match=f"{message}.* ran out of memory.*free some") as caught:
        resource.setrlimit(resource.RLIMIT_AS, (used + SIZE, limits[1]))
        free_blocks = []  # Earlier tests may have left some in the heap.
        try:
            with suppress(MemoryError):
                while True:
                    free_blocks.append(np.empty(SIZE, "float32"))
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_AS, limits)
    assert isinstance(caught.value, ms.Error)


def test_a_lack_of_memory_is_our_error_and_a_memory_error(kernel):
    large = np.broadcast_to(np.float32(1), SIZE)
    with runs_out_of_memory("'difference'"):
        kernel(large, large)
    with runs_out_of_memory("binding"):
        kernel.bind(x=large)
    with runs_out_of_memory("the reference"):
        kernel.workload.reference(large, large)
    assert list(kernel(X, Y)) == [4, 5]


def test_a_lack_of_memory_in_a_repeated_call_and_in_a_model():
    kernel, model = ms.build(ms.Schedule(difference())), negation(SIZE)
    large, out = np.zeros((2, SIZE), "float32")
    for _ in range(2):
        kernel(large, large, out=out)
    assert kernel._repeated
    with runs_out_of_memory("running 'difference'"):
        kernel(large, large)
    with runs_out_of_memory("running 'negation'"):
        model.run({"x": large})
