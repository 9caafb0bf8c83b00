"""Tune the suite, check each kernel against PyTorch, and time the two side by side."""

import argparse
import statistics
from functools import partial

import torch

import metasched as ms
from in_torch import IN_TORCH
from suite import SUITE, arguments, bound
from timing import race


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SUITE), help=", ".join(SUITE))
    parser.add_argument("--seconds", type=float, default=30, help="of tuning for each")
    options = parser.parse_args()
    torch.set_num_threads(ms.Target().threads)
    print("| Workload | Trials | metasched, µs | PyTorch, µs | Speed-up |\n|---|--:|--:|--:|--:|")
    ratios = []
    for name in options.names:
        workload = SUITE[name]()
        result = ms.tune(workload, seconds=options.seconds, database=":memory:")
        arrays = arguments(workload)
        kernel, free = bound(result.kernel, arrays)
        theirs = IN_TORCH[name](*map(torch.from_numpy, arrays))
        ours_in_torch = kernel(*map(torch.from_numpy, free))
        torch.testing.assert_close(ours_in_torch, theirs(), rtol=1e-4, atol=1e-3)
        assert not [record.error for record in result.records if record.error]
        own, other = race([partial(kernel, *free), theirs])
        ratios.append(other / own)
        figures = f"{own * 1e6:,.1f} | {other * 1e6:,.1f} | {other / own:.2f}"
        print(f"| {name} | {len(result.records)} | {figures} |", flush=True)
    print(f"\nAll agree. Geometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
