import subprocess
import sys

import pytest

import metasched as ms
from support.workloads import dense_relu, gather, ragged_rows

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.large

N, M = ms.dim("n"), ms.dim("m")
CASTS = """
import sys, torch, metasched as ms
x = ms.placeholder((4,))
forward = torch.compile(lambda given: torch.ops.tests.cast(given) + 1, fullgraph=True)
for dtype in sys.argv[1:]:
    y = ms.compute((4,), lambda i: x[i].astype(dtype))
    ms.compile(ms.Workload([x], [y])).as_torch_op("tests::cast")
    assert forward(torch.ones(4)).tolist() == [2] * 4
"""


def ramp(given, size):
    x = ms.placeholder(given, name="x")
    y = ms.compute((size,), lambda i: i)
    workload = ms.Workload([x], [y])
    # `opcheck` remembers each name's parameters.
    return ms.compile(workload).as_torch_op(f"tests::ramp_{workload.key[:8]}")


def test_it_works_inside_torch_compile_at_any_size():
    x = ms.placeholder((ms.dim("n"), 8), name="x")
    w = ms.placeholder((5, 8), name="w", constant=True)
    y = ms.ops.dense(x, w)
    weights = torch.randint(-3, 3, (5, 8)).float()
    kernel = ms.compile(ms.Workload([x, w], [y, ms.ops.argmax(y, 1)[0]])).bind(w=weights)
    operator, graphs = kernel.as_torch_op("tests::dense"), []

    def program(x):
        y, best = operator(x + 1)
        return y * 2, best

    def note(graph, _):
        graphs.append(graph)
        return graph

    compiled = torch.compile(program, fullgraph=True, dynamic=True, backend=note)
    for rows in (3, 7):
        given = torch.randint(-3, 3, (rows, 8)).float()
        expected = (given + 1) @ weights.T
        torch.testing.assert_close(compiled(given), (expected * 2, expected.argmax(1)))
    assert len(graphs) == 1
    torch.library.opcheck(operator, (given,), test_utils=["test_schema", "test_faketensor"])


@pytest.mark.parametrize(
    ("given", "shape_at", "passes_n"),
    [
        ((N + 1,), lambda n: (n + 1,), False),
        ((2 * N + 1,), lambda n: (2 * n + 1,), False),
        ((N * M, M), lambda n: (n * 2, 2), False),
        ((N // 2,), lambda n: (n // 2,), True),
        ((3,), lambda n: (3,), True),
    ],
)
def test_every_kind_of_dim_stays_symbolic(given, shape_at, passes_n):
    operator, graphs = ramp(given, N), []
    compiled = torch.compile(
        lambda *arguments: operator(*arguments) + 1,
        fullgraph=True,
        dynamic=True,
        backend=lambda graph, _: graphs.append(graph) or graph,
    )
    for n in (9, 10, 13):
        arguments = (torch.ones(shape_at(n)), *[n] * passes_n)
        assert torch.equal(compiled(*arguments), torch.arange(n) + 1)
    assert len(graphs) == 1
    torch.library.opcheck(operator, arguments, test_utils=["test_schema", "test_faketensor"])


@pytest.mark.parametrize("target", ["cpu", "cuda/sm_90"])
@pytest.mark.parametrize(
    ("make", "unsafe"), [(gather, True), (ragged_rows, True), (dense_relu, False)]
)
def test_only_bounds_checks_keep_an_operator_out_of_cuda_graphs(make, unsafe, target):
    ms.compile(make(), target).as_torch_op(f"tests::{make.__name__}")
    tags = getattr(torch.ops.tests, make.__name__).default.tags
    assert (torch.Tag.cudagraph_unsafe in tags) == unsafe


def test_a_wrong_rank_is_named_before_any_call():
    with pytest.raises(ms.ArgumentError, match="'x' has shape"):
        ramp((2, N), N)(torch.ones(2, device="meta"))


def test_code_compiled_for_an_earlier_operator_of_the_name_is_not_reused(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    for dtypes in (["float32"], ["int32", "float32"]):
        subprocess.run([sys.executable, "-c", CASTS, *dtypes], check=True)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("dense", "my_library::dense"),
        ("tests::lambda", "keyword"),
        ("aten::relu", "refuses"),
        ("prim::dense", "refuses"),
        ("tests::name", "refuses"),
    ],
)
def test_a_bad_name_is_refused(name, cause):
    with pytest.raises(ms.ArgumentError, match=cause):
        ms.compile(ms.Workload.from_op("relu")).as_torch_op(name)
