"""Asking for jobs until told to stop."""

import logging
import os
import socket
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial

from metasched.errors import ServiceError, TargetError
from metasched.logs import log
from metasched.messages.base import checked
from metasched.messages.jobs import Announcement, Identity, Lease, Offer
from metasched.version import VERSION
from metasched.worker.attempt import Attempt
from metasched.worker.link import Link
from metasched.worker.resources import Nodes, OwnMachine
from metasched.worker.stopping import Stop, Stopped

_POLL_SECONDS = 0.5
_FAREWELL_SECONDS = 2


def work(url: str, specs: Sequence[str], name: str | None, cluster: str | None, stop: Stop) -> None:
    """With no `specs`, it offers all that this machine has, or all that the cluster has."""
    link = Link(url, stop)
    name = name or f"{socket.gethostname()[:80]}:{os.getpid()}"
    announce = partial(checked, Announcement, worker=link.secret, name=name, version=VERSION)
    with closing(Nodes(specs, cluster) if cluster else OwnMachine(specs)) as own, suppress(Stopped):
        log("worker started", name=name, url=link.session.url, targets=list(own.targets()))
        while True:
            with stop.welcome():
                announcement = announce(targets=list(targets := own.targets()))
                if not (lease := _offered(link, announcement)):
                    time.sleep(_POLL_SECONDS)
                    continue
            if (key := lease.job.target_key or "") not in targets:
                raise TargetError(f"the service sent a job for {key}")
            Attempt(link, lease, targets[key], own.cluster).run()
    with suppress(ServiceError), closing(link.impatient_session(_FAREWELL_SECONDS)) as session:
        session.send("POST", "/v1/workers/leave", Identity(worker=link.secret))
    log("worker stopped")


def _offered(link: Link, announcement: Announcement) -> Lease | None:
    """A fault in the server over one job must not end every worker that meets it."""
    try:
        return link.session.post(Offer, "/v1/leases", announcement).lease
    except ServiceError as error:
        if error.status != 500:
            raise
        log("no job could be fetched", logging.WARNING, cause=str(error))
        return None
