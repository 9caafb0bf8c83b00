"""Tune a matmul and some irregular workloads, and time each beside NumPy's best formulation."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import metasched as ms
from suite import SUITE, arguments
from timing import race


def _by_segments(x: Any, lengths: Any) -> Any:
    starts = np.arange(len(x)) * x.shape[1]
    edges = np.stack([starts, starts + lengths], 1).ravel()
    sums = np.add.reduceat(x.ravel(), edges[edges < x.size])[::2]
    return np.where(lengths > 0, sums, 0)


def _by_mask(x: Any, lengths: Any) -> Any:
    return np.einsum("ij,ij->i", x, np.arange(x.shape[1], dtype="int32") < lengths[:, None])


def _largest_exp(x: Any) -> Any:
    powers = np.exp(x)
    index = powers.argmax(1)
    return index, powers[np.arange(len(x)), index]


def _exp_of_largest(x: Any) -> Any:
    """A shortcut that changes the meaning: it misses the ties that rounding `exp` makes."""
    index = x.argmax(1)
    return index, np.exp(x[np.arange(len(x)), index])


IN_NUMPY: dict[str, dict[str, Callable[..., Any]]] = {
    "matmul-1024": {"OpenBLAS": np.matmul},
    "ragged-sum": {"`add.reduceat`": _by_segments, "`einsum` with a mask": _by_mask},
    "argmax-exp": {"`exp`, then `argmax`": _largest_exp, "`argmax`, then `exp`": _exp_of_largest},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="of tuning for each")
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()
    tune = partial(ms.tune, target=options.target, seconds=options.seconds, database=":memory:")
    print("| Workload | Against | metasched, µs | It, µs | Speed-up |\n|---|---|--:|--:|--:|")

    def compare(name: str, kernel: ms.Kernel, rivals: dict[str, Any], arrays: list[Any]) -> None:
        for rival in rivals.values():
            np.testing.assert_allclose(kernel(*arrays), rival(*arrays), rtol=1e-4, atol=1e-3)
        own, *others = race([partial(each, *arrays) for each in (kernel, *rivals.values())])
        for label, other in zip(rivals, others, strict=True):
            figures = f"{own * 1e6:,.0f} | {other * 1e6:,.0f} | {other / own:.2f}"
            print(f"| {name} | {label} | {figures} |", flush=True)

    kernels = {}
    for name, rivals in IN_NUMPY.items():
        kernel = kernels[name] = tune(SUITE[name]()).kernel
        compare(name, kernel, rivals, arguments(kernel.workload))
    any_size = ms.Workload.from_op("matmul", **{name: ms.dim(name, 1024) for name in "mnk"})
    fixed = {"our fixed-size kernel": kernels["matmul-1024"]}
    compare("matmul-1024, sizes at call time", tune(any_size).kernel, fixed, arguments(any_size))


if __name__ == "__main__":
    main()
