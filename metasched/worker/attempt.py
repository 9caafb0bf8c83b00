"""One attempt at one job: the rest of its budget, under a lease."""

import logging
import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from metasched.errors import ClusterError, Error, ServiceError
from metasched.logs import log, log_error, surviving
from metasched.messages.jobs import Ending, HeldBatch, Hold, JobInfo, Lease, Outcome
from metasched.messages.records import Added, Batch
from metasched.remote.session import is_denial
from metasched.target.target import Target
from metasched.worker.link import Link
from metasched.worker.stopping import Stopped
from metasched.worker.store import JobStore
from metasched.worker.tasks import Result, carry_out
from metasched.workload import Workload

_BEATS_PER_LEASE = 5
_NOT_HELD = 409


class Attempt:
    """Time spent waiting for the service is not taken from the job's budget."""

    def __init__(self, link: Link, lease: Lease, cluster: object) -> None:
        self.lease, self.cluster, self.trials_done = lease, cluster, lease.job.trials_done
        self._link, self._job = link, lease.job
        self._started = self._working_clock()

    def run(self, targets: Mapping[str, Target]) -> None:
        """Raises `Stopped`, or a `ServiceError` if the token is denied or ending the job fails."""
        job = self._job
        log("job taken", job=job.id, attempt=job.attempt, workload=job.workload_name, kind=job.kind)
        if not (target := targets.get(job.target_key or "")):
            # A claim that is sent again gets the job of the first, though a node may have left.
            self._fail(Outcome.CRASHED, f"it no longer offers {job.target_key}")
            return
        with self._heartbeats():
            try:
                with self._link.stop.welcome():
                    result = carry_out(self, target)
            except Stopped:
                self._end(Outcome.RETURNED, Result())
                raise
            except ServiceError as error:
                self._give_up(error)
            except ClusterError as error:  # The job is not at fault, and may go on elsewhere.
                self._fail(Outcome.CRASHED, str(error))
            except Error as error:
                self._fail(Outcome.FAILED, str(error))
            except Exception as error:  # A bug in one job must not end the worker.
                log_error("job crashed", error)
                self._fail(Outcome.CRASHED, f"{type(error).__name__}: {error}")
            else:
                self._end(Outcome.SUCCEEDED, result)

    @property
    def waited_seconds(self) -> float:
        return self._link.waited_seconds

    @property
    def seconds_used(self) -> float:
        return self._job.seconds_used + max(self._working_clock() - self._started, 0)

    @property
    def seconds_left(self) -> float:
        return (self._job.seconds or math.inf) - self.seconds_used

    def store(self) -> JobStore:
        return JobStore(self._link.new_session(), self._send, self._link.known_workloads)

    def _send(self, workload: Workload, batch: Batch) -> None:
        body, session = HeldBatch(**dict(batch), **self._hold()), self._link.session
        query = {} if workload.key == self._job.workload_key else {"workload": workload.key}
        with self._link.stop.welcome(now=False):
            reply = session.send("POST", f"/v1/jobs/{self._job.id}/records", body, query=query)
            session.parsed(Added, reply.content)
            self.trials_done += 0 if batch.round else len(batch.records)
            for record in batch.records:
                log("stored", logging.DEBUG, job=self._job.id, taken_at=record.taken_at.isoformat())

    def _give_up(self, error: ServiceError) -> None:
        if error.status == _NOT_HELD:
            log("job lost", logging.WARNING, job=self._job.id, cause=str(error))
        elif is_denial(error):
            raise error
        else:
            self._fail(Outcome.CRASHED, str(error))

    def _fail(self, outcome: Outcome, reason: str) -> None:
        self._end(outcome, Result(note=reason))

    def _end(self, outcome: Outcome, result: Result) -> None:
        reason = result.note.encode(errors="backslashreplace").decode()[:4000] or None
        ending = Ending(
            **self._hold(),
            outcome=outcome,
            reason=reason,
            latency=result.latency,
            findings=result.findings,
        )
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

    def _hold(self) -> dict[str, Any]:
        used = self.seconds_used
        return {"worker": self._link.secret, "attempt": self._job.attempt, "seconds_used": used}

    @contextmanager
    def _heartbeats(self) -> Iterator[None]:
        done, interval = threading.Event(), self.lease.lease_seconds / _BEATS_PER_LEASE
        session = self._link.impatient_session(2 * interval)

        def beat() -> None:
            with closing(session):
                while not done.wait(interval):
                    # The search learns of a lost lease when it sends its next record.
                    with surviving("heartbeat failed"):
                        session.send(
                            "POST", f"/v1/jobs/{self._job.id}/heartbeat", Hold(**self._hold())
                        )

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            done.set()
