"""One attempt at one job: the rest of its budget, under a lease."""

import json
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from metasched.errors import ClusterError, Error, ServiceError, TuningError
from metasched.ir.workload import Workload
from metasched.logs import log
from metasched.messages.jobs import Ending, HeldBatch, Hold, JobInfo, Lease, Outcome
from metasched.messages.records import Added, Batch
from metasched.remote.database import RemoteDatabase
from metasched.remote.session import Session
from metasched.search.tune import tune
from metasched.target.target import Target
from metasched.worker.link import Link
from metasched.worker.stopping import Stopped

_BEATS_PER_LEASE = 5
_LEAST_SECONDS_TO_GO_ON = 1
_NOT_HELD = 409


class Attempt:
    """Time spent waiting for the service is not taken from the job's budget."""

    def __init__(self, link: Link, lease: Lease, target: Target, cluster: object) -> None:
        self._cluster = cluster
        self._link, self._lease, self._job, self._target = link, lease, lease.job, target
        self._trials_done = lease.job.trials_done
        self._started = self._working_clock()

    def run(self) -> None:
        """Raises `Stopped`, or a `ServiceError` that no later job could escape."""
        job = self._job
        log("job taken", job=job.id, attempt=job.attempt, workload=job.workload_name)
        with self._heartbeats():
            try:
                with self._link.stop.welcome():
                    latency = self._tune()
            except Stopped:
                self._end(Outcome.RETURNED)
                raise
            except ServiceError as error:
                self._give_up(error)
            except ClusterError as error:  # The job is not at fault, and may go on elsewhere.
                self._end(Outcome.CRASHED, reason=str(error))
            except Error as error:
                self._end(Outcome.FAILED, reason=str(error))
            except Exception as error:  # A bug in one job must not end the worker.
                logging.getLogger("metasched").exception("job crashed")
                self._end(Outcome.CRASHED, reason=f"{type(error).__name__}: {error}")
            else:
                self._end(Outcome.SUCCEEDED, latency=latency)

    def _tune(self) -> float | None:
        job, workload = self._job, Workload.from_json(json.dumps(self._lease.workload))
        while True:
            waited = self._link.waited_seconds
            trials = job.trials and job.trials - self._trials_done
            seconds = job.seconds and max(job.seconds - self._seconds_used(), 1e-3)
            with _JobStore(self._link.new_session(), self._send) as store:
                result = tune(
                    workload,
                    self._target,
                    trials=trials,
                    seconds=seconds,
                    database=store,
                    seed=job.seed,
                    cluster=self._cluster,
                )
            lost = self._link.waited_seconds - waited
            if not (
                job.seconds and lost > _LEAST_SECONDS_TO_GO_ON and trials != len(result.records)
            ):
                break
        if result.best is None:
            raise TuningError("no trial finished within the budget")
        return result.best.latency

    def _send(self, batch: Batch) -> None:
        body = HeldBatch(**dict(batch), **self._hold())
        with self._link.stop.welcome(now=False):
            self._link.session.post(Added, f"/v1/jobs/{self._job.id}/records", body)
            self._trials_done += 0 if batch.round else len(batch.records)
            for record in batch.records:
                log("stored", logging.DEBUG, job=self._job.id, taken_at=record.taken_at.isoformat())

    def _give_up(self, error: ServiceError) -> None:
        if error.status == _NOT_HELD:
            log("job lost", logging.WARNING, job=self._job.id, cause=str(error))
        elif error.status in (401, 403):
            raise error
        else:
            self._end(Outcome.CRASHED, reason=str(error))

    def _end(self, outcome: Outcome, reason: str = "", latency: float | None = None) -> None:
        shown = reason.encode(errors="backslashreplace").decode()[:4000] or None
        ending = Ending(**self._hold(), outcome=outcome, reason=shown, latency=latency)
        try:
            job = self._link.session.post(JobInfo, f"/v1/jobs/{self._job.id}/end", ending)
        except ServiceError as error:
            if error.status != _NOT_HELD:
                raise
            log("job lost", logging.WARNING, job=self._job.id, cause=str(error))
        else:
            log("job left", job=job.id, state=job.state, latency=job.latency, reason=job.reason)

    def _working_clock(self) -> float:
        return time.monotonic() - self._link.waited_seconds

    def _seconds_used(self) -> float:
        return self._job.seconds_used + max(self._working_clock() - self._started, 0)

    def _hold(self) -> dict[str, Any]:
        used = self._seconds_used()
        return {"worker": self._link.secret, "attempt": self._job.attempt, "seconds_used": used}

    @contextmanager
    def _heartbeats(self) -> Iterator[None]:
        done, interval = threading.Event(), self._lease.lease_seconds / _BEATS_PER_LEASE

        def beat() -> None:
            with closing(self._link.impatient_session(2 * interval)) as session:
                while not done.wait(interval):
                    # The search learns of a lost lease when it sends its next record.
                    with suppress(ServiceError):
                        session.send(
                            "POST", f"/v1/jobs/{self._job.id}/heartbeat", Hold(**self._hold())
                        )

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            done.set()


class _JobStore(RemoteDatabase):
    """It reads all of the service, and writes only to the job."""

    def __init__(self, session: Session, send: Callable[[Batch], None]) -> None:
        super().__init__(session)
        self._send_to_job = send

    def _send(self, workload: Workload, batch: Batch) -> None:
        self._send_to_job(batch)
