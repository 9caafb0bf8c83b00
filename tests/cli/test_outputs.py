"""No command overwrites what it reads, and every output appears whole or not at all."""

import os
import resource
import stat
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from typer.testing import CliRunner

import metasched as ms
from metasched.cli.main import app
from metasched.record import Failure, FailureKind
from metasched.storage.open import open_database
from support.models import perceptron

WORKLOAD = ms.Workload.from_op("relu", rows=2, cols=3)
# For a GPU, a report measures no roofline.
REPORT = ["report", WORKLOAD.key, "--target", "cuda/sm_90"]
WRITERS = {
    "report.html": [*REPORT, "-o"],
    "backup.jsonl": ["db", "export"],
    "kernel.o": ["export", WORKLOAD.key, "-o"],
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("METASCHED_DB", str(tmp_path / "own.db"))
    trace = ms.Schedule(WORKLOAD).trace
    failure = Failure(FailureKind.CRASH, "a signal")
    with open_database(write=True) as store:
        store.add(ms.Record(trace, None, failure, "cuda/sm_90", "0"))
    return tmp_path


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def run_apart(*words, **options):
    command = [sys.executable, "-m", "metasched", *map(str, words)]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, **options)


def contents():
    files = [each for each in Path().iterdir() if not each.name.endswith(("-wal", "-shm"))]
    return {each.name: each.is_file() and each.read_bytes() for each in files}


def assert_refused(*words):
    before = contents()
    with pytest.raises(ms.Error, match="would overwrite|left untouched"):
        run(*words)
    assert contents() == before


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize(("name", "words"), WRITERS.items())
def test_the_database_is_spared_under_any_name(name, words):
    os.symlink("own.db", f"soft-{name}")
    os.symlink("own.db-wal", f"log-{name}")
    os.link("own.db", f"hard-{name}")
    Path(f"other-{name}").write_bytes(Path("own.db").read_bytes())
    for output in (f"soft-{name}", f"log-{name}", f"hard-{name}", f"other-{name}"):
        assert_refused(*words, output)


@pytest.mark.parametrize("output", ["./own.db", "own.db-wal", "own.db-shm", "given.db-wal"])
def test_the_default_database_is_spared_while_another_is_read(output):
    Path("given.db").write_bytes(Path("own.db").read_bytes())
    assert_refused(*REPORT, "--database", "sqlite:///given.db", "-o", output)
    assert_refused("db", "export", "--database", "given.db", output)


@pytest.mark.large
def test_a_workloads_files_are_spared():
    Path("saved.o").write_text(WORKLOAD.to_json())
    Path("rows.txt").write_text("2")
    Path("columns.py").write_text("COUNT = 3")
    Path("script.py").write_text(
        "import columns, metasched as ms\n"
        "w = ms.Workload.from_op('relu', rows=int(open('rows.txt').read()), cols=columns.COUNT)"
    )
    Path("__pycache__").mkdir()
    for output in ("script.py", "columns.py", "rows.txt"):
        assert_refused("report", "script.py:w", "--target", "cuda/sm_90", "-o", output)
    assert_refused("report", "saved.o", "--target", "cuda/sm_90", "-o", Path.cwd() / "saved.o")
    assert_refused("export", "saved.o", "-o", "saved.o")


def test_a_model_and_its_weights_are_spared():
    onnx.save(perceptron(), "net.onnx", save_as_external_data=True, location="net.weights")
    model = ["net.onnx", "--shape", "batch=2"]
    assert_refused("export", *model, "-o", "net.o")
    for output in ("net.onnx", "net.weights"):
        assert_refused("report", *model, "-o", output)
    os.mkdir("linked")
    os.symlink("../net.onnx", "linked/net.onnx")
    assert_refused("report", "linked/net.onnx", *model[1:], "-o", "net.weights")
    before = contents()
    with pytest.raises(ms.ExportError, match="would replace net.weights"):
        ms.compile_model(ms.load_onnx("net.onnx", {"batch": 2})).export("net.o")
    assert contents() == before


@pytest.mark.parametrize(("name", "words"), WRITERS.items())
def test_an_old_files_mode_and_links_are_kept(name, words):
    usual = os.umask(0o027)
    try:
        run(*words, name)
    finally:
        os.umask(usual)
    assert mode_of(name) == 0o640
    os.mkdir("elsewhere")
    real = Path(name).rename(Path("elsewhere", name))
    os.symlink(real, name)
    real.write_bytes(b"")
    real.chmod(0o600)
    run(*words, name)
    assert (os.path.islink(name), mode_of(real), real.stat().st_size > 0) == (True, 0o600, True)
    assert os.listdir("elsewhere") == [name]


def test_a_models_export_keeps_the_mode_of_all_its_files():
    compiled = ms.compile_model(ms.load_onnx(perceptron((4, 4)), {"batch": 2}))
    compiled.export("net.so")
    for each in (files := ["net.so", "net.h", "net.weights"]):
        os.chmod(each, 0o600)
    compiled.export("net.so")
    assert list(map(mode_of, files)) == [0o600] * 3


@pytest.mark.large
def test_a_failed_write_leaves_the_old_report():
    Path("report.html").write_text("the old report")
    before = contents()
    with open_database(write=True):  # It holds the database's other files, which are large.
        done = run_apart(
            *REPORT, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        )
    assert (done.returncode, done.stderr) == (
        1,
        "error: cannot write report.html: File too large\n",
    )
    assert contents() == before


def test_a_pipe_and_a_redirected_standard_output_get_the_page_alone():
    os.mkfifo("pipe")
    with subprocess.Popen(["cat", "pipe"], stdout=subprocess.PIPE, text=True) as reader:
        run(*REPORT, "-o", "pipe")
        page = reader.stdout.read()
    assert page.rstrip().endswith("</html>")
    assert Path("pipe").is_fifo()
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        run_apart(*REPORT, "-o", "/dev/stdout", stdout=log, check=True)
    assert Path("log").read_text() == f"earlier\n{page}"
