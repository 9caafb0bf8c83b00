"""Whole models against ONNX Runtime and OpenVINO: speed, time to compile, and peak memory."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from peers.in_openvino import openvino_run
from timing import race

_TOKENS = (1, 128)
_IMAGE: dict[str, tuple[int, ...]] = {"image": (1, 3, 224, 224)}
_FLOAT_INPUTS: dict[str, dict[str, tuple[int, ...]]] = {
    "resnet-50": _IMAGE,
    "mobilenet-v2": _IMAGE,
    "shufflenet": _IMAGE,
    "shufflenet-v2": _IMAGE,
    "dinov2": _IMAGE,
    "whisper": {"features": (1, 80, 3000)},
    "u-net": {"image": (1, 3, 128, 128)},
    "lstm": {"sequence": (128, 1, 256)},
    "detector": {f"scale{n}": (1, 64 << n, 80 >> n, 80 >> n) for n in range(3)},
}
_TOLERANCE = 1e-4
_QUANTIZED = "-int8"
_CALIBRATION_INPUTS, _COMPARED_INPUTS = 4, 16
# A code that rounds the other way changes later ones, so exact runtimes differ by chance.
_MOST_EXTRA_DISTANCE = 1.05
SHAPES: dict[str, dict[str, tuple[int, ...]]] = {
    "minilm": {"input_ids": _TOKENS},
    "resnet-50": {},
    "u-net": {},
    "gpt-2": {"input_ids": _TOKENS},
    "dinov2": {},
    "whisper": {},
    "mobilenet-v2": {},
    "shufflenet": {},
    "shufflenet-v2": {},
    "lstm": {},
    "detector": {},
    "minilm-int8": {"input_ids": _TOKENS},
    "resnet-50-int8": {},
}
_FAMILIES = [
    *("minilm", "gpt-2", "dinov2", "whisper"),
    *("resnet-50", "mobilenet-v2", "shufflenet", "u-net"),
]

_Run = Callable[[dict[str, Any]], Any]


class _Row(NamedTuple):
    text: str
    speed_up: float


def file_of(name: str, folder: Path) -> str:
    if name.startswith("minilm"):
        from huggingface_hub import hf_hub_download

        file = "model_quantized.onnx" if name.endswith(_QUANTIZED) else "model.onnx"
        return str(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))
    import encoders
    import light_networks
    import networks

    makers: dict[str, Callable[[], Any]] = {
        "resnet-50": networks.resnet,
        "u-net": networks.unet,
        "gpt-2": networks.decoder,
        "dinov2": encoders.vision_transformer,
        "whisper": encoders.speech_encoder,
        "mobilenet-v2": light_networks.mobilenet_v2,
        "shufflenet": light_networks.shufflenet,
        "shufflenet-v2": light_networks.shufflenet_v2,
        "lstm": networks.bidirectional_lstm,
        "detector": networks.detection_head,
    }
    network = makers[name.removesuffix(_QUANTIZED)]()
    if name.endswith(_QUANTIZED):
        import quantizing

        samples = [inputs_of(name, _COMPARED_INPUTS + n) for n in range(_CALIBRATION_INPUTS)]
        # With all 8 bits in the weights, the peers' products saturate on AVX2.
        network = quantizing.statically(network, samples, reduce_range=True)
    (path := folder / f"{name}.onnx").write_bytes(network.SerializeToString())
    return str(path)


def inputs_of(name: str, seed: int = 0) -> dict[str, Any]:
    name, rng = name.removesuffix(_QUANTIZED), np.random.default_rng(seed)
    if shapes := _FLOAT_INPUTS.get(name):
        return {key: rng.standard_normal(shape, np.float32) for key, shape in shapes.items()}
    ids = rng.integers(1000, 30000, _TOKENS)
    masks = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return {"input_ids": ids} | (masks if name == "minilm" else {})


def _compiled(name: str, path: str, database: str) -> Any:
    import metasched as ms

    return ms.compile_model(ms.load_onnx(path, SHAPES[name]), database=database)


def _ours(name: str, path: str, database: str) -> _Run:
    run: _Run = _compiled(name, path, database).run
    return run


def _exported(name: str, path: str, library: str) -> _Run:
    import metasched as ms

    run: _Run = ms.load(library).run
    return run


def _theirs(name: str, path: str, threads: str) -> _Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = int(threads)
    return partial(onnxruntime.InferenceSession(path, options).run, None)


def _alone(maker: Callable[..., Any], *arguments: str) -> Any:
    """In a fresh process: the seconds until it is ready, and the peak megabytes after ten runs."""
    command = [sys.executable, __file__, "--alone", maker.__name__, *arguments]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def _report_alone(maker: str, name: str, *arguments: str) -> None:
    started = time.perf_counter()
    run = {each.__name__: each for each in (_ours, _exported, _theirs)}[maker](name, *arguments)
    seconds, inputs = time.perf_counter() - started, inputs_of(name)
    for _ in range(10):
        run(inputs)
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(json.dumps([seconds, int(peak) >> 10]))


def _in_one_order(name: str, outputs: Sequence[Any]) -> Sequence[Any]:
    """Rounding may swap two detections of nearly one score, so they go by class and box."""
    if name != "detector":
        return outputs
    _, classes, boxes = outputs
    order = np.lexsort((boxes[0, :, 0], classes[0]))
    return [each[:, order] for each in outputs]


def _error(name: str, runs: Sequence[_Run]) -> str:
    """Ours, against ONNX Runtime's, which is the last, as a share of its largest output."""

    def error(output: Any, expected: Any) -> float:
        return float(np.abs(output - expected).max() / np.abs(expected).max())

    *others, theirs = (_in_one_order(name, run(inputs_of(name))) for run in runs)
    errors = [max(map(error, each, theirs)) for each in others]
    assert max(errors) < _TOLERANCE, f"{name} is off by {errors} of the largest output"
    return f"{max(errors[:2]):.0e}"


