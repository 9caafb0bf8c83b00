"""Selective scans, in the sizes of a layer of Mamba with 130 million parameters."""

from collections.abc import Callable
from functools import partial

import metasched as ms


def selective_scan(batch: int, length: int, channels: int = 1536, width: int = 16) -> ms.Workload:
    inputs = [
        ms.placeholder((batch, length, channels), name="x"),
        ms.placeholder((batch, length, channels), name="delta", values=(0.001, 0.1)),
        ms.placeholder((channels, width), name="a", constant=True, values=(-16.0, -1.0)),
        ms.placeholder((batch, length, width), name="b"),
        ms.placeholder((batch, length, width), name="c"),
        ms.placeholder((channels,), name="skip", constant=True),
    ]
    return ms.Workload(inputs, ms.ops.selective_scan(*inputs))


STATE_SPACES: dict[str, Callable[[], ms.Workload]] = {
    "selective-scan": partial(selective_scan, 1, 1024),
    "selective-scan-batch": partial(selective_scan, 8, 128),
}
