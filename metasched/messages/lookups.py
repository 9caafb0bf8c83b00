"""The best schedules of many workloads, in one request."""

from typing import Annotated

from pydantic import Field, StrictBool

from metasched.messages.base import MAX_PAGE, Reply, Request, TargetKey, WorkloadKey
from metasched.messages.records import RecordWithText
from metasched.messages.targets import TargetInfo


class LookUp(Request):
    keys: Annotated[list[WorkloadKey], Field(max_length=MAX_PAGE)]
    target_key: Annotated[TargetKey, Field(examples=["cpu/x86-64-v3/threads=2"])]
    in_model: Annotated[StrictBool, Field(description="Timings inside a model lead.")] = False


class FoundRecords(Reply):
    """Of one workload. `target_keys` are all that have a schedule for it.

    For each of those that is the asked hardware, at any number of threads, `best` has the best
    record, and `elsewhere` the leaders at other dims.
    """

    target_keys: list[str] = Field(default_factory=list)
    best: list[RecordWithText] = Field(default_factory=list)
    elsewhere: list[RecordWithText] = Field(default_factory=list)


class LookedUp(Reply):
    """`found` follows the keys. The `target` comes along if any workload has no `best`."""

    found: list[FoundRecords]
    target: TargetInfo | None = None
