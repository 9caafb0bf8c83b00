"""What is kept of one measured candidate."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum, auto

from metasched.schedule.trace import Trace


class FailureKind(StrEnum):
    BUILD = auto()
    CRASH = auto()
    TIMEOUT = auto()
    MEMORY = auto()
    WRONG = auto()


@dataclass(frozen=True, slots=True)
class Failure:
    kind: FailureKind
    reason: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.reason}"


@dataclass(frozen=True, slots=True)
class Record:
    """A checked latency in seconds, or the reason that there is none.

    `spread` is the relative spread of the timings. `noisy` means that another tuner on the same
    host may have been running meanwhile. `compiler` is the release that generated the code.
    """

    trace: Trace
    latency: float | None
    error: Failure | None
    target_key: str
    compiler: str
    spread: float = 0.0
    noisy: bool = False
    taken_at: datetime = field(default_factory=lambda: datetime.now(UTC))
