"""The database of best schedules."""

import json
from typing import Annotated

from fastapi import Query, Request
from pydantic import Field

from metasched.database.paging import Window
from metasched.database.records.replies import rows_of
from metasched.database.refusals import ConflictError
from metasched.errors import ScheduleError
from metasched.messages.base import Page, TargetKey
from metasched.messages.records import (
    DIMS_PARAMETER,
    Added,
    Batch,
    Explained,
    NewWorkload,
    OperatorInfo,
    StoredRecord,
    StoredWorkload,
    WorkloadSummary,
    read_dims_parameter,
    read_workload,
)
from metasched.messages.tokens import Role
from metasched.ops.catalogue import OPERATORS
from metasched.record import Conditions
from metasched.schedule.schedule import Trace

from ..access import caller_of, router_for, service_of
from .parameters import Cursor, Key, Limit, Target

_MOST_STEPS_EXPLAINED = 1000
_TraceHash = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
_DIMS = Query(
    pattern=DIMS_PARAMETER,
    max_length=2000,
    description="`typical`, or sizes in the order of the workload's dims, as in `8,512`.",
)
_InModel = Annotated[bool, Query(description="Timed as a layer of a model, at these dims.")]

reading, submitting = router_for(Role.READ, "workloads"), router_for(Role.SUBMIT, "workloads")


@submitting.post("/workloads", status_code=201)
def add_workload(request: Request, body: NewWorkload) -> StoredWorkload:
    """One that is stored already keeps its first names."""
    return service_of(request).library.add_workload(read_workload(body.workload))


@submitting.post("/workloads/{key}/records", status_code=201)
def add_records(request: Request, key: Key, body: Batch) -> Added:
    """Store the measurements of a local run."""
    service, sender = service_of(request), caller_of(request).label
    added = service.library.add_records(key, rows_of(body.records), sender, body.round)
    service.metrics.records.inc(added)
    return Added(added=added)


@reading.get("/workloads")
def list_workloads(
    request: Request,
    search: Annotated[
        str, Query(max_length=256, description="Parts of a name, sizes, or the key's start.")
    ] = "",
    target: Annotated[TargetKey | None, Query(description="Only those timed on this.")] = None,
    tuned: Annotated[bool, Query(description="Only those that have records.")] = False,
    cursor: Cursor = None,
    limit: Limit = 50,
) -> Page[WorkloadSummary]:
    """Newest first."""
    library, window = service_of(request).library, Window(cursor, limit)
    return library.workloads(search, target, window, only_tuned=tuned)


@reading.get("/workloads/{key}")
def get_workload(request: Request, key: Key) -> StoredWorkload:
    return service_of(request).library.workload(key)


@reading.get("/workloads/{key}/records")
def list_records(
    request: Request,
    key: Key,
    target: Target = None,
    trace_hash: Annotated[tuple[_TraceHash, ...], Query(max_length=100)] = (),
    rounds: Annotated[bool, Query(description="The re-timed finalists too.")] = False,
    dims: Annotated[str | None, _DIMS] = None,
    in_model: _InModel = False,
    cursor: Cursor = None,
    limit: Limit = 50,
) -> Page[StoredRecord]:
    """Trials, failures included, newest first. Without `dims`, however they were measured."""
    library, window = service_of(request).library, Window(cursor, limit)
    conditions = Conditions(read_dims_parameter(dims), in_model) if dims else None
    return library.records(key, target, trace_hash, window, rounds=rounds, conditions=conditions)


@reading.get("/workloads/{key}/ranking")
def rank_records(
    request: Request,
    key: Key,
    target: Target = None,
    limit: Limit = 10,
    dims: Annotated[str, _DIMS] = "typical",
    in_model: _InModel = False,
) -> Page[StoredRecord]:
    """One record for each of the best schedules, best first, on one page.

    Those that were measured as asked lead, and those at the nearest other dims follow.
    """
    conditions = Conditions(read_dims_parameter(dims), in_model)
    return Page(items=service_of(request).library.ranked(key, target, limit, conditions))


@reading.get("/workloads/{key}/best/text")
def explain_best(request: Request, key: Key, target: Target = None) -> Explained:
    """The best record, with its loops and its trace as text."""
    service = service_of(request)
    record = service.look_ups.best(key, target)
    try:
        workload = read_workload(service.library.workload(key).workload)
        trace = Trace.from_json(json.dumps(record.trace), workload)
        if len(trace) > _MOST_STEPS_EXPLAINED:
            raise ScheduleError("it is too long; use `metasched show`")
        texts = [str(trace.replay()), str(trace)]
    except (ScheduleError, ConflictError) as error:
        texts = [f"This schedule cannot be shown: {error}"] * 2
    loops, steps = (text.encode(errors="backslashreplace").decode() for text in texts)
    trace_json = json.dumps(record.trace, separators=(",", ":"))
    return Explained(**dict(record), loops=loops, steps=steps, trace_json=trace_json)


@reading.get("/operators")
def list_operators() -> list[OperatorInfo]:
    """What `{"op": ...}` may name."""
    return [
        OperatorInfo(
            name=each.name,
            summary=each.summary,
            defaults={name: str(value) for name, value in each.defaults.items()},
        )
        for each in OPERATORS.values()
    ]
