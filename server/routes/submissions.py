"""Queueing jobs: for a workload, for a whole model, or on demand."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import Header, Query, Request, Response

from metasched.errors import WorkloadError
from metasched.logs import log
from metasched.messages.jobs import Demand, Demanded, JobInfo, NewJob, NewModelJob
from metasched.messages.lookups import LookUp
from metasched.messages.models import Outline
from metasched.messages.records import read_workload
from metasched.messages.tokens import Role
from metasched.workload import Workload

from ..access import caller_of, router_for, service_of
from ..service import Service

_IdempotencyKey = Annotated[str | None, Header(max_length=255)]

submitting = router_for(Role.SUBMIT, "jobs")


@submitting.post("/jobs", status_code=201)
def submit_job(
    request: Request,
    response: Response,
    body: NewJob,
    idempotency_key: _IdempotencyKey = None,
    refuse_empty: Annotated[bool, Query(description="422 if a tensor has a size of 0.")] = False,
) -> JobInfo:
    """Queue a job. The same `Idempotency-Key` and body give the same job again."""
    workload = read_workload(body.workload)
    if refuse_empty:
        _require_elements(workload)
    return _submit(request, response, [workload], body, idempotency_key)


@submitting.post("/models", status_code=201)
def submit_model(
    request: Request, response: Response, body: NewModelJob, idempotency_key: _IdempotencyKey = None
) -> JobInfo:
    """Queue a whole model as one job, which `/v1/jobs` then lists like any other."""
    return _submit(request, response, _workloads_of(body.model), body, idempotency_key)


@submitting.post("/demands")
def demand_tuning(request: Request, body: Demand) -> Demanded:
    """Report a miss. The first makes a job, and each later one moves that job forward."""
    service = service_of(request)
    workloads = _workloads_of(body.model) if body.model else [read_workload(body.workload or {})]
    if not (lacking := _count_untuned(service, workloads, body.target_key)):
        return Demanded(job=None)
    return Demanded(job=service.submissions.demand(workloads, body, lacking, caller_of(request)))


def _submit(
    request: Request,
    response: Response,
    workloads: Sequence[Workload],
    body: NewJob | NewModelJob,
    idempotency_key: str | None,
) -> JobInfo:
    submissions = service_of(request).submissions
    job = submissions.submit(workloads, body, caller_of(request), idempotency_key)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    log("job submitted", job=job.id, workload=job.workload_key, target=job.target)
    return job


def _workloads_of(model: Outline) -> list[Workload]:
    return [read_workload(each.workload) for each in model.workloads]


def _count_untuned(service: Service, workloads: Sequence[Workload], target_key: str) -> int:
    """One that allows Winograd is served by the records of its plain form too."""
    own, plain = (
        service.look_ups.look_up(LookUp(keys=keys, target_key=target_key)).found
        for keys in ([x.key for x in workloads], [x.without_winograd.key for x in workloads])
    )
    return sum(not (a.best or b.best) for a, b in zip(own, plain, strict=True))


def _require_elements(workload: Workload) -> None:
    for tensor in workload.inputs + workload.outputs:
        if any(isinstance(size, int) and size == 0 for size in tensor.shape):
            shape = ", ".join(map(str, tensor.shape))
            raise WorkloadError(
                f"a size is 0, so {workload.names[tensor]}[{shape}] is empty and there is nothing "
                "to tune; every size must be at least 1"
            )
