"""From a new process to a model's first result, against ONNX Runtime: time and peak memory."""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

import metasched as ms
from models import file_of

_NAMES = ("minilm", "minilm-int8", "resnet-50")
_LENGTH = 128
_SAMPLING_SECONDS = 0.05

_PROGRAM = """
import json, sys
import numpy as np
path, folder, threads, *names = sys.argv[1:]
inputs = {{name: np.load(f"{{folder}}/{{n}}.npy") for n, name in enumerate(names)}}
{start}
first = run(inputs)[0]
print(flush=True)
for _ in range(3):
    run(inputs)
peak = open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
print(json.dumps([int(peak) / 1024, first.ravel()[:1000].tolist()]))
"""
_OURS = """
import metasched as ms
run = ms.compile_model(ms.load_onnx(path)).run
"""
_THEIRS = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(threads)
session = onnxruntime.InferenceSession(path, options)
run = lambda inputs: session.run(None, inputs)
"""


class _Start(NamedTuple):
    """`together` is the peak with the processes that it started, if that was watched."""

    seconds: float
    megabytes: float
    together: float
    result: Any


def _inputs_of(path: str) -> dict[str, Any]:
    """One sequence or image, and an empty cache."""

    def size(declared: int | str) -> int:
        if isinstance(declared, int):
            return declared
        return 1 if "batch" in declared else 0 if declared.startswith("past") else _LENGTH

    rng, inputs = np.random.default_rng(0), dict[str, Any]()
    for each in onnxruntime.InferenceSession(path).get_inputs():
        shape = tuple(map(size, each.shape))
        if "int64" not in each.type:
            inputs[each.name] = rng.standard_normal(shape, np.float32)
        elif each.name == "input_ids":
            inputs[each.name] = rng.integers(1000, 30000, shape)
        elif each.name == "position_ids":
            inputs[each.name] = np.indices(shape)[-1]
        else:
            inputs[each.name] = np.full(shape, int("mask" in each.name))
    return inputs


def _megabytes_together(pid: int) -> float:
    """Each one's private memory, and the largest one's mapped files, which they mostly share."""
    private, mapped = [0], [0]
    with suppress(OSError, IndexError):  # One has just ended.
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        for each in [pid, *(child for x in lists for child in x.read_text().split())]:
            status = Path(f"/proc/{each}/status").read_text()
            private.append(int(status.partition("RssAnon:")[2].split()[0]))
            mapped.append(int(status.partition("RssFile:")[2].split()[0]))
    return (sum(private) + max(mapped)) / 1024


def _started(start: str, arguments: list[str], *, watched: bool = False) -> _Start:
    command, together = [sys.executable, "-c", _PROGRAM.format(start=start), *arguments], [0.0]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:

        def watch() -> None:
            while watched and process.returncode is None:
                together.append(_megabytes_together(process.pid))
                time.sleep(_SAMPLING_SECONDS)

        threading.Thread(target=watch, daemon=True).start()
        assert process.stdout and process.stderr
        process.stdout.readline()
        seconds = time.perf_counter() - began
        report, complaint = process.stdout.read(), process.stderr.read()
    assert not process.returncode, complaint.decode()
    megabytes, result = json.loads(report)
    return _Start(seconds, megabytes, max(megabytes, *together), np.array(result))


def measure(path: str, folder: Path, tuning_seconds: float, rounds: int) -> list[str]:
    inputs = _inputs_of(path)
    for number, array in enumerate(inputs.values()):
        np.save(folder / f"{number}.npy", array)
    os.environ["METASCHED_DB"] = str(folder / "records.db")
    if tuning_seconds:
        os.environ["METASCHED_CACHE"] = "off"
        ms.tune_model(ms.load_onnx(path), seconds=tuning_seconds)
    os.environ["METASCHED_CACHE"] = str(folder / "cache")
    arguments = [path, str(folder), str(ms.Target().threads), *inputs]
    cold = _started(_OURS, arguments, watched=True)
    os.sync()  # Writing the cache back would disturb both.
    pairs = [[_started(each, arguments) for each in (_OURS, _THEIRS)] for _ in range(rounds)]
    warm, theirs = zip(*pairs, strict=True)
    assert all(np.array_equal(each.result, cold.result) for each in warm)
    error = np.abs(cold.result - theirs[0].result).max() / np.abs(theirs[0].result).max()
    seconds = [statistics.median(x.seconds for x in each) for each in (warm, theirs)]
    megabytes = [max(x.megabytes for x in each) for each in (warm, theirs)]
    return [
        *(f"{each:.2f}" for each in (*seconds, cold.seconds)),
        *(f"{each:.0f}" for each in megabytes),
        f"{cold.megabytes:.0f} / {cold.together:.0f}",
        f"{error:.0e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"ONNX files, or any of: {', '.join(_NAMES)}")
    parser.add_argument("--seconds", type=float, default=0, help="of tuning for each model, first")
    parser.add_argument("--rounds", type=int, default=7, help="of one start each")
    options = parser.parse_args()
    # An installed package has its bytecode, as ONNX Runtime does, but a clone may not.
    compileall.compile_dir(Path(ms.__file__).parent, quiet=1)
    print(
        "| Model | Second time, s | ONNX Runtime, s | First time, s | Second time, MB "
        "| ONNX Runtime, MB | First time, MB: alone / with compiling processes | Error |"
    )
    for name in options.models or _NAMES:
        with tempfile.TemporaryDirectory() as folder:
            path = file_of(name, Path(folder)) if name in _NAMES else name
            cells = measure(path, Path(folder), options.seconds, options.rounds)
        print(f"| {Path(name).stem} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
