"""Workloads and their records."""

import json
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AwareDatetime,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    StrictBool,
    StrictInt,
    field_validator,
    model_serializer,
    model_validator,
)

from metasched.errors import ScheduleError
from metasched.messages.base import MAX_PAGE, Reply, Request, TargetKey, TargetSpec
from metasched.record import (
    EARLIEST,
    LATEST,
    LEAST_LATENCY,
    MOST_LATENCY,
    MOST_SPREAD,
    Conditions,
    FailureKind,
    Record,
)
from metasched.schedule.traces.steps import MAX_STEPS, checked_signature
from metasched.workload import Workload


def _no_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it must be a number, not true or false")
    return value


Latency = Annotated[
    float,
    Field(ge=LEAST_LATENCY, le=MOST_LATENCY, description="In seconds."),
    BeforeValidator(_no_truth_value),
]
Dims = Annotated[
    list[Annotated[StrictInt, Field(ge=0, le=1 << 62)]],
    Field(
        max_length=1000,
        description="The sizes at which it ran, in the workload's order, if not the typical ones.",
    ),
]
DIMS_PARAMETER = "^(typical|[0-9]{1,19}(,[0-9]{1,19})*)$"
RoundKey = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]

_DEEPEST_ARGUMENT = 3
_CONTAINERS = {list, dict}
_canonical = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode

WorkloadBody = Annotated[
    dict[str, Any],
    Field(
        description='What `Workload.to_json()` gives, or `{"op": name, "params": {...}}`.',
        examples=[{"op": "matmul", "params": {"m": 128, "n": 128, "k": 128}}],
    ),
]


def dims_parameter(dims: tuple[int, ...] | None) -> str:
    """For a URL's query."""
    return "typical" if dims is None else ",".join(map(str, dims))


def read_dims_parameter(text: str) -> tuple[int, ...] | None:
    return None if text == "typical" else tuple(map(int, text.split(",")))


def read_workload(body: dict[str, Any]) -> Workload:
    """Raises `WorkloadError`. Nothing in it is executed."""
    match body:
        case {"op": str(name), "params": dict(params), **rest} if not rest:
            return Workload.from_op(name, **params)
        case {"op": str(name), **rest} if not rest:
            return Workload.from_op(name)
    return Workload.from_json(json.dumps(body))


class TraceBody(Request):
    """Its steps are checked for their form. Whether they are legal shows when they replay."""

    format: Literal[1]
    steps: Annotated[list[list[Any]], Field(max_length=MAX_STEPS, examples=[[["unroll", [0, 1]]]])]

    @field_validator("steps")
    @classmethod
    def _are_primitives(cls, steps: list[list[Any]]) -> list[list[Any]]:
        for step in steps:
            try:
                checked_signature(str(step[0])[:80] if step else "", len(step) - 1)
            except ScheduleError as error:
                raise ValueError(error) from None
        level = steps
        for _ in range(_DEEPEST_ARGUMENT + 1):
            level = [x for listed in level for x in listed if type(x) in _CONTAINERS]
            if dict in map(type, level):
                break
        if level:
            raise ValueError("an argument must be a number, a string, null or a shallow list")
        return steps


class FailureBody(Request):
    kind: FailureKind
    reason: Annotated[str, Field(max_length=1 << 16)]


