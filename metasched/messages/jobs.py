"""Jobs, the workers that take them, and their leases."""

from datetime import datetime
from enum import StrEnum, auto
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    StrictInt,
    model_serializer,
    model_validator,
)

from metasched.messages.base import MAX_ID, Name, Reply, Request, TargetKey, TargetSpec
from metasched.messages.models import Outline
from metasched.messages.records import Batch, Latency, TraceBody, WorkloadBody
from metasched.planning.plan import Task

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


class Kind(StrEnum):
    """A `check` times stored winners again. A `slice` is one worker's turn at a `model`."""

    SEARCH = auto()
    MODEL = auto()
    SLICE = auto()
    CHECK = auto()


class JobSettings(Request):
    """It stops at the first budget reached, or with none when the search stops improving."""

    target: Annotated[TargetSpec, Field(examples=["cpu"])] = "cpu"
    trials: Annotated[StrictInt | None, Field(ge=1, le=MAX_TRIALS, examples=[64])] = None
    seconds: Annotated[float | None, Field(gt=0, le=MAX_SECONDS, strict=True, examples=[60])] = None
    seed: Annotated[StrictInt | None, Field(ge=-MAX_ID, le=MAX_ID)] = None
    priority: Annotated[StrictInt, Field(ge=-1000, le=1000, description="Higher goes first.")] = 0


class NewJob(JobSettings):
    """It stops at the first budget reached, or with none when the search stops improving."""

    workload: WorkloadBody


class NewModelJob(JobSettings):
    """The budgets are for the whole model, and count the trials and seconds of all workers."""

    model: Outline


class Demand(Request):
    """A compile for this target found no tuned schedule, for a `workload` or in a `model`."""

    target_key: Annotated[TargetKey, Field(examples=["cpu/x86-64-v3/threads=2"])]
    workload: WorkloadBody | None = None
    model: Outline | None = None

    @model_validator(mode="after")
    def _has_one_subject(self) -> Self:
        if (self.workload is None) == (self.model is None):
            raise ValueError("a demand must have either a workload or a model")
        return self


class JobInfo(Reply):
    """`reason` says why it waits or failed, or is a note on its success.

    `target_key` is the hardware that tunes it. `name` is the one under which it was submitted, and
    `asks` counts the compiles that have demanded it.

    A model's `latency` is the sum of its layers' times, with estimates for those that are not yet
    among `workloads_tuned`. Its `workload_key` is its costliest layer's, and `gain` how many times
    as fast as the untuned model it ran in the final round.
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
    kind: str = Kind.SEARCH.value
    name: str = ""
    inputs: str = ""
    asks: int = 1
    workloads: int | None = None
    workloads_tuned: int | None = None
    gain: float | None = None


class Demanded(Reply):
    """`job` is null if the schedules are stored by now."""

    job: JobInfo | None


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


class Curve(Reply):
    """A job's `latency`, its `source`, and the `points` that led to it.

    The source is one of the job's own trials, its final round, or a record that was stored before.
    A model's points are its latency after each slice, and its source is its layers.
    """

    points: list[Improvement]
    latency: float | None
    source: Literal["trial", "round", "stored", "layers"] | None


class Identity(Request):
    worker: Annotated[
        str,
        Field(min_length=16, max_length=64, description="A random secret, for one process's life."),
    ]


class Announcement(Identity):
    name: Name
    targets: Annotated[list[TargetKey], Field(max_length=MAX_TARGETS)]
    version: Name


class SliceInfo(Reply):
    """`untuned` has, by workload key, the untuned traces that earlier slices have chosen.

    Finals come with the `model`, and should end after `aim` seconds.
    """

    task: Task
    untuned: dict[str, dict[str, Any]]
    aim: float = 0
    model: Outline | None = None


class Lease(Reply):
    """It lapses after `lease_seconds` of silence. `job` tells how much of the budget is used."""

    job: JobInfo
    workload: dict[str, Any]
    lease_seconds: float
    slice: SliceInfo | None = None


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


class SliceFindings(Request):
    """`first` is the first trial's latency. `gain` is that of the finals."""

    first: Latency | None = None
    is_exhausted: bool = False
    untuned: TraceBody | None = None
    gain: Annotated[float, Field(gt=0)] | None = None


class Ending(Hold):
    outcome: Outcome
    reason: Annotated[str | None, Field(max_length=4096)] = None
    latency: Latency | None = None
    findings: SliceFindings | None = None

    @model_serializer(mode="wrap")
    def _as_sent(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """An older server refuses a field that it does not know, even if it is null."""
        return {name: x for name, x in serialize(self).items() if name != "findings" or x}


class WorkerInfo(Reply):
    id: int
    name: str
    targets: list[str]
    version: str
    seen_at: datetime
    live: bool
    job_id: int | None
