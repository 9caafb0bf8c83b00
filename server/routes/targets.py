"""Targets' descriptions, and their cost models."""

from fastapi import Request

from metasched.database.protocol import StoredTarget
from metasched.database.refusals import NotFoundError
from metasched.messages.base import TargetKey
from metasched.messages.targets import DescribedTarget, TargetInfo, TrainedTarget
from metasched.messages.tokens import Role

from ..access import router_for, service_of

reading, submitting, working = (
    router_for(role, "targets") for role in (Role.READ, Role.SUBMIT, Role.WORKER)
)


@reading.get("/target")
def get_target(request: Request, key: TargetKey) -> TargetInfo:
    """404 until someone has tuned for it."""
    if stored := service_of(request).store.stored_target(key):
        return TargetInfo(**stored._asdict())
    raise NotFoundError(f"nothing is known of the target {key}")


@submitting.post("/target", status_code=204)
def add_target(request: Request, body: TrainedTarget) -> None:
    """Describe the target of a local run, or store what `metasched train` has fitted."""
    service_of(request).store.add_target(body.key, StoredTarget(body.description, body.cost_model))


@working.post("/workers/target", status_code=204)
def describe_target(request: Request, body: DescribedTarget) -> None:
    """Describe the target of a job, so that the service can train a cost model for it."""
    service_of(request).store.add_target(body.key, StoredTarget(body.description))
