"""All that a request can reach."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from starlette.concurrency import run_in_threadpool

from metasched.database.queue.jobs import Jobs, Policy
from metasched.database.queue.leases import Leases
from metasched.database.records.library import Library
from metasched.database.records.sql import SqlDatabase
from metasched.database.tokens import Tokens

from .metrics import Metrics
from .rates import RateLimit

_Found = TypeVar("_Found")

# A request that waits holds a thread and a connection, and its 503 should come before the caller
# gives up. The database is migrated earlier, with the usual patience.
_LOCK_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Settings:
    """`rate` is the requests a second that one server process allows each token."""

    policy: Policy
    rate: float
    max_body_bytes: int
    trains: bool = False


class Service:
    def __init__(self, store: SqlDatabase, settings: Settings) -> None:
        store.limit_lock_waits(_LOCK_SECONDS)
        self.store, self.settings = store, settings
        self.tokens, self.library = Tokens(store), Library(store)
        self.jobs, self.leases = Jobs(store, settings.policy), Leases(store, settings.policy)
        self.rate_limit, self.metrics = RateLimit(settings.rate), Metrics(self.jobs)
        self.is_stopping = False

    async def look_up(self, read: Callable[..., _Found], *arguments: Any) -> _Found:
        """For a read of a few indexed rows. On SQLite it waits for nobody, so it stays in the loop.

        Handing it to a thread, which then competes for the GIL, would take longer than the read.
        """
        if self.store.is_in_process:
            return read(*arguments)
        return await run_in_threadpool(read, *arguments)
