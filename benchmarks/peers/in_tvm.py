"""TVM's tuned kernel for a workload. Its schedule and tuning time are kept for each CPU model."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import metasched as ms
from peers.formulation import Formulation

_BENCHMARKS = Path(__file__).parents[1]


def tuned_by_tvm(name: str, arrays: list[Any]) -> tuple[Formulation, float]:
    """The kernel, and the seconds that tuning it took."""
    host = ms.Target()
    os.environ["TVM_NUM_THREADS"] = str(host.threads)
    # Pinning would also hold the calling thread, and so every later contender, to one core.
    os.environ["TVM_BIND_THREADS"] = "0"
    import tvm

    cache = _BENCHMARKS / "tvm_schedules" / f"{host.key[4:].replace('/', '-')}.json"
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "peers.tvm_tuning", name, str(cache), folder]
        subprocess.run(command, cwd=_BENCHMARKS, stdout=subprocess.DEVNULL, check=True)
        whole, timed = (tvm.runtime.load_module(f"{folder}/{n}.so") for n in ("whole", "timed"))
        described = json.loads(Path(folder, "arguments.json").read_text())
    outputs = [tvm.runtime.empty(*each) for each in described[len(arrays) :]]
    # Reordering the weights' values takes no part in the time, so only their shape is changed.
    reshaped = [np.resize(a, shape) for a, (shape, _) in zip(arrays, described, strict=False)]
    arguments, run = [*map(tvm.runtime.tensor, reshaped), *outputs], timed["main"]

    def answer(_: object) -> list[Any]:
        whole["main"](*map(tvm.runtime.tensor, arrays), *outputs)
        return [output.numpy() for output in outputs]

    seconds = json.loads(cache.read_text())[name]["seconds"]
    return Formulation(lambda: run(*arguments), answer), seconds
