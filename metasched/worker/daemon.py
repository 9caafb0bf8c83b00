"""Asking for jobs until told to stop."""

import os
import socket
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial

from metasched.errors import ServiceError
from metasched.logs import log, log_error
from metasched.messages.additions import WORKER_VERSION
from metasched.messages.base import checked
from metasched.messages.jobs import Announcement, Identity, Offer
from metasched.remote.session import is_denial
from metasched.runner.spares import keeping_processes
from metasched.worker.attempt import Attempt
from metasched.worker.link import Link
from metasched.worker.resources import Nodes, OwnMachine
from metasched.worker.stopping import Stop, Stopped

_POLL_SECONDS = 0.5
_FAREWELL_SECONDS = 2


def work(url: str, specs: Sequence[str], name: str | None, cluster: str | None, stop: Stop) -> None:
    """With no `specs`, it offers all that this machine has, or all that the cluster has.

    Once the service has answered it, only a signal or a denied token ends it.
    """
    link = Link(url, stop)
    name = name or f"{socket.gethostname()[:80]}:{os.getpid()}"
    announce = partial(checked, Announcement, worker=link.secret, name=name, version=WORKER_VERSION)
    with closing(Nodes(specs, cluster) if cluster else OwnMachine(specs)) as own, suppress(Stopped):
        log("worker started", name=name, url=link.session.url, targets=list(own.targets()))
        has_been_answered = False
        while True:
            try:
                # A model's slices are short, and starting processes would take a part of each.
                with keeping_processes():
                    while True:
                        with stop.welcome():
                            announcement = announce(targets=list(targets := own.targets()))
                            lease = link.session.post(Offer, "/v1/leases", announcement).lease
                        has_been_answered = True
                        if not lease:
                            break
                        Attempt(link, lease, own.cluster).run(targets)
            except Exception as error:
                if is_denial(error) or (_may_be_a_wrong_option(error) and not has_been_answered):
                    raise
                log_error("no job could be done", error)
            with stop.welcome():
                time.sleep(_POLL_SECONDS)
    with suppress(ServiceError), closing(link.impatient_session(_FAREWELL_SECONDS)) as session:
        session.send("POST", "/v1/workers/leave", Identity(worker=link.secret))
    log("worker stopped")


def _may_be_a_wrong_option(error: Exception) -> bool:
    """A 500 is a fault in the server over one job, which must not end each worker that meets it."""
    return not (isinstance(error, ServiceError) and error.status == 500)
