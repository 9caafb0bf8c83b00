"""The lines of an exported database. `start` and `end` show that none is missing at either side."""

from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field, TypeAdapter

from metasched.messages.base import Request, WorkloadKey
from metasched.messages.records import Dims, RecordBody, RoundKey, StoredFailure, WorkloadBody

FORMAT = 1


class Start(Request):
    type: Literal["start"]
    format: int


class WorkloadLine(Request):
    type: Literal["workload"]
    key: WorkloadKey
    workload: WorkloadBody


class RecordLine(RecordBody):
    """Finalists that were re-timed together share a `round`."""

    type: Literal["record"]
    workload_key: WorkloadKey
    round: RoundKey | None = None
    sender: Annotated[str, Field(max_length=1000)] | None = None


class UnfitRecordLine(Request):
    """A line in good form that is no `RecordLine`. Earlier releases stored and exported such."""

    type: Literal["record"]
    workload_key: WorkloadKey
    target_key: str
    trace: dict[str, Any]
    latency: Annotated[float, Field(ge=0, strict=True)] | None
    error: StoredFailure | None
    spread: Annotated[float, Field(ge=0, strict=True)]
    noisy: bool
    compiler: str
    taken_at: AwareDatetime
    dims: Dims | None = None
    in_model: bool = False
    round: str | None
    sender: str | None


class End(Request):
    """`left_out` counts the records that were damaged, or whose workload was."""

    type: Literal["end"]
    left_out: int = 0


Line = Start | WorkloadLine | RecordLine | End
LINE: TypeAdapter[Line] = TypeAdapter(Annotated[Line, Field(discriminator="type")])
