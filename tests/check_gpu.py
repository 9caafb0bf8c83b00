"""Run the tests and benchmarks that need a GPU, with this interpreter and this tree's code."""

import argparse
import os
import subprocess
import sys
import tempfile

from pack_for_gpu import ROOT, WHEELS

HARDWARE = "tests/gpu/test_hardware.py"
TESTS = {"tests": ["tests/gpu", "--ignore", HARDWARE], "hardware": [HARDWARE]}
BENCHMARKS = [
    "suite-1",
    "suite-2",
    "large",
    "products",
    "skinny",
    "attentions",
    "scans",
    "scatters",
]
PARTS = [*TESTS, *BENCHMARKS]
NAME_THE_GPU = "import sys, metasched; sys.tracebacklimit = 0; print(metasched.Target('cuda'))"


def install_wheels(folder):
    """Into a folder of their own, since the machine's environment may be shared or read-only."""
    if not (wheels := sorted(WHEELS.glob("*.whl"))):
        sys.exit(f"{WHEELS.name}/ has no wheels; run `make gpu-pack` where there is a network.")
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    command += ["--no-index", "--no-deps", "--no-compile", "--target", folder, *wheels]
    if subprocess.run(command).returncode:
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        sys.exit(
            "The wheels could not be installed. If they are for another Python, pack them with: "
            f"make gpu-pack ARGS=--python-version={version}"
        )


def failed_parts(parts, benchmark_options, packages):
    paths = filter(None, [str(ROOT), packages, os.environ.get("PYTHONPATH")])
    # Unbuffered, so that a run which is cut short has still shown its results.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}

    def fails(*arguments):
        return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment).returncode

    if fails("-c", NAME_THE_GPU):
        sys.exit(1)
    commands = {part: ["benchmarks/on_gpu.py", part, *benchmark_options] for part in parts}
    commands |= {part: ["-m", "pytest", "-q", *TESTS[part]] for part in parts if part in TESTS}
    return [part for part in parts if fails(*commands[part])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"{', '.join(PARTS)}, or workloads")
    parser.add_argument("--wheels", action="store_true", help="use those of `make gpu-pack`")
    parser.add_argument("--seconds", help="of tuning for each workload, in place of its own")
    options = parser.parse_args()
    benchmark_options = ["--seconds", options.seconds] if options.seconds else []
    with tempfile.TemporaryDirectory() as packages:
        if options.wheels:
            install_wheels(packages)
        if failed := failed_parts(options.parts, benchmark_options, packages):
            sys.exit(f"These parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
