"""Running the service under uvicorn."""

import asyncio
import gc
import ipaddress
import logging
import os
import shlex
import socket
import sys
from contextlib import closing
from pathlib import Path

import uvicorn

from metasched.database.connect import connect_lasting
from metasched.database.queue.rows import Policy
from metasched.errors import ServiceError
from metasched.logs import log
from metasched.messages.tokens import NewToken, Role

from .app import create_app
from .own_worker import OwnWorker
from .refreshing import describe_old_workloads
from .service import Service, Settings

_GRACE_SECONDS = 5
# Longer than httpx keeps an idle connection, so that the client is the one to close it.
_KEEPALIVE_SECONDS = 30
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def serve(
    database: str | None,
    host: str,
    port: int,
    *,
    policy: Policy,
    rate: float,
    max_body_bytes: int,
    with_worker: bool,
    trains: bool = True,
) -> None:
    with closing(_listen(host, port)) as listener, connect_lasting(database) as store:
        describe_old_workloads(store)
        service = Service(store, Settings(policy, rate, max_body_bytes, trains))
        url = _url_of(listener)
        config = uvicorn.Config(
            create_app(service),
            log_config=None,
            access_log=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=_KEEPALIVE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        log("serving", url=url, database=str(store.location).strip("'"))
        print(f"metasched is serving at {url}", *_how_to_get_in(service), sep="\n", flush=True)
        worker = OwnWorker(url, service.tokens) if with_worker else None
        # A batch of traces is a great many small lists, in which the collector would find nothing.
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        _Server(config, service, worker).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service, worker: OwnWorker | None) -> None:
        super().__init__(config)
        self._service, self._worker = service, worker

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._worker:
            await asyncio.to_thread(self._worker.stop)
        self._service.is_stopping = True
        await super().shutdown(sockets)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, TypeError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ServiceError(f"cannot listen on {host} port {port}: {cause}") from None
    # Connections inherit it. Without, a reply's second part waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        log("listening beyond loopback; tokens need TLS in front of this", logging.WARNING)
    return listener


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def _how_to_get_in(service: Service) -> list[str]:
    """A token is shown only on a terminal. Anywhere else, the output is likely a log."""
    if service.tokens.admit_a_person():
        return []
    if sys.stdout.isatty():
        token = service.tokens.create(NewToken(role=Role.ADMIN, name="first")).token
        heading = "This admin token is shown only once. It also opens the dashboard."
        return [heading, f"  export METASCHED_TOKEN={token}"]
    address = service.store.location.address
    where = shlex.quote(os.fspath(address)) if isinstance(address, Path) else "<the same URL>"
    return [
        "Nobody has a token yet. Make one, which also opens the dashboard:",
        f"  export METASCHED_TOKEN=$(metasched token create --role admin --database {where})",
    ]
