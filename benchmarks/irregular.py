"""Workloads whose points depend on each other: scans, scatters and rankings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import metasched as ms
from rankings import RANKINGS, TopK
from scatters import GROWING_SCATTERS, MAIN_SCATTERS


@dataclass(frozen=True)
class Cumsum:
    shape: tuple[Any, ...]
    axis: int = -1
    dtype: str = "float32"

    def __call__(self) -> ms.Workload:
        x = ms.placeholder(self.shape, self.dtype, values=(0, 100))
        return ms.Workload([x], [ms.ops.cumsum(x, self.axis)])


def _triangle(length: Any) -> ms.Workload:
    x = ms.placeholder((length,), values=(0, 100))

    def prefix(i: Any) -> Any:
        k = ms.reduce_axis((0, i + 1))
        return ms.sum(x[k], k)

    return ms.Workload([x], [ms.compute(x.shape, prefix)])


def _cache_write(length: int) -> ms.Workload:
    """One row, in place, so the time should not grow at all."""
    rows = length // 512
    at, row = ms.placeholder((), "int32", values=(0, rows)), ms.placeholder((8, 64))
    cache = ms.placeholder((8, rows, 64))
    written = ms.scatter(cache, row.shape, lambda h, d: ((h, at[()], d), row[h, d]))
    return ms.Workload([at, row, cache], [written], in_place={written: cache})


IRREGULAR: dict[str, Callable[[], ms.Workload]] = {
    "cumsum-long": Cumsum((4_000_000,)),
    "cumsum-rows": Cumsum((1024, 2048)),
    "top-50": RANKINGS["top-50"],
    **MAIN_SCATTERS,
}

SCANS: dict[str, Callable[[], ms.Workload]] = {
    "cumsum-cached": Cumsum((50_021,)),
    "cumsum-huge": Cumsum((20_000_003,)),
    "cumsum-columns": Cumsum((1531, 1021), axis=0),
    "cumsum-few-columns": Cumsum((300_007, 3), axis=0),
    "cumsum-short-rows": Cumsum((100_003, 13)),
    "cumsum-int32": Cumsum((1_000_003,), dtype="int32"),
    "cumsum-int64": Cumsum((1_000_003,), dtype="int64"),
    "cumsum-float64": Cumsum((1_000_003,), dtype="float64"),
    "cumsum-triangle": partial(_triangle, 1_000_003),
}
"""Other shapes and types, and the sum over a triangle."""

GROWING: dict[str, Callable[[int], ms.Workload]] = {
    "cumsum-long": lambda length: Cumsum((length,))(),
    "cumsum-rows": lambda length: Cumsum((16, length // 16))(),
    "cumsum-triangle": _triangle,
    "top-50": lambda length: TopK((length,), 50)(),
    # Its results and its scratch take seven times the memory of its input.
    "sort-long": lambda length: TopK((length // 4,))(),
    **GROWING_SCATTERS,
    "cache-write": _cache_write,
}
"""For `growth.py`: each takes the number of elements of its largest array."""
