"""The lines of an exported database. `start` and `end` show that none is missing at either side."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from metasched.messages.base import Request, WorkloadKey
from metasched.messages.records import RecordBody, RoundKey, WorkloadBody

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


class End(Request):
    type: Literal["end"]


Line = Start | WorkloadLine | RecordLine | End
LINE: TypeAdapter[Line] = TypeAdapter(Annotated[Line, Field(discriminator="type")])
