"""A job as its users see it, with why it waits."""

from sqlalchemy import Connection, RowMapping, select

from metasched.database import schema
from metasched.database.queue import workers
from metasched.database.queue.rows import IS_RUNNING
from metasched.lazy import cached_property
from metasched.messages.additions import KINDS, known_additions, unreadable_marks
from metasched.messages.base import specs_matching
from metasched.messages.jobs import JobInfo, Kind, State

_KEYS_SHOWN = 5
_job = schema.jobs.c


def job_info(row: RowMapping) -> JobInfo:
    """From its row alone."""
    name = row["name"] or row["workload_name"]
    fields = {**row, "name": name, "inputs": row["inputs"] or ""}
    if row["kind"] == Kind.MODEL:
        fields |= {"workload_name": name, "inputs": "", **row["details"]}
    return JobInfo.model_validate(fields)


class Describer:
    def __init__(self, connection: Connection, lease_seconds: float) -> None:
        self._connection, self._lease_seconds = connection, lease_seconds

    def __call__(self, row: RowMapping) -> JobInfo:
        job = job_info(row)
        if job.kind == Kind.MODEL and not job.state.is_final:
            self._add_slices_under_way(job)
        if not job.state.is_final and not job.worker:
            job.reason = self._why_waiting(job, row)
        return job

    def _add_slices_under_way(self, job: JobInfo) -> None:
        """The slices that have ended are read too, so that none is missed as it ends."""
        query = select(_job.trials_done, _job.seconds_used, _job.worker, IS_RUNNING.label("runs"))
        slices = self._connection.execute(query.where(_job.model_id == job.id)).all()
        job.trials_done = sum(each.trials_done for each in slices)
        job.seconds_used = sum(each.seconds_used for each in slices)
        job.worker = ", ".join(sorted(each.worker for each in slices if each.runs)) or None

    @cached_property
    def _offered(self) -> set[tuple[str, str]]:
        live = workers.live_offers(self._connection, self._lease_seconds)
        return {(key, version) for keys, version in live for key in keys}

    def _why_waiting(self, job: JobInfo, row: RowMapping) -> str | None:
        # All of a model's layers must be timed on one kind of machine.
        target = (job.kind == Kind.MODEL and job.target_key) or job.target
        versions = {version for key, version in self._offered if target in specs_matching(key)}
        if not versions:
            keys = sorted({key for key, _ in self._offered})
            others = f", only {', '.join(keys[:_KEYS_SHOWN])}" if keys else ""
            return f"no live worker offers the target {target}{others}"
        if any(self._can_take(version, row) for version in versions):
            return job.reason if job.state is State.QUEUED else None
        deed = "read its workload" if job.kind == Kind.SEARCH else f"take a {job.kind}"
        return f"the live workers for {target} are too old to {deed}; upgrade one"

    def _can_take(self, version: str, row: RowMapping) -> bool:
        if row["kind"] == Kind.MODEL:
            return workers.may_take_model(version, row)
        if not unreadable_marks(version) and KINDS in known_additions(version):
            return True
        readable = select(_job.id).where(_job.id == row["id"], workers.readable_by(version))
        return self._connection.scalar(readable) is not None
