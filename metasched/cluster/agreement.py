"""Noticing a node whose timings are off. Every node times one schedule, now and then."""

import statistics
from collections import Counter
from collections.abc import Hashable

_TOLERANCE = 1.3
_STRIKES = 3


class Agreement:
    def __init__(self) -> None:
        self._latest: dict[Hashable, float] = {}
        self._strikes: Counter[Hashable] = Counter()

    def ratio(self, node: Hashable) -> float:
        """Against the median node. Of two, the faster is right, since noise only adds time."""
        return self._latest[node] / statistics.median_low(self._latest.values())

    def is_suspect(self, node: Hashable) -> bool:
        return node in self._latest and not 1 / _TOLERANCE < self.ratio(node) < _TOLERANCE

    def is_off(self, node: Hashable) -> bool:
        return self._strikes[node] >= _STRIKES

    def note(self, node: Hashable, latency: float) -> None:
        self._latest[node] = latency
        self._strikes[node] = self._strikes[node] + 1 if self.is_suspect(node) else 0

    def forget(self, node: Hashable) -> None:
        self._latest.pop(node, None)
        self._strikes.pop(node, None)
