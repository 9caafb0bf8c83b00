"""Taking jobs from workers that have gone silent."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.concurrency import run_in_threadpool

from metasched.logs import log, surviving

from .service import Service


@asynccontextmanager
async def reaping(service: Service) -> AsyncIterator[None]:
    task = asyncio.create_task(_reap_for_ever(service))
    try:
        yield
    finally:
        task.cancel()


async def _reap_for_ever(service: Service) -> None:
    """After the server's or the database's absence, workers get a whole lease to call again."""
    lease = service.settings.policy.lease_seconds
    while True:
        await asyncio.sleep(lease)
        with surviving("reaping failed"):
            while True:
                for id in await run_in_threadpool(service.leases.reap):
                    service.metrics.lapses.inc()
                    log("lease lapsed", logging.WARNING, job=id)
                await asyncio.sleep(lease / 10)
