"""MiniLM, compiled once, over many batches and lengths: against the peers and its fixed shapes."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import metasched as ms
from peers.in_openvino import openvino_run
from timing import race

_SIZES = ("1x5", "1x16", "1x47", "1x128", "1x512", "4x23", "4x200", "16x5", "16x64", "16x512")
_TYPICAL = {"batch_size": 1, "sequence_length": 128}
_TOLERANCE = 1e-4

_Run = Callable[[dict[str, Any]], Any]


class _Times(NamedTuple):
    open_sizes: float
    fixed_shape: float
    onnx_runtime: float
    openvino_dynamic: float
    openvino_reshaped: float

    @property
    def over_peers(self) -> float:
        peers = self.onnx_runtime, self.openvino_dynamic, self.openvino_reshaped
        return min(peers) / self.open_sizes

    def row(self, title: str) -> str:
        cells = [f"{seconds * 1e3:.2f}" for seconds in self]
        cells += [f"{self.over_peers:.2f}", f"{self.fixed_shape / self.open_sizes:.2f}"]
        return f"| {title} | {' | '.join(cells)} |"


def _inputs(batch: int, length: int) -> dict[str, Any]:
    """The first text fills its row, and the others are padded."""
    rng = np.random.default_rng(0)
    ids, lengths = rng.integers(1000, 30000, (batch, length)), rng.integers(1, length + 1, batch)
    lengths[0] = length
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def _compiled(model: ms.Model, seconds: float, database: Path) -> _Run:
    if seconds:
        ms.tune_model(model, seconds=seconds, database=database)
    return ms.compile_model(model, database=database if database.exists() else ":memory:").run


def _in_onnx_runtime(path: str, threads: int) -> _Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return partial(onnxruntime.InferenceSession(path, options).run, None)


def _require_agreement(runs: Sequence[_Run], reference: _Run, inputs: dict[str, Any]) -> None:
    expected = reference(inputs)[0]
    for run in runs:
        error = np.abs(run(inputs)[0] - expected).max() / np.abs(expected).max()
        assert error < _TOLERANCE, f"off by {error} of the largest output at {expected.shape}"


def _size(text: str) -> tuple[int, int]:
    batch, length = map(int, text.split("x"))
    return batch, length


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=_size, help=f"default: {' '.join(_SIZES)}")
    parser.add_argument("--seconds", type=float, default=120, help="of tuning with open sizes")
    parser.add_argument("--fixed-seconds", type=float, default=30, help="of tuning each shape")
    parser.add_argument("--bursts", type=int, default=7, help="of calls, for each contender")
    parser.add_argument("--out", type=Path, default=Path("build/lengths"), help="a folder")
    parser.add_argument("--resume", action="store_true", help="keep the last run's records")
    return parser.parse_args()


def main() -> None:
    options, threads = _options(), ms.Target().threads
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    options.out.mkdir(parents=True, exist_ok=True)
    database = options.out / "minilm.db"
    if not options.resume:
        database.unlink(missing_ok=True)
    ours = _compiled(ms.load_onnx(path, typical=_TYPICAL), options.seconds, database)
    in_onnx_runtime = _in_onnx_runtime(path, threads)
    dynamic = openvino_run(path, {}, threads, "f32")
    print(
        "| Batch × length | Open sizes, ms | Fixed shape, ms | ONNX Runtime, ms | OpenVINO, ms "
        "| OpenVINO reshaped, ms | Speed-up over the fastest | Of the fixed shape's speed |"
    )
    rows = []
    for batch, length in options.sizes or map(_size, _SIZES):
        inputs = _inputs(batch, length)
        fixed = ms.load_onnx(path, {"input_ids": (batch, length)})
        runs = [ours, _compiled(fixed, options.fixed_seconds, database), in_onnx_runtime, dynamic]
        runs.append(openvino_run(path, inputs, threads, "f32"))
        _require_agreement(runs, in_onnx_runtime, inputs)
        rows.append(_Times(*race([partial(run, inputs) for run in runs], options.bursts)))
        print(rows[-1].row(f"{batch} × {length}"), flush=True)
    print(_Times(*map(sum, zip(*rows, strict=True))).row("Total"))
    print(f"Least speed-up over the fastest: {min(each.over_peers for each in rows):.2f}")


if __name__ == "__main__":
    main()
