"""What a model tells its user: the nodes behind each layer, and that it is untuned."""

import pickle

import numpy as np
import onnx
import pytest

import metasched as ms


def two_layers(name):
    return ms.load_onnx(
        onnx.parser.parse_model(f"""
            <ir_version: 10, opset_import: ["": 17]>
            {name} (float[4, 8] x, float[8, 8] w) => (float[4, 8] y) {{
                first = MatMul (x, w)
                active = Relu (first)
                y = MatMul (active, w)
            }}""")
    )


def test_a_row_of_a_profile_names_its_nodes_and_still_unpacks_into_three():
    compiled = ms.compile_model(two_layers("profiled"), database=":memory:")
    rows = compiled.profile({"x": np.ones((4, 8), "f4"), "w": np.ones((8, 8), "f4")}, runs=1)
    assert [row.nodes for row in rows] == [("first", "active"), ("y",)]
    name, _, _ = row = rows[0]
    assert name == "first"
    assert pickle.loads(pickle.dumps(row)).nodes == row._replace(seconds=1).nodes == row.nodes
    assert repr(row).endswith("nodes=('first', 'active'))")


@pytest.mark.filterwarnings("error")
def test_an_untuned_model_is_told_of_once_and_raises_no_warning(caplog):
    for _ in range(2):
        ms.compile_model(two_layers("told_once"), database=":memory:")
    (message,) = caplog.messages
    assert "'told_once' runs with 2 of 2 workloads untuned; ms.tune_model" in message
