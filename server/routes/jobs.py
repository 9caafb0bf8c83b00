"""Watching and cancelling jobs."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import HTTPException, Query, Request
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from metasched.database.paging import Window
from metasched.database.queue.jobs import Filter
from metasched.errors import DatabaseError
from metasched.messages.base import Page
from metasched.messages.jobs import Curve, Improvement, JobInfo, Kind, State, WorkerInfo
from metasched.messages.models import LayerInfo
from metasched.messages.tokens import Role

from ..access import authenticate, router_for, service_of
from .parameters import Cursor, Id, Limit

_POLL_SECONDS = 0.25
# Proxies drop a connection that stays silent.
_KEEPALIVE_SECONDS = 10

reading, submitting = router_for(Role.READ, "jobs"), router_for(Role.SUBMIT, "jobs")


class EventStream(StreamingResponse):
    media_type = "text/event-stream"


@submitting.post("/jobs/{id}/cancel")
def cancel_job(request: Request, id: Id) -> JobInfo:
    """Its records stay. A job that has succeeded or failed gives 409."""
    return service_of(request).jobs.cancel(id)


@reading.get("/jobs")
def list_jobs(
    request: Request,
    state: State | None = None,
    kind: Annotated[Kind | None, Query(description="By default, searches and models.")] = None,
    search: Annotated[
        str, Query(max_length=256, description="An id, or as for workloads, or the submitter.")
    ] = "",
    cursor: Cursor = None,
    limit: Limit = 50,
) -> Page[JobInfo]:
    """Newest first."""
    return service_of(request).jobs.page(Filter(state, kind, search), Window(cursor, limit))


@reading.get("/jobs/{id}")
def get_job(request: Request, id: Id) -> JobInfo:
    return service_of(request).jobs.get(id)


@reading.get("/jobs/{id}/improvements")
def list_improvements(request: Request, id: Id) -> list[Improvement]:
    """The trials that beat all earlier ones of the job."""
    return service_of(request).jobs.curve(id).points


@reading.get("/jobs/{id}/curve")
def get_curve(request: Request, id: Id) -> Curve:
    """The improvements, with the job's latency and where that comes from."""
    return service_of(request).jobs.curve(id)


@reading.get("/jobs/{id}/layers")
def list_layers(request: Request, id: Id) -> Page[LayerInfo]:
    """A model's workloads on one page, the largest share of its time first."""
    return Page(items=service_of(request).jobs.layers(id))


@reading.get("/jobs/{id}/events", response_class=EventStream)
def watch_job(request: Request, id: Id) -> EventStream:
    """Server-sent events, each holding the job: now, and at each change until it is done."""
    job = service_of(request).jobs.get(id)
    return EventStream(_changes(request, job), headers={"X-Accel-Buffering": "no"})


async def _changes(request: Request, job: JobInfo) -> AsyncIterator[str]:
    service, sent, due = service_of(request), None, 0.0
    # The status has gone out, so an error can only end the stream.
    with suppress(DatabaseError, HTTPException):
        while not service.is_stopping:
            if job != sent or time.monotonic() > due:
                await authenticate(request)
                yield f"data: {job.model_dump_json()}\n\n" if job != sent else ":\n\n"
                sent, due = job, time.monotonic() + _KEEPALIVE_SECONDS
            if job.state.is_final:
                return
            await asyncio.sleep(_POLL_SECONDS)
            job = await run_in_threadpool(service.jobs.get, job.id)


@reading.get("/workers")
def list_workers(request: Request, cursor: Cursor = None, limit: Limit = 50) -> Page[WorkerInfo]:
    """Those heard from within the last hour, unless they have left."""
    return service_of(request).jobs.workers(Window(cursor, limit))
