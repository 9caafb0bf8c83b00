"""`METASCHED_ON_DEMAND`, which makes every compile tell a service of what it misses."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from metasched.errors import ArgumentError

if TYPE_CHECKING:
    from metasched.storage.open import DatabaseLocation

_ON, _OFF = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")


def for_compiling(database: DatabaseLocation) -> DatabaseLocation:
    """The same, unless the variable is set and this is a service, or was left to the default."""
    setting = os.environ.get("METASCHED_ON_DEMAND", "").strip()
    if setting.lower() in _OFF:
        return database
    from metasched.storage.open import service_url

    if not (setting.lower() in _ON or service_url(setting)):
        raise ArgumentError("METASCHED_ON_DEMAND must be 1, 0, or a service's URL")
    if database is not None:
        url = service_url(database)
    elif not (url := _default_url(setting)):
        raise ArgumentError("METASCHED_ON_DEMAND needs a service: set METASCHED_URL to its URL")
    return database if url is None else on_demand_at(url)


def on_demand_at(url: str) -> DatabaseLocation:
    """For one compile, which closes it."""
    from metasched.remote.on_demand import OnDemandDatabase
    from metasched.remote.session import Session

    return OnDemandDatabase(Session(url))


def _default_url(setting: str) -> str | None:
    from metasched.storage.open import service_url

    places = setting, None, os.environ.get("METASCHED_URL", "")
    return next(filter(None, map(service_url, places)), None)
