"""A model's start: what a second process skips, and a first one's work on several cores."""

import subprocess
import sys

import onnx
import pytest

import metasched as ms
from metasched.codegen import pipeline
from metasched.search import other_sizes
from metasched.storage.stamps import stamp_of_records
from support.models import assert_agrees, perceptron
from support.processes import wait_until
from support.records import keep

WIDTHS = (8, 12, 16, 20, 24, 28)
PROGRAM = """
import sys, metasched as ms
compiled = ms.compile_model(ms.load_onnx(sys.argv[1]))
print(sum(each.tuned for each in compiled.kernels.values()), *sys.modules)
"""
SLOW_TO_LOAD = {"sqlalchemy", "onnx", "llvmlite.binding", "metasched.rules.space"}


def started(path):
    tuned, *modules = subprocess.check_output([sys.executable, "-c", PROGRAM, path]).split()
    return int(tuned), SLOW_TO_LOAD & {each.decode() for each in modules}


def tune_one(workload):
    trace = ms.design_space(workload, "cpu").sample(0).trace
    keep(None, ms.Record(trace, 1e-5, None, ms.Target().key, "0"))
    wait_until(lambda: stamp_of_records(None))


@pytest.mark.large
def test_a_second_process_loads_no_compiler_and_no_sql_but_sees_each_new_record(tmp_path):
    onnx.save(perceptron(WIDTHS[:3]), path := tmp_path / "model.onnx")
    assert started(path) == (0, SLOW_TO_LOAD - {"sqlalchemy"})
    assert started(path) == (0, set())
    for count, workload in enumerate(ms.load_onnx(path).workloads, 1):
        tune_one(workload)
        assert started(path)[0] == count
    assert started(path) == (2, set())


def test_a_remembered_choice_is_still_refused_where_it_must_be_tuned():
    model = ms.load_onnx(perceptron(WIDTHS[:3]))
    tune_one(next(iter(model.workloads)))
    ms.compile_model(model)
    with pytest.raises(ms.TuningError, match="no tuned schedule"):
        ms.compile_model(model, require_tuned=True)


@pytest.mark.parametrize("cache", ["on", "off"])
def test_other_processes_choose_and_lower_a_cold_models_layers(cache, monkeypatch):
    model = ms.load_onnx(proto := perceptron(WIDTHS), {"batch": 3})
    monkeypatch.setenv("METASCHED_COMPILE_PROCESSES", "2")
    if cache == "off":
        monkeypatch.setenv("METASCHED_CACHE", "off")
    monkeypatch.setattr(other_sizes, "arranged", None)
    monkeypatch.setattr(pipeline, "generate", None)
    assert_agrees(proto, ms.compile_model(model))


def test_processes_that_cannot_start_leave_the_work_to_the_caller(monkeypatch, tmp_path):
    monkeypatch.setenv("METASCHED_COMPILE_PROCESSES", "2")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    model = ms.load_onnx(proto := perceptron(WIDTHS), {"batch": 3})
    assert_agrees(proto, ms.compile_model(model))


def test_a_count_of_processes_that_is_no_number(monkeypatch):
    monkeypatch.setenv("METASCHED_COMPILE_PROCESSES", "many")
    with pytest.raises(ms.ArgumentError, match="must be a count, not 'many'"):
        ms.compile_model(ms.load_onnx(perceptron(WIDTHS)))
