"""Exports, in real C programs."""

import os
import pickle
import platform
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import metasched as ms
from support.c_programs import ARM, STRICT, call_from_c, needs
from support.checking import small_integers
from support.models import TOKENS, inputs_for, small_decoder, small_resnet
from support.workloads import dense_relu, momentum_step, ragged_rows

HOSTILE = '*/ x; "é" <b> /* ??/\n'


def from_c(folder, inputs, expected, dims=(), **options):
    """Gives what the program complained of, or checks its outputs."""
    outputs = list(map(np.empty_like, expected))
    if complaint := call_from_c(folder, inputs, outputs, dims, **options):
        return complaint
    for got, each in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(got, each, rtol=0, atol=1e-5 * abs(each).max())
    return None


@pytest.mark.large
@pytest.mark.parametrize("file", ["kernel.o", "kernel.so"])
@pytest.mark.parametrize("binds", [False, True])
def test_fixed_sizes(file, binds, tmp_path):
    workload = dense_relu(67, 53, 129)
    a, w = small_integers(workload)
    kernel = ms.compile(workload)
    (kernel.bind(W=w) if binds else kernel).export(tmp_path / file, "kernel")
    assert not from_c(tmp_path, [a] if binds else [a, w], [workload.reference(a, w)], file=file)


@pytest.mark.parametrize("size", [1, 3, 16, 17])
def test_a_handful_of_weights(size, tmp_path):
    x, w = ms.placeholder((size,), name="X"), ms.placeholder((size,), name="W", constant=True)
    workload = ms.Workload([x, w], ms.compute((size,), lambda i: x[i] * w[i]))
    values = np.arange(1, size + 1, dtype="float32")
    ms.compile(workload).bind(W=-values).export(tmp_path / "kernel.o", "kernel")
    assert not from_c(tmp_path, [values], [-values * values])


@pytest.mark.large
def test_large_weights_are_copied_only_a_few_times(tmp_path):
    workload = ms.Workload.from_op("dense", batch=4, in_features=2048, out_features=2048)
    a, w = small_integers(workload)
    kernel = ms.compile(workload).bind(W=w)
    tracemalloc.start()
    try:
        kernel.export(tmp_path / "layer.so")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * w.nbytes
    np.testing.assert_array_equal(ms.load(tmp_path / "layer.so")(a), a @ w.T)


@pytest.mark.large
def test_call_time_sizes_and_their_errors(tmp_path):
    ms.compile(ragged_rows()).export(tmp_path / "kernel.o", name="kernel")
    ones, lengths = np.ones((4, 100), "float32"), np.array([0, 1, 33, 100], "int32")
    expected = [lengths.astype("float32")]
    assert not from_c(tmp_path, [ones, lengths], expected, (4, 100))
    assert from_c(tmp_path, [ones, lengths + 1], expected, (4, 100)).startswith("1 ")
    assert from_c(tmp_path, [ones, lengths], expected, (-4, 100)).startswith("-3 a dim is negative")


