"""One attempt at one job: the rest of its budget, under a lease."""

import json
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from metasched.database.protocol import StoredTarget
from metasched.errors import ClusterError, Error, ServiceError, TuningError
from metasched.logs import log, log_error, surviving
from metasched.messages.jobs import Ending, HeldBatch, Hold, JobInfo, Lease, Outcome, why_no_result
from metasched.messages.records import Added, Batch
from metasched.messages.targets import DescribedTarget
from metasched.record import Record
from metasched.remote.database import RemoteDatabase
from metasched.remote.session import Session, is_denial
from metasched.search.hardware import hardware_for
from metasched.search.tune import tune
from metasched.target.target import Target
from metasched.worker.link import Link
from metasched.worker.stopping import Stopped
from metasched.workload import Workload

_BEATS_PER_LEASE = 5
_LEAST_SECONDS_TO_GO_ON = 1
_NOT_HELD = 409
_NOTHING_NEW = "the search made no trial of a new schedule, so it timed the best again"


class Attempt:
    """Time spent waiting for the service is not taken from the job's budget."""

    def __init__(self, link: Link, lease: Lease, cluster: object) -> None:
        self._link, self._lease, self._job, self._cluster = link, lease, lease.job, cluster
        self._trials_done = lease.job.trials_done
        self._started = self._working_clock()

    def run(self, targets: Mapping[str, Target]) -> None:
        """Raises `Stopped`, or a `ServiceError` if the token is denied or ending the job fails."""
        job = self._job
        log("job taken", job=job.id, attempt=job.attempt, workload=job.workload_name)
        if not (target := targets.get(job.target_key or "")):
            # A claim that is sent again gets the job of the first, though a node may have left.
            self._end(Outcome.CRASHED, reason=f"it no longer offers {job.target_key}")
            return
        with self._heartbeats():
            try:
                with self._link.stop.welcome():
                    latency, note = self._result(target)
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
                log_error("job crashed", error)
                self._end(Outcome.CRASHED, reason=f"{type(error).__name__}: {error}")
            else:
                self._end(Outcome.SUCCEEDED, reason=note, latency=latency)

    def _result(self, target: Target) -> tuple[float | None, str]:
        """The job's latency and a note on it. Stored records alone are no result of this job's."""
        best, note = self._tune(target), ""
        if best and not self._trials_done:
            best, note = self._time_again(best, target), _NOTHING_NEW
        latency = best.latency if best else None
        lack = why_no_result(self._trials_done, latency, self._job.seconds, self._seconds_used())
        if lack:
            raise TuningError(lack)
        return latency, note

    def _tune(self, target: Target) -> Record | None:
        job, workload = self._job, Workload.from_json(json.dumps(self._lease.workload))
        while True:
            waited = self._link.waited_seconds
            trials = job.trials and job.trials - self._trials_done
            seconds = job.seconds and max(self._seconds_left(), 1e-3)
            with self._store() as store:
                result = tune(
                    workload,
                    target,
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
                return result.best

    def _time_again(self, best: Record, target: Target) -> Record | None:
        """The one trial that is left when the search has made none. None if time runs out."""
        if (seconds := self._seconds_left()) <= 0:
            return None
        deadline = time.monotonic() + seconds
        with (
            hardware_for(target, self._cluster, deadline) as hardware,
            closing(hardware.make_runner(best.trace.workload, hardware.target, seed=0)) as runner,
        ):
            runner.expect({best.trace: best.latency or 0})
            record: Record | None = runner.next_record(None, deadline)
        if record:
            with self._store() as store:
                store.add(record)
        return record

    def _store(self) -> "_JobStore":
        return _JobStore(self._link.new_session(), self._send)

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
        elif is_denial(error):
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

    def _seconds_left(self) -> float:
        return (self._job.seconds or math.inf) - self._seconds_used()

    def _hold(self) -> dict[str, Any]:
        used = self._seconds_used()
        return {"worker": self._link.secret, "attempt": self._job.attempt, "seconds_used": used}

    @contextmanager
    def _heartbeats(self) -> Iterator[None]:
        done, interval = threading.Event(), self._lease.lease_seconds / _BEATS_PER_LEASE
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


class _JobStore(RemoteDatabase):
    """It reads all of the service, and writes records only to the job."""

    def __init__(self, session: Session, send: Callable[[Batch], None]) -> None:
        super().__init__(session)
        self._send_to_job = send

    def _send(self, workload: Workload, batch: Batch) -> None:
        self._send_to_job(batch)

    def add_target(self, target_key: str, target: StoredTarget) -> None:
        body = DescribedTarget(key=target_key, description=target.description)
        self._describe("/v1/workers/target", body)
