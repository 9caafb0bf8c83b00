import pytest

import metasched as ms

torch = pytest.importorskip("torch")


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


def test_a_bad_name_is_refused():
    with pytest.raises(ms.ArgumentError, match="my_library::dense"):
        ms.compile(ms.Workload.from_op("relu")).as_torch_op("dense")
