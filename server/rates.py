"""How often each token may ask."""

import time


class RateLimit:
    """A bucket for each token, which holds one second's requests. For the event loop's thread."""

    def __init__(self, rate: float) -> None:
        self._rate, self._capacity = rate, max(rate, 1)
        self._buckets: dict[int, tuple[float, float]] = {}

    def wait_for(self, token_id: int) -> float:
        """0 admits the request. Otherwise, the seconds until one would be."""
        now = time.monotonic()
        level, then = self._buckets.get(token_id, (self._capacity, now))
        level = min(level + (now - then) * self._rate, self._capacity)
        self._buckets[token_id] = level - (level >= 1), now
        return max(1 - level, 0) / self._rate
