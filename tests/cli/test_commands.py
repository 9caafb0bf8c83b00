import json
import os
import pty
import signal
import subprocess
import sys

import pytest

import metasched as ms
from support.workloads import dense_relu

SMALL = ["matmul", "m=24", "n=40", "k=16"]
COMMAND = [sys.executable, "-m", "metasched"]
SCRIPT = """\
import metasched as ms
from sizes import ROWS
print("chatter")
first, second = ms.Workload.from_op("relu", rows=ROWS), ms.Workload.from_op("sum", rows=ROWS)
if __name__ == "__main__":
    raise SystemExit("run as a program")
"""


def metasched(*words, status=0):
    done = subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def test_tune_then_best_then_show():
    assert "No records" in metasched("best").stdout
    tuned = metasched("tune", *SMALL, "--trials", 3, "--seed", 1, "--json")
    summary = json.loads(tuned.stdout)
    assert (summary["trials"], summary["latency"] > 0, summary["seconds"] > 0) == (3, True, True)
    assert "1/3 trials, best" in tuned.stderr
    assert "\x1b" not in tuned.stderr
    (row,) = json.loads(metasched("best", "--json").stdout)
    assert (row["key"], row["trials"], row["latency"]) == (summary["key"], 3, summary["latency"])
    key = metasched("best", *SMALL).stdout.splitlines()[1].split()[0]
    shown = metasched("show", key).stdout
    assert "vectorized(" in shown
    assert "sch.get_stage('C')" in shown
    assert metasched("show", *SMALL, "--source").stdout.count("define i32 @run") == 1
    assert "run `metasched tune` first" in metasched("show", "relu", status=1).stderr


@pytest.mark.large
def test_show_prints_each_form_of_a_hand_schedules_code():
    schedule = ms.Schedule(ms.Workload.from_op("matmul", m=24, n=40, k=16))
    schedule.vectorize(schedule.get_loops("C")[1])
    ms.measure(schedule)
    kernel = ms.build(schedule)
    assert str(schedule.trace) in metasched("show", *SMALL).stdout
    assert metasched("show", *SMALL, "--lowered").stdout == f"{kernel.lowered}\n"
    assert metasched("show", *SMALL, "--passes").stdout.count("# After") == len(kernel.passes)
    assert metasched("show", *SMALL, "--assembly").stdout == f"{kernel.assembly}\n"
    assert "only one of" in metasched("show", *SMALL, "--source", "--assembly", status=2).stderr


def test_the_listings():
    assert "conv_transpose2d" in metasched("ops").stdout
    assert ms.Target().key in metasched("targets").stdout


@pytest.mark.large
def test_workloads_from_files(tmp_path):
    (tmp_path / "kernels.py").write_text(SCRIPT)
    (tmp_path / "sizes.py").write_text("ROWS = 3")
    (tmp_path / "saved.JSON").write_text(dense_relu().to_json(), "utf-8-sig")
    for source, name in (("kernels.py:second", "sum"), ("saved.JSON", "dense_relu")):
        assert (
            json.loads(metasched("tune", tmp_path / source, "--trials=1", "--json").stdout)[
                "workload"
            ]
            == name
        )
    assert (
        "its workloads are: first, second"
        in metasched("tune", tmp_path / "kernels.py:third", status=2).stderr
    )
    (tmp_path / "sizes.py").write_text("ROWS = 1 / 0")
    assert (
        "line 2: ZeroDivisionError"
        in metasched("tune", tmp_path / "kernels.py:first", status=2).stderr
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("matmull", "unknown operator 'matmull'; did you mean 'matmul'?"),
        ("conv2d kernal=3", "unknown parameter 'kernal'; did you mean 'kernel'?"),
        ("matmul --target cpuu", "unknown target 'cpuu'; did you mean 'cpu'?"),
        ("matmul m 64", "NAME=VALUE"),
        ("matmul m=many", "parameter 'm'"),
        ("matmul --seconds 0", "seconds must be"),
        ("absent.json", "cannot read absent.json"),
    ],
)
def test_a_mistake_gets_one_line(words, message):
    (line,) = metasched("tune", *words.split(), status=2).stderr.splitlines()
    assert message in line


@pytest.mark.large
def test_a_terminal_gets_a_live_line_and_ctrl_c_keeps_everything():
    ours, theirs = pty.openpty()
    command, environment = (
        [*COMMAND, "tune", *SMALL, "--seconds=120"],
        os.environ | {"TERM": "xterm"},
    )
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=environment,
        text=True,
        # A shell's background jobs, and so their children, ignore the signal.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as tuner:
        os.close(theirs)
        screen = b""
        try:
            while b"3 trials" not in screen:
                screen += os.read(ours, 4096)
        finally:
            tuner.send_signal(signal.SIGINT)
        summary = tuner.stdout.read()
    os.close(ours)
    assert tuner.returncode == 130
    assert all(part in screen for part in (b"\x1b[", b"GFLOP/s", b"s left"))
    assert "GFLOP/s" in summary
    assert json.loads(metasched("best", "--json").stdout)[0]["trials"] >= 3


def test_help_loads_no_library_that_only_some_commands_need():
    command = [sys.executable, "-X", "importtime", "-m", "metasched", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"rich", "xgboost", "sqlalchemy", "fastapi", "onnx", "llvmlite"}
