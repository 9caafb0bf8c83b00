"""What is kept of one measured candidate."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum, auto
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

from metasched.schedule.schedule import Trace
from metasched.workload import Workload

# In seconds. The least is shorter than one cycle of any processor.
LEAST_LATENCY, MOST_LATENCY = 1e-10, 1e6
MOST_SPREAD = 1e6
EARLIEST, LATEST = (datetime(year, 1, 1, tzinfo=UTC) for year in (1970, 9000))
# No kernel beats the analytic estimate by this factor.
_TOO_GOOD = 20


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


class Conditions(NamedTuple):
    """How a record was measured. Latencies compare only under equal conditions.

    `dims` are sizes in the order of `Workload.dims`, since names are no part of a workload's key.
    None stands for the typical sizes, which are.
    """

    dims: tuple[int, ...] | None = None
    in_model: bool = False

    @classmethod
    def at(cls, workload: Workload, dims: Mapping[str, int], in_model: bool = False) -> Self:
        sizes = tuple(int(dims[name]) for name in workload.dims)
        return cls(None if sizes == tuple(workload.typical.values()) else sizes, in_model)

    def named_dims(self, workload: Workload) -> dict[str, int]:
        """Raises `ValueError` if the workload has another number of dims."""
        sizes = self.dims or tuple(workload.typical.values())
        if len(sizes) != len(workload.dims):
            raise ValueError(f"the workload has {len(workload.dims)} dims, not {len(sizes)}")
        return dict(zip(workload.dims, sizes, strict=True))


ALONE, IN_MODEL = Conditions(), Conditions(in_model=True)


@dataclass(frozen=True, slots=True)
class Record:
    """A checked latency in seconds, or the reason that there is none.

    `spread` is the relative spread of the timings. `noisy` means that another tuner on the same
    host may have been running meanwhile. `compiler` is the release that generated the code.
    `dims` are the sizes at which it ran, by default the typical ones. `in_model` means that it was
    timed as a layer of a whole model, among the others' traffic.
    """

    trace: Trace
    latency: float | None
    error: Failure | None
    target_key: str
    compiler: str
    spread: float = 0.0
    noisy: bool = False
    taken_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    dims: Mapping[str, int] = field(default_factory=dict, hash=False)
    in_model: bool = False

    def __post_init__(self) -> None:
        if not self.dims:
            object.__setattr__(self, "dims", ALONE.named_dims(self.trace.workload))

    def __setstate__(self, values: list[Any]) -> None:
        """An older release's pickle lacks the last fields, which take their defaults."""
        Record.__init__(self, *values)

    @property
    def conditions(self) -> Conditions:
        return Conditions.at(self.trace.workload, self.dims, bool(self.in_model))

    @property
    def fault(self) -> str | None:
        """Why no measurement can have given this record, if so."""
        names = self.trace.workload.dims
        if (self.latency is None) == (self.error is None):
            return "a record must have either a latency or an error"
        if self.latency is not None and not is_latency(self.latency):
            limits = f"from {LEAST_LATENCY:g} to {MOST_LATENCY:g}"
            return f"its latency must be a number of seconds {limits}, not {self.latency!r:.40}"
        if not _is_within(self.spread, 0, MOST_SPREAD):
            return f"its spread must be a number from 0 to {MOST_SPREAD:g}, not {self.spread!r:.40}"
        if not EARLIEST < self.taken_at.astimezone(UTC) < LATEST:
            return f"its time must lie between {EARLIEST.year} and {LATEST.year}"
        if set(self.dims) != set(names) or not all(map(_is_size, self.dims.values())):
            return f"its dims must give a size to each of the workload's, {list(names)}"
        return None


def is_latency(value: object) -> bool:
    return _is_within(value, LEAST_LATENCY, MOST_LATENCY)


def is_credible(latency: float, estimate: float) -> bool:
    """For a stored latency at the typical dims. One that is not must be timed again."""
    return latency * _TOO_GOOD > estimate


def _is_size(value: object) -> bool:
    return isinstance(value, Integral) and _is_within(value, 0, 1 << 62)


def _is_within(value: Any, least: float, most: float) -> bool:
    is_number = isinstance(value, (float, Real)) and not isinstance(value, bool)
    return is_number and bool(least <= value and value <= most)