@pytest.mark.large
def test_several_exports_link_into_one_program_and_share_their_threads(tmp_path):
    workload = dense_relu(256, 256, 256)
    a, w = small_integers(workload)
    for name in ("kernel", "other"):
        ms.compile(workload, ms.Target(threads=3)).export(tmp_path / f"{name}.o", name)
    (tmp_path / "both.c").write_text("""#include <unistd.h>
        #include <sys/stat.h>
        #include "kernel.h"
        #include "other.h"
        float a[1 << 16], y[1 << 16];
        int main() {
            struct stat tasks;
            if (kernel(a, a, y) || other(a, a, y) || stat("/proc/self/task", &tasks)) return 99;
            return tasks.st_nlink - 2;
        }""")
    command = ["c++", *STRICT, "-o", "both", "both.c", "kernel.o", "other.o", "-pthread"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.run(tmp_path / "both").returncode == 3
    assert not from_c(tmp_path, [a, w], [workload.reference(a, w)], more=["other.o"])


@needs("qemu-x86_64")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
@pytest.mark.parametrize(
    ("target", "cpu", "works"),
    [
        ("v3", "Nehalem", False),
        ("v4", "Haswell", False),
        ("v3", "Haswell", True),
        ("v2", "core2duo", False),
    ],
)
def test_a_processor_without_the_instructions_gets_an_error(target, cpu, works, tmp_path):
    workload = dense_relu(20, 30, 40)
    a, w = small_integers(workload)
    ms.compile(workload, f"cpu/x86-64-{target}").bind(W=w).export(tmp_path / "kernel.o", "kernel")
    tools = ("cc", "qemu-x86_64", "-cpu", cpu)
    complaint = from_c(tmp_path, [a], [workload.reference(a, w)], tools=tools)
    assert complaint is None if works else "-1 this processor lacks" in complaint


@needs(*ARM)
@pytest.mark.large
def test_a_kernel_and_a_model_for_arm(tmp_path):
    target, workload = ms.Target("cpu/neoverse-v2", threads=2), dense_relu(167, 53, 129)
    a, w = small_integers(workload)
    (kernel := ms.compile(workload, target).bind(W=w)).export(tmp_path / "kernel.o", "kernel")
    assert not from_c(tmp_path, [a], [workload.reference(a, w)], tools=ARM, more=["-static"])
    if platform.machine() == "x86_64":
        kernel.export(tmp_path / "kernel.so")
        with pytest.raises(ms.ExportError, match="no shared library for this machine"):
            ms.load(tmp_path / "kernel.so")

    model = ms.load_onnx(small_resnet())
    ms.compile_model(model, target).export(tmp_path / "kernel.o", "kernel")
    expected = ms.compile_model(model).run(feeds := inputs_for(model))
    options = {"first": 'kernel_load("kernel.weights")', "tools": ARM, "more": ["-static"]}
    assert not from_c(tmp_path, list(feeds.values()), expected, **options)


@pytest.mark.large
def test_a_model_with_its_weights_beside_it(tmp_path):
    compiled = ms.compile_model(ms.load_onnx(small_decoder(), TOKENS))
    compiled.export(tmp_path / "kernel.so", "kernel")
    expected = compiled.run(feeds := inputs_for(compiled))
    (ids,), loading = (
        feeds.values(),
        {"file": "kernel.so", "first": 'kernel_load("kernel.weights")'},
    )
    assert not from_c(tmp_path, [ids], expected, **loading)
    assert "in layer 'Gather" in from_c(tmp_path, [ids + 50], expected, **loading)
    assert from_c(tmp_path, [ids], expected, file="kernel.so").startswith("-4 ")
    loaded = pickle.loads(pickle.dumps(ms.load(tmp_path / "kernel.so")))
    np.testing.assert_array_equal(loaded.run(feeds)[0], expected[0])
    assert "kernel.so" in repr(loaded)
    program = "import sys, metasched; metasched.load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program, tmp_path / "kernel.so"])
    assert not {b"llvmlite", b"onnx", b"sqlalchemy"} & set(modules.split())
    with pytest.raises(ms.ExportError, match="alone.weights is missing"):
        ms.load(shutil.copy(tmp_path / "kernel.so", tmp_path / "alone.so"))
    weights = (tmp_path / "kernel.weights").read_bytes()
    for damaged in (weights[:-1], b"x" + weights[1:]):
        (tmp_path / "kernel.weights").write_bytes(damaged)
        assert from_c(tmp_path, [ids], expected, **loading).startswith("-4 ")


def test_a_loaded_kernel_behaves_as_a_kernel(tmp_path):
    workload, path = dense_relu(67, 53, 129), tmp_path / "layer.so"
    a, w = small_integers(workload)
    for weights in (w, -w):  # The second replaces a file that is loaded.
        ms.compile(workload).bind(W=weights).export(path)
        loaded = pickle.loads(pickle.dumps(ms.load(path)))
        with ThreadPoolExecutor(3) as pool:
            for result in pool.map(loaded, [np.asfortranarray(a)] * 30):
                np.testing.assert_array_equal(result, workload.reference(a, weights))
    with pytest.raises(ms.ArgumentError, match="must have shape"):
        loaded(a[1:])
    (tmp_path / "short.so").write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ms.ExportError, match="cut short"):
        ms.load(tmp_path / "short.so")
    ms.compile(ragged_rows()).export(path)
    with pytest.raises(ms.BoundsError, match="'A'"):
        ms.load(path).bind(A=np.ones((1, 3), "float32"))(np.array([4], "int32"))


