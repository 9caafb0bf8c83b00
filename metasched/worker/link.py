"""A worker's connection to its service, which waits out any absence."""

import logging
import math
import secrets
import time

from metasched.errors import ServiceError
from metasched.logs import log
from metasched.remote.session import Session
from metasched.worker.stopping import Stop, Stopped
from metasched.workload import Workload

_TIMEOUT_SECONDS = 15
_PARTING_SECONDS = 5


class Link:
    """`secret` tells this process apart from others that have the same token."""

    def __init__(self, url: str, stop: Stop) -> None:
        self.stop, self.secret = stop, secrets.token_hex(16)
        self.waited_seconds = 0.0
        self.known_workloads: dict[str, Workload] = {}
        self._url, self._parting_deadline = url, math.inf
        self.session = self.new_session()

    def new_session(self) -> Session:
        return Session(self._url, timeout=_TIMEOUT_SECONDS, patience=math.inf, pause=self._pause)

    def impatient_session(self, timeout: float) -> Session:
        return Session(self._url, timeout=timeout, patience=0)

    def _pause(self, seconds: float, cause: ServiceError, wasted_seconds: float) -> None:
        if self.stop.is_asked:
            self._parting_deadline = min(
                self._parting_deadline, time.monotonic() + _PARTING_SECONDS
            )
            if time.monotonic() + seconds > self._parting_deadline:
                raise Stopped
        log("retrying", logging.WARNING, seconds=round(seconds, 1), cause=str(cause))
        self.waited_seconds += wasted_seconds + seconds
        time.sleep(seconds)
