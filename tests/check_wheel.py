"""Install the built wheel alone into a fresh environment of `$PYTHON`, and use it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
WORKLOAD = ["matmul", "m=96", "n=80", "k=64"]


def main(folder):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    environment["METASCHED_DB"] = str(folder / "records.db")
    environment["METASCHED_CACHE"] = str(folder / "cache")

    def run(*command):
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started

    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info")
    source = shutil.copytree(ROOT, folder / "source", ignore=ignored)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, source)
    run(os.environ.get("PYTHON", "python3"), "-m", "venv", "env")
    python, command = (folder / "env" / "bin" / name for name in ("python", "metasched"))
    run(python, "-m", "pip", "install", "-q", "-c", ROOT / "constraints.txt", *folder.glob("*.whl"))
    (program,) = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
    run(python, "-W", "error::UserWarning", "-c", program.replace("seconds=20", "seconds=5"))
    for script in ROOT.glob("examples/*_*.py"):
        if script.name != "generate_text.py":  # It needs a model's files.
            run(python, script)
    run(command, "tune", *WORKLOAD, "--trials=16")
    run(command, "report", *WORKLOAD)
    run(command, "export", *WORKLOAD, "--require-tuned", "-o", "matmul.so")
    starts = [(python, "-c", "import metasched"), (command, "--help")]
    importing, helping = (min(run(*each) for _ in range(5)) for each in starts)
    version = subprocess.check_output([python, "-V"], text=True).strip()
    print(f"{version} passed. Importing takes {importing:.2f} s, and --help {helping:.2f} s.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
