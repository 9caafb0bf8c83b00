"""All that a request can reach."""

from dataclasses import dataclass

from metasched.database.queue.jobs import Jobs
from metasched.database.queue.leases import Leases
from metasched.database.queue.rows import Policy
from metasched.database.queue.submitting import Submissions
from metasched.database.records.library import Library
from metasched.database.records.lookups import LookUps
from metasched.database.records.sql import SqlDatabase
from metasched.database.tokens import Tokens

from .metrics import Metrics
from .rates import RateLimit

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
        self.store, self.settings, self.glances = store, settings, store.glances()
        self.tokens, self.library = Tokens(store), Library(store)
        self.jobs, self.leases = Jobs(store, settings.policy), Leases(store, settings.policy)
        self.submissions, self.look_ups = Submissions(store, settings.policy), LookUps(store)
        self.rate_limit, self.metrics = RateLimit(settings.rate), Metrics(self.jobs)
        self.is_stopping = False
