"""Fetch the wheels that an offline GPU machine lacks, so that they can travel with this tree."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
WHEELS = ROOT / ".gpu-wheels"
MIB = 1 << 20

# Each with what it needs. The machine's own typing_extensions may be too old for pydantic.
CARRIED = [
    *("alembic", "Mako", "SQLAlchemy"),
    *("pydantic", "pydantic_core", "annotated-types", "typing-inspection", "typing_extensions"),
    *("platformdirs", "xgboost-cpu"),
]
# Our own llvmlite is too large to carry, and the checks work with an older one.
ON_THE_MACHINE = [
    *("filelock", "httpx", "Jinja2", "llvmlite", "MarkupSafe", "ml_dtypes", "numpy"),
    *("prometheus-client", "rich", "scipy", "typer"),
]
FOR_THE_SERVER_ALONE = ["fastapi", "httptools", "uvicorn", "uvloop"]
# pip matches these exactly, so each version of the C library that will do is named.
PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 29))]


def download(folder, python_version):
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder, "--no-deps"]
    command += ["--constraint", ROOT / "constraints.txt", "--only-binary=:all:"]
    command += ["--python-version", python_version, *(f"--platform={each}" for each in PLATFORMS)]
    if subprocess.run([*command, *CARRIED]).returncode:
        sys.exit(f"pip could not fetch the wheels for Python {python_version}; it says why above.")


def files_of_tree():
    """Those that git tracks or does not ignore."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return [ROOT / name for name in names if (ROOT / name).is_file()]


def require_fit(files, limit_mib):
    """It gives their size in MiB."""
    sizes = {file: file.lstat().st_size / MIB for file in files}
    if (total := sum(sizes.values())) > limit_mib:
        largest = sorted(sizes, key=sizes.get, reverse=True)[:3]
        listed = ", ".join(f"{file.name} ({sizes[file]:.1f} MiB)" for file in largest)
        sys.exit(
            f"The tree and the wheels take {total:.1f} MiB, and only {limit_mib:g} MiB can be "
            f"carried, so nothing was packed. The largest files are {listed}. Remove files from "
            "the tree or have git ignore them, or raise --limit."
        )
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python-version", default="3.12", help="the machine's; by default 3.12")
    parser.add_argument("--limit", type=float, default=64, help="in MiB; by default 64")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        download(folder, options.python_version)
        total = require_fit([*files_of_tree(), *Path(folder).iterdir()], options.limit)
        shutil.rmtree(WHEELS, ignore_errors=True)
        shutil.copytree(folder, WHEELS)
    print(f"The tree and {WHEELS.name}/ take {total:.1f} of {options.limit:g} MiB. Carry both,")
    print("and there run: make gpu-check GPU_PYTHON=python3")


if __name__ == "__main__":
    main()
