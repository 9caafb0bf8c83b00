"""The built wheel works on its own."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.large
def test_the_wheel_is_complete_and_tunes_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT,
        source,
        ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__"),
    )
    build = [
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "--outdir",
        tmp_path,
        source,
    ]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    for folder in ("migrations", "server"):
        shutil.move(source / folder, source / "metasched")
    files = [
        {p.relative_to(top) for p in (top / "metasched").rglob("*.*")} for top in (source, site)
    ]
    assert files[0] == files[1]
    program = (
        "import metasched as ms, metasched.migrations as m\n"
        "assert ms.tune(ms.Workload.from_op('softmax'), trials=2).kernel.tuned\n"
        "print(ms.__file__, m.__file__)"
    )
    environment = os.environ | {"PYTHONPATH": str(site)}
    paths = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True
    )
    assert paths.count(str(site)) == 2


@pytest.mark.large
def test_a_clone_that_is_imported_in_place_finds_its_migrations():
    """Without `site`, the mapping of an editable install is not loaded."""
    program = "from metasched.storage.open import open_database as o; o(write=True).close()"
    environment = os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")}
    subprocess.run([sys.executable, "-S", "-c", program], cwd=ROOT, env=environment, check=True)
    assert Path(os.environ["METASCHED_DB"]).stat().st_size
