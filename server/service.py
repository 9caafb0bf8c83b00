"""All that a request can reach."""

from dataclasses import dataclass

from metasched.database.jobs import Jobs, Policy
from metasched.database.leases import Leases
from metasched.database.library import Library
from metasched.database.sql import SqlDatabase
from metasched.database.tokens import Tokens

from .metrics import Metrics
from .rates import RateLimit


@dataclass(frozen=True, slots=True)
class Settings:
    """`rate` is the requests a second that one server process allows each token."""

    policy: Policy
    rate: float
    max_body_bytes: int


class Service:
    def __init__(self, store: SqlDatabase, settings: Settings) -> None:
        self.store, self.settings = store, settings
        self.tokens, self.library = Tokens(store), Library(store)
        self.jobs, self.leases = Jobs(store, settings.policy), Leases(store, settings.policy)
        self.rate_limit, self.metrics = RateLimit(settings.rate), Metrics(self.jobs)
        self.is_stopping = False
