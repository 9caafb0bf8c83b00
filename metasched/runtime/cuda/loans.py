"""Keeping borrowed arrays alive until the stream that uses them has done so.

A call only queues its work. If it let go of an array on returning, the array's library could give
that memory to another array before the kernel has run.
"""

import threading
from collections import deque
from typing import NamedTuple, Protocol

# The host can queue calls far faster than they run, and each may hold new arrays.
_MOST_BYTES_OF_EARLIER_CALLS = 1 << 30


class EndOfWork(Protocol):
    def is_reached(self) -> bool: ...

    def wait(self) -> None: ...


class Loan(NamedTuple):
    """`owners` keep the arrays of one call alive, and the call's work ends at `end`."""

    owners: list[object]
    nbytes: int
    end: EndOfWork


class Loans:
    """Those of one device, by stream and oldest first. Use it inside `device.current()`."""

    def __init__(self) -> None:
        self._by_stream: dict[int, deque[Loan]] = {}
        self._nbytes: dict[int, int] = {}
        self._lock = threading.RLock()

    def add(self, loan: Loan, stream: int) -> None:
        """It waits for the stream's previous call if the earlier calls hold too much."""
        with self._lock:
            earlier = self._by_stream.setdefault(stream, deque())
            earlier_bytes = self._nbytes.get(stream, 0)
            overdue = earlier[-1] if earlier_bytes > _MOST_BYTES_OF_EARLIER_CALLS else None
            earlier.append(loan)
            self._nbytes[stream] = earlier_bytes + loan.nbytes
        if overdue:
            overdue.end.wait()

    def return_finished(self) -> None:
        # These are dropped after the lock is released, since that runs other libraries' code.
        finished = []
        with self._lock:
            for stream, loans in list(self._by_stream.items()):
                while loans and loans[0].end.is_reached():
                    finished.append(loans.popleft())
                    self._nbytes[stream] -= finished[-1].nbytes
                if not loans:
                    del self._by_stream[stream], self._nbytes[stream]
