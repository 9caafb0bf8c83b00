"""Tune a matmul and a fused convolution, check both, and compare their speed with NumPy's."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import metasched as ms

SECONDS = 15


def matmul() -> ms.Workload:
    a, b = ms.placeholder((1024, 1024), name="A"), ms.placeholder((1024, 1024), name="B")
    k = ms.reduce_axis(1024, name="k")
    c = ms.compute((1024, 1024), lambda i, j: ms.sum(a[i, k] * b[k, j], axis=k), name="C")
    return ms.Workload([a, b], [c], name="1024x1024x1024 matmul")


def conv_bias_relu() -> ms.Workload:
    image = ms.placeholder((1, 56, 56, 64), name="image")
    weight = ms.placeholder((3, 3, 64, 64), name="weight", constant=True)
    bias = ms.placeholder((64,), name="bias", constant=True)
    result = ms.ops.relu(ms.ops.conv2d(image, weight, bias, padding=1))
    return ms.Workload([image, weight, bias], [result], name="3x3 convolution, bias and ReLU")


def conv_bias_relu_in_numpy(image: Any, weight: Any, bias: Any) -> Any:
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
    patches = sliding_window_view(padded, weight.shape[:3], axis=(1, 2, 3))
    return np.maximum(np.tensordot(patches, weight, 3)[:, :, :, 0] + bias, 0)


def seconds_per_call(function: Callable[..., Any], arrays: list[Any]) -> float:
    time.sleep(0.3)  # The threads of whoever ran last are still spinning.
    times: list[float] = []
    while sum(times) < 0.5:
        start = time.perf_counter()
        function(*arrays)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def demonstrate(workload: ms.Workload, in_numpy: Callable[..., Any], database: Path) -> None:
    print(f"{workload.name}: tuning for {SECONDS} s", flush=True)
    result = ms.tune(workload, seconds=SECONDS, database=database)
    rng = np.random.default_rng(0)
    shapes: list[Any] = [tensor.shape for tensor in workload.inputs]
    arrays = [rng.standard_normal(shape, "float32") for shape in shapes]
    np.testing.assert_allclose(result.kernel(*arrays), in_numpy(*arrays), rtol=1e-4, atol=1e-3)
    ours, theirs = (seconds_per_call(function, arrays) for function in (result.kernel, in_numpy))
    print(f"  {len(result.records)} candidates measured; the best agrees with NumPy")
    print(f"  metasched {ours * 1e3:.2f} ms, NumPy {theirs * 1e3:.2f} ms: {theirs / ours:.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        demonstrate(matmul(), np.matmul, Path(folder, "demo.db"))
        demonstrate(conv_bias_relu(), conv_bias_relu_in_numpy, Path(folder, "demo.db"))