def test_names_stay_text_and_bad_requests_are_named(tmp_path, monkeypatch):
    x = ms.placeholder((ms.dim(HOSTILE),), name=HOSTILE)
    workload = ms.Workload(
        [x], [ms.compute(x.shape, lambda i: x[i] + 1, name="int")], "3 " + HOSTILE
    )
    (kernel := ms.compile(workload)).export(tmp_path / "kernel.o", "kernel")
    assert not from_c(tmp_path, [np.ones(3, "float32")], [np.full(3, 2, "float32")], [3])
    kernel.export(tmp_path / "own.so")
    assert ms.load(tmp_path / "own.so")(np.ones(1, "float32")) == 2
    for path, name, cause in [
        ("a.cu", None, ".so or .o file.* cuda/sm_90"),
        ("a\0.o", None, ".so or .o"),
        ("a.o", "my kernel", "C identifier"),
        ("a.o", "tanh", "its own use"),
        *(("a.o", x, "its own use") for x in ("linux", "pthread_atfork", "isfinite", "INT8_C")),
        ("a.o", "metasched_description", "its own use"),
        ("absent/a.o", None, "cannot write"),
    ]:
        with pytest.raises(ms.Error, match=cause):
            kernel.export(tmp_path / path, name)
    for compiler, cause in [("false", "could not link"), ("'cc", "CC is no command")]:
        monkeypatch.setenv("CC", compiler)
        with pytest.raises(ms.ExportError, match=cause):
            kernel.export(tmp_path / "a.so")
    assert not list(tmp_path.glob("a.[hs]*")) + list(tmp_path.glob(".meta*"))


@pytest.mark.parametrize(("file", "target"), [("mine.o", "cpu"), ("mine.cu", "cuda/sm_90")])
def test_a_header_of_the_users_own_is_kept(file, target, tmp_path):
    (header := tmp_path / "mine.h").write_text("int mine;")
    with pytest.raises(ms.ExportError, match="would replace .*mine.h"):
        ms.compile(ms.Workload.from_op("relu", rows=2, cols=3), target).export(tmp_path / file)
    assert (header.read_text(), list(tmp_path.iterdir())) == ("int mine;", [header])


def test_a_loaded_kernel_names_the_target_that_it_was_exported_for(tmp_path):
    target = ms.Target(threads=7)
    ms.compile(ms.Workload.from_op("relu", rows=2, cols=3), target).export(tmp_path / "relu.so")
    assert ms.load(tmp_path / "relu.so").target.key == target.key


@needs("nvcc")
@pytest.mark.large
def test_cuda_exports_compile_and_link_together(tmp_path):
    layer = dense_relu(67, 53, 129)
    ms.compile(layer, "cuda/sm_90").bind(W=small_integers(layer)[1]).export(tmp_path / "layer.cu")
    ms.compile(ragged_rows(), "cuda/sm_90").export(tmp_path / "rows.cu", "rows")
    half = ms.Workload.from_op("softmax", dtype="float16", cols=ms.dim("n") // 3)
    ms.compile(half, "cuda/sm_90").export(tmp_path / "half.cu", "sigmoid")
    ms.compile(momentum_step(300), "cuda/sm_90").export(tmp_path / "step.cu", "momentum")
    (tmp_path / "main.cpp").write_text("""#include "layer.h"
        #include "rows.h"
        int main() { return rows(0, 0, 0, -1, 1, 0) != METASCHED_BAD_SIZE; }""")
    files = ["main.cpp", "layer.cu", "rows.cu", "half.cu", "step.cu"]
    subprocess.run(["nvcc", "-arch=sm_90", "--threads=2", *files], cwd=tmp_path, check=True)
    subprocess.run(tmp_path / "a.out", check=True)


@pytest.mark.large
def test_the_command_exports_and_python_needs_no_linker_to_load(tmp_path):
    command = [
        sys.executable,
        "-m",
        "metasched",
        "export",
        "relu",
        "rows=2",
        "cols=3",
        "-o",
        "f.so",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout.split(), "not fully tuned" in done.stderr) == (["f.so", "f.h"], True)
    program = (
        "import metasched, numpy; print(metasched.load('f.so')(numpy.eye(2, 3, dtype='f')).sum())"
    )
    environment = os.environ | {"PATH": ""}
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment)
    assert float(output) == 2
