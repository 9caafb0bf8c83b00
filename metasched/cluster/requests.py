"""What a search asks of a slot. Clocks differ, so each has its seconds, not a deadline."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from metasched.record import Failure, Record
from metasched.runtime.arrays import Array
from metasched.schedule.schedule import Trace
from metasched.version import VERSION
from metasched.workload import Workload

NODE = "metasched"
"""The name of a node's plugin, and of its entry in what the scheduler knows of the worker."""


@dataclass(frozen=True, slots=True)
class Prepare:
    """Make the data and the reference. The other requests find them by `session`."""

    session: str
    seconds_left: float
    workload: Workload
    inputs: list[Array] | None
    seed: int


@dataclass(frozen=True, slots=True)
class Measure:
    session: str
    seconds_left: float
    trace: str
    estimate: float
    best: float | None


@dataclass(frozen=True, slots=True)
class Retime:
    session: str
    seconds_left: float
    traces: list[str]
    best: float
    seconds: float


Request = Prepare | Measure | Retime


class Measurement(NamedTuple):
    """A record without its workload, which need not travel again."""

    trace: str
    latency: float | None
    error: Failure | None
    spread: float
    noisy: bool

    @classmethod
    def of(cls, record: Record) -> Self:
        return cls(
            record.trace.to_json(), record.latency, record.error, record.spread, record.noisy
        )

    def as_record(self, workload: Workload, key: str) -> Record:
        trace = Trace.from_json(self.trace, workload)
        return Record(trace, self.latency, self.error, key, VERSION, self.spread, self.noisy)


class Reply(NamedTuple):
    """`seconds` is how long the slot worked. `lookahead` is how many requests keep it busy."""

    measurements: list[Measurement]
    seconds: float
    lookahead: int


class UnknownSessionError(Exception):
    """The slot has dropped the session, which may be prepared again."""
