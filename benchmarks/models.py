"""Whole models against ONNX Runtime and OpenVINO: speed, time to compile, and peak memory."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from peers.in_openvino import openvino_call
from timing import race

_TOKENS = (1, 128)
_IMAGE_SIZES = {"resnet-50": 224, "u-net": 128}
_TOLERANCE = 1e-4
_SHAPES: dict[str, dict[str, tuple[int, ...]]] = {
    "minilm": {"input_ids": _TOKENS},
    "resnet-50": {},
    "u-net": {},
    "gpt-2": {"input_ids": _TOKENS},
}


def _file_of(name: str, folder: Path) -> str:
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        return str(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    import networks

    makers: dict[str, Callable[[], Any]] = {
        "resnet-50": networks.resnet,
        "u-net": networks.unet,
        "gpt-2": networks.decoder,
    }
    network = makers[name]()
    (path := folder / f"{name}.onnx").write_bytes(network.SerializeToString())
    return str(path)


def _inputs(name: str) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    if size := _IMAGE_SIZES.get(name):
        return {"image": rng.standard_normal((1, 3, size, size), np.float32)}
    ids = rng.integers(1000, 30000, _TOKENS)
    masks = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return {"input_ids": ids} | (masks if name == "minilm" else {})


def _ours(name: str, path: str, database: str) -> Callable[[], Any]:
    import metasched as ms

    compiled = ms.compile_model(ms.load_onnx(path, _SHAPES[name]), database=database)
    return partial(compiled.run, _inputs(name))


def _theirs(name: str, path: str, threads: str) -> Callable[[], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = int(threads)
    return partial(onnxruntime.InferenceSession(path, options).run, None, _inputs(name))


def _alone(maker: Callable[..., Any], *arguments: str) -> Any:
    """In a fresh process: the seconds until it is ready, and the peak megabytes after ten runs."""
    command = [sys.executable, __file__, "--alone", maker.__name__, *arguments]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def _report_alone(maker: str, *arguments: str) -> None:
    started = time.perf_counter()
    run = {each.__name__: each for each in (_ours, _theirs)}[maker](*arguments)
    seconds = time.perf_counter() - started
    for _ in range(10):
        run()
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(json.dumps([seconds, int(peak) >> 10]))


def measure(name: str, seconds: float, folder: Path, *, resume: bool) -> str:
    import metasched as ms

    path, threads, database = (
        _file_of(name, folder),
        str(ms.Target().threads),
        folder / f"{name}.db",
    )
    if not resume:
        database.unlink(missing_ok=True)
    if seconds:
        ms.tune_model(ms.load_onnx(path, _SHAPES[name]), seconds=seconds, database=database)
    runs = [_ours(name, path, each) for each in (str(database), ":memory:")]
    runs += [openvino_call(path, _inputs(name), int(threads), "f32"), _theirs(name, path, threads)]
    *others, (theirs,) = (run() for run in runs)
    errors = [np.abs(each - theirs).max() / np.abs(theirs).max() for (each,) in others]
    assert max(errors) < _TOLERANCE, f"{name} is off by {errors} of the largest output"
    tuned, untuned, in_openvino, in_onnx_runtime = race(runs, bursts=21)
    error, peer = max(errors[:2]), min(in_openvino, in_onnx_runtime)
    ready, memory = _alone(_ours, name, path, str(database))
    _, peers_memory = _alone(_theirs, name, path, threads)
    cells = [
        f"{tuned * 1e3:.1f}",
        f"{in_onnx_runtime * 1e3:.1f}",
        f"{in_openvino * 1e3:.1f}",
        f"{peer / tuned:.2f}",
        f"{peer / untuned:.2f}",
    ]
    cells += [f"{ready:.1f}", f"{memory} / {peers_memory}", f"{error:.0e}"]
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(_SHAPES)}")
    parser.add_argument("--seconds", type=float, default=600, help="of tuning for each model")
    parser.add_argument("--out", type=Path, default=Path("build/models"), help="a folder")
    parser.add_argument("--resume", action="store_true", help="keep the last run's records")
    parser.add_argument("--alone", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.alone:
        return _report_alone(*options.alone)
    if unknown := [name for name in options.names if name not in _SHAPES]:
        parser.error(f"no model is named {unknown[0]!r}; --help lists them")
    options.out.mkdir(parents=True, exist_ok=True)
    print(
        "| Model | ms | ONNX Runtime, ms | OpenVINO, ms | Speed-up over the faster | Untuned "
        "| Ready in, s | MB / ONNX Runtime's | Error |"
    )
    for name in options.names or _SHAPES:
        print(measure(name, options.seconds, options.out, resume=options.resume), flush=True)


if __name__ == "__main__":
    main()
