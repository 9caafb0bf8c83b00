"""Keeping up to date what a server derives from the records."""

import asyncio

from starlette.concurrency import run_in_threadpool

from metasched.database.records.leaders import refresh_some
from metasched.database.records.sql import SqlDatabase
from metasched.database.records.writing import describe_workloads
from metasched.logs import surviving

# A search sends several records a second, and each would undo the work.
_QUIET_SECONDS = 0.5
_DESCRIBED_AT_ONCE = 64


def describe_old_workloads(store: SqlDatabase) -> None:
    """It takes a few milliseconds for each, once after an upgrade."""
    is_done = False
    while not is_done:
        with store.transaction(write=True) as connection:
            is_done = not describe_workloads(connection, _DESCRIBED_AT_ONCE)


async def refresh_for_ever(store: SqlDatabase) -> None:
    while True:
        with surviving("refreshing failed"):
            while await run_in_threadpool(refresh_some, store, _QUIET_SECONDS):
                pass
        await asyncio.sleep(_QUIET_SECONDS)
