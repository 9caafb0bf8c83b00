"""`Client`: submit jobs to a service, and build the schedules that it holds."""

import json
import secrets
from collections.abc import Iterator
from functools import partial
from typing import Self

from metasched.client.job import Job, job_of
from metasched.errors import ArgumentError
from metasched.messages.base import checked
from metasched.messages.jobs import JobInfo, NewJob, WorkerInfo
from metasched.messages.records import WorkloadSummary
from metasched.remote.database import RemoteDatabase
from metasched.remote.session import Session
from metasched.runtime.kernel import Kernel
from metasched.search.compile import compile
from metasched.target.target import Target
from metasched.workload import Workload


class Client:
    """`token` defaults to `METASCHED_TOKEN`. Threads may share a client.

    A request may take `timeout` seconds. If the service is away, it is retried for `patience`.
    """

    def __init__(
        self, url: str, token: str | None = None, *, timeout: float = 30, patience: float = 30
    ) -> None:
        if not all(isinstance(each, int | float) for each in (timeout, patience)) or timeout <= 0:
            raise ArgumentError("timeout and patience must be numbers of seconds, timeout above 0")
        self._new_session = partial(Session, url, token, timeout=timeout, patience=patience)
        self._session = self._new_session()

    def submit(
        self,
        workload: Workload,
        target: str | Target = "cpu",
        *,
        trials: int | None = None,
        seconds: float | None = None,
        seed: int | None = None,
        priority: int = 0,
        idempotency_key: str | None = None,
    ) -> Job:
        """`"cpu"` and `"cuda"` mean any worker of that kind, and a `Target` only its own hardware.

        A retry never makes a second job. With one `idempotency_key`, nor does a second call.
        """
        if not isinstance(workload, Workload):
            raise ArgumentError(f"expected a Workload, not {type(workload).__name__}")
        key = secrets.token_hex(16) if idempotency_key is None else idempotency_key
        if not (isinstance(key, str) and key.isascii() and key.isprintable() and key.strip()):
            raise ArgumentError("idempotency_key must be printable ASCII text")
        body = checked(
            NewJob,
            workload=json.loads(workload.to_json()),
            target=target.key if isinstance(target, Target) else target,
            trials=trials,
            seconds=seconds,
            seed=seed,
            priority=priority,
        )
        reply = self._session.send(
            "POST", "/v1/jobs", body, headers={"Idempotency-Key": key.strip()}
        )
        return job_of(self._session.parsed(JobInfo, reply.content), self._session)

    def job(self, id: int) -> Job:
        return job_of(self._session.get(JobInfo, f"/v1/jobs/{_checked_id(id)}"), self._session)

    def jobs(self, state: str | None = None) -> Iterator[Job]:
        """Newest first. Pages are fetched as they are needed."""
        listed = self._session.items(JobInfo, "/v1/jobs", state=state)
        return (job_of(each, self._session) for each in listed)

    def cancel(self, id: int) -> Job:
        return self.job(id).cancel()

    def workers(self) -> Iterator[WorkerInfo]:
        return self._session.items(WorkerInfo, "/v1/workers")

    def workloads(self, search: str = "") -> Iterator[WorkloadSummary]:
        """Newest first. `search` is a part of the name, or the start of the key."""
        return self._session.items(WorkloadSummary, "/v1/workloads", search=search)

    def compile(
        self, workload: Workload, target: str | Target = "cpu", *, require_tuned: bool = False
    ) -> Kernel:
        """As `ms.compile`: the best trace for this machine is fetched, and built here."""
        with RemoteDatabase(self._new_session()) as store:
            return compile(workload, target, database=store, require_tuned=require_tuned)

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
