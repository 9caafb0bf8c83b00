"""The commands on a model whose sizes stay open."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import metasched as ms
from metasched.cli.main import app
from metasched.cli.models import ModelFlags, model_in
from metasched.storage.open import open_database
from support.c_programs import needs
from support.decoders import decoder
from support.models import in_onnx_runtime, perceptron

# A size's name is the file's text.
ROWS = "<b>rows*/"


@pytest.fixture(autouse=True)
def proto(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = perceptron((24, 8))
    made.graph.input[0].type.tensor_type.shape.dim[0].dim_param = ROWS
    onnx.save(made, "net.onnx")
    return made


def run(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


@needs("cc")
def test_an_export_takes_any_number_of_rows(proto):
    run("export", "net.onnx", "--typical", "x=6x24", "-o", "net.so", "--name=net")
    assert "int64_t dim0 /* <b>rows* / */" in Path("net.h").read_text()
    for rows in (1, 13):
        feeds = {"x": np.random.default_rng(0).normal(size=(rows, 24)).astype("float32")}
        [expected] = in_onnx_runtime(proto, feeds)
        np.testing.assert_allclose(ms.load("net.so").run(feeds)[0], expected, 1e-4, 1e-4)


def test_best_and_the_report_find_a_models_records():
    target, words = ms.Target("cuda/sm_90"), ["net.onnx", f"--typical={ROWS}=6"]
    [workload] = ms.load_onnx("net.onnx", typical={ROWS: 6}).workloads
    with open_database(write=True) as store:
        for each in (workload, ms.Workload.from_op("relu")):
            trace, dims = ms.design_space(each, target).sample(0).trace, dict.fromkeys(each.dims, 6)
            store.add(ms.Record(trace, 1e-3, None, target.key, "0", dims=dims))
    assert [row["key"] for row in json.loads(run("best", *words, "--json"))] == [workload.key]
    run("report", *words, "--target=cuda/sm_90")
    page = Path("report.html").read_text()
    assert "Typically &lt;b&gt;rows*/ = 6." in page and "float32[&lt;b&gt;rows*/, 8]" in page
    assert ROWS not in page


@pytest.mark.large
def test_tuning_is_at_the_typical_sizes():
    summary = json.loads(run("tune", "net.onnx", "--typical=x=6x24", "--trials=2", "--json"))
    assert summary["typical"] == {ROWS: 6}
    assert f"{ROWS} = 6" in run("show", summary["workloads"][0]["key"])


@pytest.mark.parametrize("words", [["auto"], ["past.* = present.*"]])
def test_state_is_named_by_patterns_or_found(words):
    onnx.save(decoder(layers=1), "decoder.onnx")
    model = model_in("decoder.onnx", None, ModelFlags(None, None, words, True))
    assert list(model.state.values()) == ["present.0.key", "present.0.value"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["net.onnx", "--typical=x"], "--typical is written NAME=128"),
        (["net.onnx", "--typical=y=3"], "unknown input 'y'"),
        (["net.onnx", "--typical=x=0x24"], "typical size"),
        (["net.onnx", "--state=x"], "--state is written INPUT=OUTPUT"),
        (["net.onnx", "--state=x=y", "--state=x=z"], "given twice"),
        (
            ["matmul", "--typical=m=3"],
            "--typical is for a model's .onnx or .pt2 file, not for 'matmul'",
        ),
        (["--state=auto"], "--state is for a model's .onnx file$"),
    ],
)
def test_wrong_flags_are_named(words, cause):
    with pytest.raises(ms.ArgumentError, match=cause):
        run("best", *words)
