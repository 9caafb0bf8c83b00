"""What the search needs from whatever measures its candidates."""

from collections.abc import Sequence
from typing import Protocol

from metasched.schedule.record import Record
from metasched.schedule.trace import Trace


class Runner(Protocol):
    """Deadlines are values of `time.monotonic`."""

    @property
    def lookahead(self) -> int:
        """How many expected traces keep it busy."""

    def wait_ready(self, deadline: float) -> bool:
        """Whether the data and the reference were ready in time. Raises if the data is unfit."""

    def expect(self, traces: Sequence[Trace]) -> None:
        """These follow those that were expected before, so their building may start."""

    def measure(
        self, trace: Trace, expected: float, best: float | None, deadline: float
    ) -> Record | None:
        """A checked latency or a failure, or None if the deadline came first.

        A run that takes far longer than `best`, or without one than `expected`, is ended.
        """

    def retime(
        self, traces: Sequence[Trace], best: float, seconds: float, deadline: float
    ) -> list[Record]:
        """Check the traces again and time them in turns. Empty if the deadline came first."""

    def close(self) -> None: ...
