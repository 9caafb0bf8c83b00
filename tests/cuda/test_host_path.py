"""The tests of `tests/gpu`, through the real bindings, against the stand-in driver."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import stand_in

ROOT = Path(__file__).parent.parent.parent


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    pytest.importorskip("cuda.bindings")
    return stand_in.environment(tmp_path_factory.mktemp("driver"))


@pytest.mark.parametrize(
    "name",
    [
        "test_profiling.py",
        *(
            pytest.param(x, marks=pytest.mark.large)
            for x in (
                "test_calls.py",
                "test_sharing.py",
                "test_tuning.py",
                "test_models.py",
                "test_quick_call.py",
                "test_in_place.py",
                "test_state.py",
            )
        ),
    ],
)
def test_it_passes(name, environment):
    if name == "test_quick_call.py":
        pytest.importorskip("torch")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"tests/gpu/{name}"]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-20000:] + done.stderr[-2000:]
    assert "skipped" not in done.stdout


def complaint(variables, prelude="pass"):
    program = f"{prelude}; from metasched.cli.main import main; main()"
    command = [sys.executable, "-c", program, "tune", "matmul", "--target=cuda"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode and len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


def test_without_the_extra_one_line_says_how_to_get_it():
    assert 'pip install ".[cuda]"' in complaint({}, "import sys; sys.modules['cuda'] = None")


def test_without_a_driver_one_line_says_so(environment, tmp_path):
    (tmp_path / "libcuda.so.1").write_text("This hides any real driver.")
    assert "no NVIDIA driver is installed" in complaint({"LD_LIBRARY_PATH": str(tmp_path)})


@pytest.mark.parametrize(
    ("state", "message"), [("no device", "finds no GPU; check"), ("old", "CUDA 12.4, and 13.0")]
)
def test_a_driver_that_cannot_serve_is_named(state, message, environment):
    assert message in complaint(environment | {"STAND_IN": state})