class RecordBody(Request):
    """One measurement, with either a `latency` or an `error`."""

    target_key: Annotated[TargetKey, Field(examples=["cpu/x86-64-v3/threads=2"])]
    trace: TraceBody
    latency: Annotated[Latency | None, Field(examples=[2.1e-5])] = None
    error: FailureBody | None = None
    spread: Annotated[float, Field(ge=0, le=MOST_SPREAD), BeforeValidator(_no_truth_value)] = 0
    noisy: bool = False
    compiler: Annotated[str, Field(max_length=100, examples=["0.1.0"])]
    taken_at: Annotated[AwareDatetime, Field(gt=EARLIEST, lt=LATEST)]
    dims: Dims | None = None
    in_model: Annotated[StrictBool, Field(description="Timed as a layer of a model.")] = False

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.latency is None) == (self.error is None):
            raise ValueError("a record must have either a latency or an error")
        return self

    @model_serializer(mode="wrap")
    def _as_sent(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return without_usual_conditions(serialize(self))

    @property
    def conditions(self) -> Conditions:
        return Conditions(tuple(self.dims) if self.dims else None, self.in_model)

    def trace_text(self) -> str:
        """As `Trace.to_json` writes it. Raises `ValueError` if no reply could hold it."""
        text = _canonical({"format": self.trace.format, "steps": self.trace.steps})
        if "\\ud" in text:  # Half of a surrogate pair has no UTF-8.
            json.dumps(self.trace.steps, ensure_ascii=False).encode()
        return text

    @classmethod
    def of(cls, record: Record) -> Self:
        error, (dims, in_model) = record.error, record.conditions
        # No JSON library takes half of a surrogate pair.
        reason = error and error.reason[:4096].encode(errors="backslashreplace").decode()
        return cls(
            target_key=record.target_key,
            trace=json.loads(record.trace.to_json()),
            latency=record.latency,
            error=FailureBody(kind=error.kind, reason=reason or "") if error else None,
            spread=record.spread,
            noisy=record.noisy,
            compiler=record.compiler,
            taken_at=record.taken_at,
            dims=list(dims) if dims else None,
            in_model=in_model,
        )


def without_usual_conditions(fields: dict[str, Any]) -> dict[str, Any]:
    """An ordinary record is then written as earlier releases wrote it, and they can read it."""
    return {
        name: value for name, value in fields.items() if value or name not in Conditions._fields
    }


class Batch(Request):
    """All of it is stored or none, and a record that is stored already changes nothing."""

    records: Annotated[list[RecordBody], Field(max_length=MAX_PAGE, fail_fast=True)]
    round: Annotated[
        StrictBool | RoundKey,
        Field(
            description="True for finalists that were re-timed side by side, or an export's key."
        ),
    ] = False


class Added(Reply):
    added: Annotated[int, Field(description="How many of the records were new.")]


class StoredFailure(Reply):
    kind: str
    reason: str


class _RecordFields(Reply):
    """`sender` names the token, and the worker, that it came from.

    `dims` are the sizes at which it ran, in the workload's order, or null for the typical ones.
    It is `confirmed` if one of the service's own workers took it.
    """

    id: int
    target_key: str
    trace: Any  # Here, since an export keeps the order of the fields.
    trace_hash: str
    latency: float | None
    error: StoredFailure | None
    spread: float
    noisy: bool
    compiler: str
    taken_at: datetime
    sender: str | None
    job_id: int | None
    round_id: int | None
    dims: list[int] | None = None
    in_model: bool = False
    confirmed: bool = False


class StoredRecord(_RecordFields):
    __doc__ = _RecordFields.__doc__

    trace: dict[str, Any]


class RecordWithText(_RecordFields):
    """A stored record whose `trace` is the text of its JSON, which is quicker to pass on."""

    trace: str


class Explained(StoredRecord):
    """`loops` and `steps` are the schedule as text, or say why it cannot be shown."""

    loops: str
    steps: str
    trace_json: str


class NewWorkload(Request):
    workload: WorkloadBody


class TargetSummary(Reply):
    """It is `confirmed` if one of the service's own workers timed the best schedule last."""

    target_key: str
    trials: int
    latency: float | None
    confirmed: bool = False


class WorkloadSummary(Reply):
    """`inputs` are their shapes and types, as text."""

    key: str
    name: str
    inputs: str
    targets: list[TargetSummary]
    other_names: list[str] = Field(default_factory=list)


class StoredWorkload(WorkloadSummary):
    workload: dict[str, Any]


class OperatorInfo(Reply):
    name: str
    summary: str
    defaults: dict[str, str]


class Pruning(Request):
    keep: Annotated[int, Field(ge=1, le=MAX_PAGE, description="For each workload and target.")]


class Retiming(Request):
    target: TargetSpec | None = None


class Retimed(Reply):
    asked: Annotated[int, Field(description="How many winners the workers will time again.")]


class Pruned(Reply):
    removed: int
