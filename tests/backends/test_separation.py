"""Only the table tells back ends apart, and a program loads only the parts that it uses."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from metasched.backends.table import BACKEND_MODULES

ROOT = Path(__file__).parents[2]
# Targets' names are read in `target/`, and the emulator serves CUDA alone.
MAY_TEST_THE_KIND = ("metasched/target/", "metasched/testing/")
HARDWARE_CLASSES = {"Processor", "Gpu"}


def names_a_kind(node):
    match node:
        case ast.Constant(str(text)):
            return text.rstrip("/:") in BACKEND_MODULES
        case ast.Name(name):
            return name in HARDWARE_CLASSES or name.endswith("Backend")
        case ast.Attribute(ast.Name(name), "kind"):
            return name in HARDWARE_CLASSES
        case ast.Tuple(items) | ast.List(items) | ast.Set(items):
            return any(map(names_a_kind, items))
    return False


def is_a_test_of_the_kind(node):
    match node:
        case ast.Compare(left, _, right):
            return any(map(names_a_kind, [left, *right]))
        case ast.MatchValue(value) | ast.MatchClass(value):
            return names_a_kind(value)
        case ast.Dict(keys):
            return any(map(names_a_kind, keys))
        case ast.Call(ast.Name("isinstance") | ast.Attribute(_, "startswith"), arguments):
            return any(map(names_a_kind, arguments))
    return False


def kind_tests_in(source):
    return [node.lineno for node in ast.walk(ast.parse(source)) if is_a_test_of_the_kind(node)]


@pytest.mark.parametrize(
    "source",
    [
        'target.kind != "cpu"',
        'kind in ("cuda", "other")',
        'match target.kind:\n case "cuda": pass',
        '{"cpu": one, "cuda": other}[target.kind]',
        'target.key.startswith("cuda/")',
        "target.kind == Gpu.kind",
        "isinstance(backend, CpuBackend)",
    ],
)
def test_each_way_to_test_the_kind_is_noticed(source):
    assert kind_tests_in(source)


def test_only_the_table_tests_a_targets_kind():
    paths = [path for folder in ("metasched", "server") for path in (ROOT / folder).rglob("*.py")]
    sources = {str(path.relative_to(ROOT)): path.read_text() for path in paths}
    found = [
        name
        for name, source in sources.items()
        if not name.startswith(MAY_TEST_THE_KIND) and kind_tests_in(source)
    ]
    assert found == ["metasched/backends/table.py"]


FOR_GPUS = {"cuda", "on_gpu", "gpu_features", "gpu_estimate", "auto_bind"}


@pytest.mark.parametrize(
    ("call", "unused"),
    [
        ("ms.design_space(workload).sample(0)", {"codegen", "runtime", "cost_model", "runner"}),
        ("ms.build(ms.Schedule(workload))", {"rules", "cost_model", "runner"}),
        ("ms.compile(workload, database=':memory:')", {"runner", "engine", "xgboost"}),
    ],
)
def test_a_program_for_a_processor_loads_only_what_it_uses(call, unused):
    script = "import sys, metasched as ms; workload = ms.Workload.from_op('relu')"
    command = [sys.executable, "-c", f"{script}; {call}; print(*sys.modules)"]
    loaded = subprocess.check_output(command, text=True).split()
    ours = [name for name in loaded if name.startswith(("metasched.", "cuda", "xgboost"))]
    assert "metasched.backends.cpu" in ours
    assert [name for name in ours if (unused | FOR_GPUS) & set(name.split("."))] == []
