"""Jobs, the workers that take them, and their leases."""

from datetime import datetime
from enum import StrEnum, auto
from typing import Annotated, Any

from pydantic import Field, StrictInt

from metasched.messages.base import MAX_ID, Name, Reply, Request, TargetKey, TargetSpec
from metasched.messages.records import Batch, Latency, WorkloadBody

MAX_TRIALS = 100_000
MAX_SECONDS = 86_400
MAX_TARGETS = 64


class State(StrEnum):
    QUEUED = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()

    @property
    def is_final(self) -> bool:
        return self not in (State.QUEUED, State.RUNNING)


class NewJob(Request):
    """It stops at the first budget reached, or with none when the search stops improving."""

    workload: WorkloadBody
    target: Annotated[TargetSpec, Field(examples=["cpu"])] = "cpu"
    trials: Annotated[StrictInt | None, Field(ge=1, le=MAX_TRIALS, examples=[64])] = None
    seconds: Annotated[float | None, Field(gt=0, le=MAX_SECONDS, strict=True, examples=[60])] = None
    seed: Annotated[StrictInt | None, Field(ge=-MAX_ID, le=MAX_ID)] = None
    priority: Annotated[StrictInt, Field(ge=-1000, le=1000, description="Higher goes first.")] = 0


class JobInfo(Reply):
    """`reason` says why it waits or failed, or is a note on its success.

    `target_key` is the hardware that tunes it.
    """

    id: int
    state: State
    reason: str | None
    workload_key: str
    workload_name: str
    target: str
    target_key: str | None
    priority: int
    trials: int | None
    seconds: float | None
    seed: int | None
    trials_done: int
    seconds_used: float
    latency: float | None
    attempt: int
    worker: str | None
    submitter: str
    created_at: datetime
    finished_at: datetime | None


def why_no_result(
    trials_done: int, latency: float | None, seconds: float | None, seconds_used: float
) -> str | None:
    """None if a job that ends like this has succeeded. Its earlier attempts count too."""
    if trials_done and latency:
        return None
    if trials_done:
        return (
            "its budget ended before any trial succeeded on this hardware; the records of its "
            "trials say why. Submit it again with a larger budget"
        )
    # A search keeps up to half of its time back for measuring, so it may give up that early.
    if seconds and seconds_used >= seconds / 2:
        return (
            f"no trial finished within its budget of {seconds:g} s, which also pays for starting "
            "and for the reference outputs. Submit it again with more seconds"
        )
    return (
        "it made no trial, as its search found no schedule that is not stored already. "
        "`metasched show` gives the best of those, if any has worked"
    )


class Improvement(Reply):
    trial: int
    latency: float


class Identity(Request):
    worker: Annotated[
        str,
        Field(min_length=16, max_length=64, description="A random secret, for one process's life."),
    ]


class Announcement(Identity):
    name: Name
    targets: Annotated[list[TargetKey], Field(max_length=MAX_TARGETS)]
    version: Name


class Lease(Reply):
    """It lapses after `lease_seconds` of silence. `job` tells how much of the budget is used."""

    job: JobInfo
    workload: dict[str, Any]
    lease_seconds: float


class Offer(Reply):
    lease: Lease | None


class Hold(Identity):
    """`seconds_used` counts earlier attempts too."""

    attempt: Annotated[int, Field(ge=1, le=1 << 30)]
    seconds_used: Annotated[float, Field(ge=0, le=1e9)]


class HeldBatch(Hold, Batch):
    pass


class Outcome(StrEnum):
    """A job that is `returned` is queued again. So is a `crashed` one, but not for ever."""

    SUCCEEDED = auto()
    FAILED = auto()
    RETURNED = auto()
    CRASHED = auto()


class Ending(Hold):
    outcome: Outcome
    reason: Annotated[str | None, Field(max_length=4096)] = None
    latency: Latency | None = None


class WorkerInfo(Reply):
    id: int
    name: str
    targets: list[str]
    version: str
    seen_at: datetime
    live: bool
    job_id: int | None
