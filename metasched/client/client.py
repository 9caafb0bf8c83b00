"""`Client`: submit jobs to a service, and build the schedules that it holds."""

import json
import secrets
from collections.abc import Iterator
from functools import partial
from typing import Self

from metasched.client.job import Job, job_of
from metasched.errors import ArgumentError, ServiceError
from metasched.messages.base import checked
from metasched.messages.jobs import JobInfo, JobSettings, NewJob, NewModelJob, WorkerInfo
from metasched.messages.records import WorkloadSummary
from metasched.model.compiled import CompiledModel, compile_model
from metasched.model.model import Model
from metasched.model.outline import outline_of
from metasched.remote.database import RemoteDatabase
from metasched.remote.on_demand import OnDemandDatabase
from metasched.remote.session import Session
from metasched.runtime.kernel import Kernel
from metasched.search.compile import compile
from metasched.target.target import Target, target_like
from metasched.workload import Workload


class Client:
    """`token` defaults to `METASCHED_TOKEN`. Threads may share a client.

    A request may take `timeout` seconds. If the service is away, it is retried for `patience`.
    With `on_demand`, a compile has what it misses queued, and does not wait for the service.
    """

    def __init__(
        self,
        url: str,
        token: str | None = None,
        *,
        timeout: float = 30,
        patience: float = 30,
        on_demand: bool = False,
    ) -> None:
        if not all(isinstance(each, int | float) for each in (timeout, patience)) or timeout <= 0:
            raise ArgumentError("timeout and patience must be numbers of seconds, timeout above 0")
        self._new_session = partial(Session, url, token, timeout=timeout, patience=patience)
        self._session, self._on_demand = self._new_session(), on_demand

    def submit(
        self,
        workload: Workload | Model,
        target: str | Target = "cpu",
        *,
        trials: int | None = None,
        seconds: float | None = None,
        seed: int | None = None,
        priority: int = 0,
        idempotency_key: str | None = None,
    ) -> Job:
        """`"cpu"` and `"cuda"` mean any worker of that kind, and a `Target` only its own hardware.

        A model is one job, whose budgets count the trials and seconds of all workers together.
        A retry never makes a second job. With one `idempotency_key`, nor does a second call.
        """
        if not isinstance(workload, Workload | Model):
            raise ArgumentError(f"expected a Workload or a Model, not {type(workload).__name__}")
        key = secrets.token_hex(16) if idempotency_key is None else idempotency_key
        if not (isinstance(key, str) and key.isascii() and key.isprintable() and key.strip()):
            raise ArgumentError("idempotency_key must be printable ASCII text")
        spec = target.key if isinstance(target, Target) else target
        given = {"trials": trials, "seconds": seconds, "seed": seed, "priority": priority}
        settings = checked(JobSettings, target=spec, **given)
        headers = {"Idempotency-Key": key.strip()}
        if isinstance(workload, Model):
            return self._submit_model(workload, settings, headers)
        body = NewJob(**dict(settings), workload=json.loads(workload.to_json()))
        return self._job_from(self._session.send("POST", "/v1/jobs", body, headers=headers).content)

    def _submit_model(self, model: Model, settings: JobSettings, headers: dict[str, str]) -> Job:
        body = NewModelJob(**dict(settings), model=outline_of(model, target_like(settings.target)))
        try:
            reply = self._session.send("POST", "/v1/models", body, headers=headers)
        except ServiceError as error:
            if error.status != 404:
                raise
            self._session.send("GET", "/v1/me")  # Or else it is the URL that was not found.
            message = f"{self._session.url} is too old to take a model as one job; upgrade it"
            raise ServiceError(message, 404) from None
        return self._job_from(reply.content)

    def _job_from(self, reply: bytes) -> Job:
        return job_of(self._session.parsed(JobInfo, reply), self._session)

    def job(self, id: int) -> Job:
        return job_of(self._session.get(JobInfo, f"/v1/jobs/{_checked_id(id)}"), self._session)

    def jobs(
        self, state: str | None = None, *, search: str | None = None, kind: str | None = None
    ) -> Iterator[Job]:
        """Newest first. Pages are fetched as they are needed. Checks are listed only by `kind`."""
        listed = self._session.items(JobInfo, "/v1/jobs", state=state, search=search, kind=kind)
        return (job_of(each, self._session) for each in listed)

    def cancel(self, id: int) -> Job:
        return self.job(id).cancel()

    def workers(self) -> Iterator[WorkerInfo]:
        return self._session.items(WorkerInfo, "/v1/workers")

    def workloads(self, search: str = "") -> Iterator[WorkloadSummary]:
        """Newest first. `search` has parts of a name, sizes, or the start of the key."""
        return self._session.items(WorkloadSummary, "/v1/workloads", search=search)

    def compile(
        self, workload: Workload, target: str | Target = "cpu", *, require_tuned: bool = False
    ) -> Kernel:
        """As `ms.compile`: the best trace for this machine is fetched, and built here."""
        return compile(workload, target, database=self._store(), require_tuned=require_tuned)

    def compile_model(
        self, model: Model, target: str | Target = "cpu", *, require_tuned: bool = False
    ) -> CompiledModel:
        """As `ms.compile_model`. On demand, a model that lacks schedules is queued as one job."""
        return compile_model(model, target, database=self._store(), require_tuned=require_tuned)

    def _store(self) -> RemoteDatabase:
        """The compile closes it."""
        if self._on_demand:
            return OnDemandDatabase(self._new_session())
        return RemoteDatabase(self._new_session(), is_for_compiling=True)

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self._session.url!r})"


def _checked_id(id: object) -> int:
    if not str(id).isdecimal():
        raise ArgumentError(f"a job's id is a whole number, not {id!r:.80}")
    return int(str(id))
