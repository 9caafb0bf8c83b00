"""Whatever a workload's script does, the command goes on as it was asked to."""

import json
import os
import subprocess
import sys

import pytest

import metasched as ms
from metasched.cli.workloads import load_workload

UNRULY = """\
import argparse, atexit, ctypes, os, sys
import metasched as ms

parser = argparse.ArgumentParser()
parser.add_argument("--rows", type=int, default=2)
workload = ms.Workload.from_op("relu", rows=parser.parse_args().rows, cols=3)
os.chdir(os.path.dirname(__file__))
assert os.path.exists(__file__)
print("from Python", file=sys.__stdout__)
os.system("echo from a child")
ctypes.CDLL(None).puts(b"from C")
atexit.register(print, "at exit")
sys.exit(0)
"""


@pytest.mark.large
def test_arguments_an_exit_a_new_folder_and_chatter_change_nothing(tmp_path):
    (scripts := tmp_path / "scripts").mkdir()
    (scripts / "unruly.py").write_text(UNRULY, "utf-8-sig", newline="\r\n")
    (scripts / "sqlalchemy.py").write_text("raise SystemExit('a neighbour of the script')")

    def run(name, *words):
        command = [sys.executable, "-m", "metasched", name, "scripts/unruly.py", *words]
        return subprocess.check_output([*command, "--database", "a.db"], cwd=tmp_path)

    summary = json.loads(run("tune", "--trials", "1e0", "--seconds", "2m", "--json"))
    assert summary["key"] == ms.Workload.from_op("relu", rows=2, cols=3).key
    assert run("export", "--require-tuned", "-o", "f.o").split() == [b"f.o", b"f.h"]
    assert {"a.db", "f.o", "f.h"} <= set(os.listdir(tmp_path))
    assert sorted(os.listdir(scripts)) == ["sqlalchemy.py", "unruly.py"]


def test_an_unruly_script_leaves_this_process_alone(tmp_path, capfd):
    (script := tmp_path / "unruly.py").write_text(UNRULY)
    before = os.getcwd(), list(sys.path)
    assert load_workload(str(script), ()).key == ms.Workload.from_op("relu", rows=2, cols=3).key
    assert (os.getcwd(), sys.path) == before
    printed = capfd.readouterr()
    assert (printed.out, len(printed.err.splitlines())) == ("", 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import sys\nsys.exit('no data')", "script.py, line 2: no data"),
        (
            "import argparse\np = argparse.ArgumentParser()\np.add_argument('n')\np.parse_args()",
            "line 4: the script exited with status 2. It is run without arguments",
        ),
        ("raise SystemExit", "defines no ms.Workload"),
        ("import os\nos.kill(os.getpid(), 9)", r"ended its process .*\(Killed"),
    ],
)
def test_a_script_that_gives_up_is_explained(text, message, tmp_path):
    (script := tmp_path / "script.py").write_text(text)
    with pytest.raises(ms.WorkloadError, match=message):
        load_workload(str(script), ())
