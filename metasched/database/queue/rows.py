"""A job's row, and the limits of the queue."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, RowMapping, select

from metasched.database import schema
from metasched.database.connection.clock import NOW
from metasched.database.refusals import NotFoundError
from metasched.messages.jobs import State

_job, _workload = schema.jobs.c, schema.workloads.c

IS_QUEUED, IS_RUNNING = _job.state == State.QUEUED.value, _job.state == State.RUNNING.value
IS_OPEN = _job.state.in_([State.QUEUED.value, State.RUNNING.value])
JOBS = select(
    schema.jobs,
    _workload.key.label("workload_key"),
    _workload.name.label("workload_name"),
    _workload.inputs,
).join_from(schema.jobs, schema.workloads)


@dataclass(frozen=True, slots=True)
class Policy:
    """A worker that is silent for `lease_seconds` loses its job, and no longer counts as live.

    A job that is demanded gets `demand_trials` for each workload that lacks a schedule.
    """

    lease_seconds: float
    max_attempts: int
    max_queued: int
    demand_trials: int = 64


def job_row(connection: Connection, id: int) -> RowMapping:
    if row := connection.execute(JOBS.where(_job.id == id)).mappings().first():
        return row
    raise NotFoundError(f"there is no job {id}")


def insert_job(connection: Connection, **values: Any) -> int:
    usual = {"state": State.QUEUED.value, "priority": 0, "request_digest": "", "created_at": NOW}
    insert = schema.jobs.insert().values(usual | values).returning(_job.id)
    return int(connection.scalars(insert).one())


def update_job(connection: Connection, id: int, **values: Any) -> None:
    connection.execute(schema.jobs.update().where(_job.id == id).values(values))


def finish_job(
    connection: Connection, id: int, state: State, reason: str | None = None, **values: Any
) -> None:
    update_job(connection, id, state=state.value, reason=reason, finished_at=NOW, **values)
