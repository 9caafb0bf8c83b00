"""Tune workloads from an empty database, race the peers, and write JSON, a table and a plot."""

import argparse
from collections.abc import Iterable
from pathlib import Path

import metasched as ms
import report
from contests import measure
from four_bit import FOUR_BIT
from images import IMAGES
from irregular import IRREGULAR, SCANS
from low_precision import INT8
from metasched.runtime.roofline import copying
from narrow_weights import NARROW_WEIGHTS
from peers.libraries import library_versions
from rankings import RANKINGS
from scatters import SCATTERS
from state_spaces import STATE_SPACES
from suite import ATTENTION, OTHERS, PAPER, SUITE, WINOGRAD, WORKLOADS
from timing import race

_GROUPS: dict[str, Iterable[str]] = {
    "suite": SUITE,
    "paper": PAPER,
    "others": OTHERS,
    "winograd": WINOGRAD,
    "long-attention": ATTENTION,
    "images": IMAGES,
    "state-spaces": STATE_SPACES,
    "int8": INT8,
    "four-bit": FOUR_BIT,
    "narrow-weights": NARROW_WEIGHTS,
    "irregular": IRREGULAR,
    "scans": SCANS,
    "rankings": RANKINGS,
    "scatters": SCATTERS,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join([*_GROUPS, *WORKLOADS])}")
    parser.add_argument("--seconds", type=float, default=30, help="of tuning for each workload")
    parser.add_argument("--target", type=ms.Target, default="cpu")
    parser.add_argument("--tvm", action="store_true", help="race TVM too: minutes for each, once")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="a folder")
    options = parser.parse_args()
    names = [name for each in options.names or ["suite"] for name in _GROUPS.get(each, [each])]
    if unknown := [name for name in names if name not in WORKLOADS]:
        parser.error(f"no workload is named {unknown[0]!r}; --help lists them")

    copy, size = copying(options.target)
    bandwidth = size / race([copy])[0]
    run = report.Run(options.target.key, library_versions(), options.seconds, bandwidth, [])
    for name in dict.fromkeys(names):
        run.rows.append(measure(name, options.target, options.seconds, against_tvm=options.tvm))
        print(report.line(run.rows[-1]), flush=True)
        report.write(run, options.out)
    print(f"\n{report.table(run)}\nThe files are in {options.out}.")


if __name__ == "__main__":
    main()
