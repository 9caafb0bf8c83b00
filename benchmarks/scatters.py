"""Histograms and scatters of rows. A name's first word says which formulations the peers have."""

from collections.abc import Callable
from functools import partial

import metasched as ms


def _bincount(length: int, bins: int, dtype: str = "int32", used: int | None = None) -> ms.Workload:
    """With only a few bins `used`, most updates meet one that is still under way."""
    x = ms.placeholder(length, dtype, values=(0, used or bins))
    return ms.Workload([x], [ms.ops.bincount(x, bins)])


def _compared(length: int, bins: int) -> ms.Workload:
    x, k = ms.placeholder(length, "int32", values=(0, bins)), ms.reduce_axis(length)
    return ms.Workload([x], [ms.compute(bins, lambda b: ms.sum(x[k] == b, k))])


def _rows(rows: int, cols: int, segments: int, used: int | None = None) -> ms.Workload:
    target, x = ms.placeholder((segments, cols)), ms.placeholder((rows, cols))
    index = ms.placeholder(rows, "int64", values=(0, used or segments))
    return ms.Workload([target, index, x], [ms.ops.scatter_add(target, index, x)])


MAIN_SCATTERS: dict[str, Callable[[], ms.Workload]] = {
    "histogram-256": partial(_bincount, 4_000_000, 256),
    "histogram-65536": partial(_bincount, 4_000_000, 65_536),
    "scatter-add-rows": partial(_rows, 100_000, 64, 10_000),
}

SCATTERS: dict[str, Callable[[], ms.Workload]] = {
    "histogram-skewed": partial(_bincount, 1_000_003, 256, used=2),
    "histogram-65536-skewed": partial(_bincount, 1_000_003, 65_536, used=2),
    "histogram-cached": partial(_bincount, 50_021, 100),
    "histogram-million": partial(_bincount, 4_000_037, 1_000_003),
    "histogram-uint8": partial(_bincount, 4_000_037, 256, "uint8"),
    "histogram-int64": partial(_bincount, 1_000_003, 1000, "int64"),
    "histogram-compared": partial(_compared, 1_000_003, 1000),
    "scatter-add-skewed": partial(_rows, 100_003, 64, 10_007, used=4),
    "scatter-add-narrow": partial(_rows, 300_007, 3, 1009),
    "scatter-add-wide": partial(_rows, 8191, 768, 1009),
    "scatter-add-sparse": partial(_rows, 50_021, 128, 50_021),
}
"""Other sizes, types and data, and the sum with a comparison."""

GROWING_SCATTERS: dict[str, Callable[[int], ms.Workload]] = {
    "histogram-256": partial(_bincount, bins=256),
    "histogram-65536": partial(_bincount, bins=65_536),
    "histogram-compared": partial(_compared, bins=1000),
    "scatter-add-rows": lambda length: _rows(length // 64, 64, 10_000),
}
