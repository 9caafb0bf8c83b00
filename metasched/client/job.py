"""`Job`: one search or model on a service, as it was last seen."""

import math
import time
from collections.abc import Callable
from numbers import Real
from typing import Self

from metasched.errors import ArgumentError, JobError, JobTimeoutError, ServiceError
from metasched.messages.jobs import JobInfo, State
from metasched.messages.models import LayerInfo
from metasched.remote.session import Session, is_passing

_POLL_SECONDS = 0.25


class Job(JobInfo):
    """Its fields change only through `refresh`, `wait` and `cancel`."""

    _session: Session

    def refresh(self) -> Self:
        return self._become(self._session.get(JobInfo, f"/v1/jobs/{self.id}"))

    def layers(self) -> list[LayerInfo]:
        """A model's workloads as they stand now, the largest share of its time first."""
        return list(self._session.items(LayerInfo, f"/v1/jobs/{self.id}/layers"))

    def cancel(self) -> Self:
        return self._become(self._session.post(JobInfo, f"/v1/jobs/{self.id}/cancel"))

    def wait(
        self, timeout: float | None = None, progress: Callable[[Self], object] | None = None
    ) -> Self:
        """Raises `JobError` if it failed, was cancelled, or is not done in time.

        It outlasts the service's absence. `progress` is called each time the job has been seen.
        """
        if timeout is not None and not isinstance(timeout, Real):
            raise ArgumentError(f"timeout must be a number of seconds, not {timeout!r}")
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            absence = self._look(deadline)
            if progress:
                progress(self)
            if self.state is State.SUCCEEDED:
                return self
            reason = f": {absence or self.reason}" if absence or self.reason else ""
            if self.state.is_final:
                was = "was " * (self.state is State.CANCELLED)
                raise JobError(f"job {self.id} {was}{self.state}{reason}")
            if (left := deadline - time.monotonic()) <= 0:
                raise JobTimeoutError(f"job {self.id} is {self.state} after {timeout:g} s{reason}")
            time.sleep(min(_POLL_SECONDS, left))

    def _look(self, deadline: float) -> ServiceError | None:
        try:
            reply = self._session.send("GET", f"/v1/jobs/{self.id}", deadline=deadline)
        except ServiceError as error:
            if is_passing(error):
                return error
            raise
        self._become(self._session.parsed(JobInfo, reply.content))
        return None

    def _become(self, info: JobInfo) -> Self:
        for name, value in info:
            setattr(self, name, value)
        return self


def job_of(info: JobInfo, session: Session) -> Job:
    job = Job(**dict(info))
    job._session = session
    return job
