"""What workers ask. A write to a job that the worker does not hold gives 409."""

from typing import Annotated

from fastapi import Query, Request

from metasched.database.records.replies import rows_of
from metasched.logs import log
from metasched.messages.base import WorkloadKey
from metasched.messages.jobs import Announcement, Ending, HeldBatch, Hold, Identity, JobInfo, Offer
from metasched.messages.records import Added
from metasched.messages.tokens import Role

from ..access import caller_of, router_for, service_of
from .parameters import Id

working = router_for(Role.WORKER, "workers")


@working.post("/leases")
def claim_job(request: Request, body: Announcement) -> Offer:
    """Announce a worker, and take the most urgent job that suits it, if there is one."""
    lease = service_of(request).leases.claim(body, caller_of(request))
    if lease:
        log("job claimed", job=lease.job.id, attempt=lease.job.attempt, worker=body.name)
    return Offer(lease=lease)


@working.post("/jobs/{id}/heartbeat", status_code=204)
def renew_lease(request: Request, id: Id, body: Hold) -> None:
    service_of(request).leases.renew(id, body, caller_of(request))


@working.post("/jobs/{id}/records")
def add_job_records(
    request: Request,
    id: Id,
    body: HeldBatch,
    workload: Annotated[
        WorkloadKey | None, Query(description="For a round in a model, the workload's key.")
    ] = None,
) -> Added:
    service = service_of(request)
    added = service.leases.add(id, body, rows_of(body.records), caller_of(request), workload)
    service.metrics.records.inc(added)
    return Added(added=added)


@working.post("/jobs/{id}/end")
def end_attempt(request: Request, id: Id, body: Ending) -> JobInfo:
    job = service_of(request).leases.end(id, body, caller_of(request))
    log("attempt ended", job=id, attempt=body.attempt, outcome=body.outcome, state=job.state)
    return job


@working.post("/workers/leave", status_code=204)
def leave(request: Request, body: Identity) -> None:
    service_of(request).leases.leave(body, caller_of(request))