def _distances_from_floats(name: str, runs: Sequence[_Run], in_floats: _Run) -> str:
    """The norm of each one's errors over that of the float model's outputs, on many inputs."""
    inputs = [inputs_of(name, seed) for seed in range(_COMPARED_INPUTS)]
    exact, *results = (np.stack([run(x)[0].copy() for x in inputs]) for run in [in_floats, *runs])
    tuned, untuned, in_openvino, in_onnx_runtime = (
        float(np.linalg.norm(each - exact) / np.linalg.norm(exact)) for each in results
    )
    limit = _MOST_EXTRA_DISTANCE * in_onnx_runtime
    assert max(tuned, untuned) < limit, f"{name} is off by {tuned} and {untuned}, not {limit}"
    return f"{tuned:.4f} / {in_onnx_runtime:.4f} / {in_openvino:.4f}"


def measure(name: str, seconds: float, folder: Path, *, resume: bool) -> _Row:
    import metasched as ms

    path, threads, database = (
        file_of(name, folder),
        str(ms.Target().threads),
        folder / f"{name}.db",
    )
    if not resume:
        database.unlink(missing_ok=True)
    if seconds:
        ms.tune_model(ms.load_onnx(path, SHAPES[name]), seconds=seconds, database=database)
    compiled, library, inputs = (
        _compiled(name, path, str(database)),
        folder / f"{name}.so",
        inputs_of(name),
    )
    compiled.export(library, "model")
    runs = [compiled.run, _ours(name, path, ":memory:")]
    runs += [openvino_run(path, inputs, int(threads), "f32"), _theirs(name, path, threads)]
    if name.endswith(_QUANTIZED):
        in_floats = _theirs(name, file_of(name.removesuffix(_QUANTIZED), folder), threads)
        error = _distances_from_floats(name, runs, in_floats)
    else:
        error = _error(name, runs)
    times = race([partial(run, inputs) for run in runs], bursts=21)
    tuned, untuned, in_openvino, in_onnx_runtime = times
    peer = min(in_openvino, in_onnx_runtime)
    ready, memory = _alone(_ours, name, path, str(database))
    _, exports_memory = _alone(_exported, name, path, str(library))
    _, peers_memory = _alone(_theirs, name, path, threads)
    cells = [
        f"{tuned * 1e3:.1f}",
        f"{in_onnx_runtime * 1e3:.1f}",
        f"{in_openvino * 1e3:.1f}",
        f"{peer / tuned:.2f}",
        f"{peer / untuned:.2f}",
    ]
    cells += [f"{ready:.1f}", f"{memory} / {exports_memory} / {peers_memory}", error]
    return _Row(f"| {name} | {' | '.join(cells)} |", peer / tuned)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(SHAPES)}")
    parser.add_argument("--families", action="store_true", help="eight models, one of each family")
    parser.add_argument("--seconds", type=float, default=600, help="of tuning for each model")
    parser.add_argument("--out", type=Path, default=Path("build/models"), help="a folder")
    parser.add_argument("--resume", action="store_true", help="keep the last run's records")
    parser.add_argument("--alone", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.alone:
        return _report_alone(*options.alone)
    if unknown := [name for name in options.names if name not in SHAPES]:
        parser.error(f"no model is named {unknown[0]!r}; --help lists them")
    options.out.mkdir(parents=True, exist_ok=True)
    print(
        "| Model | ms | ONNX Runtime, ms | OpenVINO, ms | Speed-up over the faster | Untuned "
        "| Ready in, s | MB: compiling / exported / ONNX Runtime "
        "| Error; if quantized, from the floats: ours / ONNX Runtime / OpenVINO |"
    )
    names = dict.fromkeys(_FAMILIES * options.families + options.names) or SHAPES
    speed_ups = []
    for name in names:
        row = measure(name, options.seconds, options.out, resume=options.resume)
        print(row.text, flush=True)
        speed_ups.append(row.speed_up)
    mean, least = statistics.geometric_mean(speed_ups), min(speed_ups)
    print(f"Speed-up over the faster: geometric mean {mean:.2f}, least {least:.2f}")


if __name__ == "__main__":
    main()
