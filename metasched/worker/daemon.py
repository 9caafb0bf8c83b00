"""Asking for jobs until told to stop."""

import os
import socket
import time
from collections.abc import Sequence
from contextlib import closing, suppress

from metasched.errors import ServiceError, TargetError
from metasched.logs import log
from metasched.messages.base import checked
from metasched.messages.jobs import Announcement, Identity, Offer
from metasched.target.target import Target, known_targets
from metasched.version import VERSION
from metasched.worker.attempt import Attempt
from metasched.worker.link import Link
from metasched.worker.stopping import Stop, Stopped

_POLL_SECONDS = 0.5
_FAREWELL_SECONDS = 2


def work(url: str, specs: Sequence[str], name: str | None, stop: Stop) -> None:
    """With no `specs`, it offers this machine's processor and GPUs."""
    targets = _offered(specs)
    link = Link(url, stop)
    announcement = checked(
        Announcement,
        worker=link.secret,
        name=name or f"{socket.gethostname()[:80]}:{os.getpid()}",
        targets=list(targets),
        version=VERSION,
    )
    log("worker started", name=announcement.name, url=link.session.url, targets=list(targets))
    with suppress(Stopped):
        while True:
            with stop.welcome():
                while not (lease := link.session.post(Offer, "/v1/leases", announcement).lease):
                    time.sleep(_POLL_SECONDS)
            if lease.job.target_key not in targets:
                raise TargetError(f"the service sent a job for {lease.job.target_key}")
            Attempt(link, lease, targets[lease.job.target_key]).run()
    with suppress(ServiceError), closing(link.impatient_session(_FAREWELL_SECONDS)) as session:
        session.send("POST", "/v1/workers/leave", Identity(worker=link.secret))
    log("worker stopped")


def _offered(specs: Sequence[str]) -> dict[str | None, Target]:
    present = [target for spec, target in known_targets().items() if "/" not in spec]
    targets = [Target(spec) for spec in specs] or present
    for target in targets:
        target.require_runs_here()
    return {target.key: target for target in targets}
