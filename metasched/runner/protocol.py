"""What the search needs from whatever measures its candidates."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from metasched.record import Record
from metasched.schedule.schedule import Trace


class Runner(Protocol):
    """Deadlines are values of `time.monotonic`."""

    @property
    def lookahead(self) -> int:
        """How many expected traces keep it busy."""

    @property
    def width(self) -> int:
        """How many candidates it measures at once."""

    @property
    def trial_seconds(self) -> float:
        """How long one has taken, on average."""

    def thinking(self) -> AbstractContextManager[object]:
        """A time in which the search may use this machine's processor, and spoil no timing."""

    def wait_ready(self, deadline: float) -> bool:
        """Whether the data and the reference were ready in time. Raises if the data is unfit."""

    def expect(self, estimates: Mapping[Trace, float]) -> None:
        """Have these measured too. Each comes with its estimated seconds."""

    def next_record(self, best: float | None, deadline: float) -> Record | None:
        """An expected trace's checked latency or failure, or None if the deadline came first.

        A run that takes far longer than `best`, or without one than its estimate, is ended.
        """

    def retime(
        self, traces: Sequence[Trace], best: float, seconds: float, deadline: float
    ) -> list[Record]:
        """Check the traces again and time them in turns. Empty if the deadline came first.

        Traces that are still expected are dropped.
        """

    def close(self) -> None: ...
