"""How much longer an untuned kernel takes for ten times the length, with both beyond the caches."""

import argparse
from collections.abc import Callable
from functools import partial

import metasched as ms
from irregular import GROWING
from suite import arguments
from timing import race


def _call(workload: ms.Workload, target: ms.Target) -> Callable[[], object]:
    """It writes into outputs that exist, so that the system's zeroing of pages is not timed."""
    kernel, arrays = ms.compile(workload, target, database=":memory:"), arguments(workload)
    return partial(kernel, *arrays, out=kernel(*arrays))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(GROWING)}")
    parser.add_argument("--length", type=int, default=20_000_000, help="the shorter one")
    parser.add_argument("--target", type=ms.Target, default="cpu")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in GROWING]:
        parser.error(f"no workload is named {unknown[0]!r}; --help lists them")
    print("| Workload | Shorter, ms | Longer, ms | Ratio |\n|---|--:|--:|--:|")
    for name in options.names or GROWING:
        lengths = options.length, 10 * options.length
        short, long = race([_call(GROWING[name](each), options.target) for each in lengths])
        print(f"| {name} | {short * 1e3:.4g} | {long * 1e3:.4g} | {long / short:.1f} |", flush=True)


if __name__ == "__main__":
    main()
