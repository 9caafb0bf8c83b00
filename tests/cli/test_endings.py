"""A command that cannot go on ends with a status and at most one line."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

from metasched.storage.open import open_database

COMMAND = [sys.executable, "-m", "metasched"]


def ending(command, **options):
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, **options)
    return done.returncode, done.stderr


def hear_ctrl_c():
    """A shell's background jobs, and so their children, ignore the signal."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def ending_at_import(module, action, *words):
    """Runs the command as `python -m` does, and the action when it first imports the module."""
    program = f"""
        import runpy, signal, sys
        def hook(event, arguments):
            if event == "import" and arguments[0] == {module!r}:
                {action}
        sys.addaudithook(hook)
        runpy.run_module("metasched", run_name="__main__")
    """
    return ending([sys.executable, "-c", textwrap.dedent(program), *words], preexec_fn=hear_ctrl_c)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("words", "unbuffered"), [("best", ""), ("db export", "1"), ("--help", "")]
)
def test_a_full_standard_output(words, unbuffered):
    with open_database(write=True):
        pass
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    with open("/dev/full", "w") as full:
        status, text = ending([*COMMAND, *words.split()], stdout=full, env=environment)
    assert status == 1
    assert text == "error: cannot write to standard output: No space left on device\n"


@pytest.mark.large
def test_a_pipe_without_a_reader_and_a_closed_standard_output():
    reading, writing = os.pipe()
    os.close(reading)
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    assert ending([*COMMAND, "ops", "relu"], stdout=writing, env=environment) == (1, "")
    os.close(writing)
    closed = ending([*COMMAND, "ops", "relu"], preexec_fn=lambda: os.close(1))
    assert closed == (1, "error: cannot write to standard output: Bad file descriptor\n")


def test_memory_that_runs_out():
    status, text = ending_at_import("sqlalchemy", "bytearray(1 << 60)", "best")
    assert (status, text) == (1, "error: out of memory; free some, or use smaller sizes\n")


@pytest.mark.parametrize("module", ["numpy", "typer", "sqlalchemy"])
def test_ctrl_c_during_an_import(module):
    assert ending_at_import(module, "signal.raise_signal(signal.SIGINT)", "best") == (130, "")


def test_ctrl_c_during_a_script(tmp_path):
    script = tmp_path / "slow.py"
    script.write_text("import os, signal, time\nos.killpg(0, signal.SIGINT)\ntime.sleep(60)")
    command = [*COMMAND, "tune", script]
    assert ending(command, start_new_session=True, preexec_fn=hear_ctrl_c) == (130, "")
