"""Taking jobs from workers that have gone silent."""

import asyncio
import logging

from starlette.concurrency import run_in_threadpool

from metasched.logs import log, surviving

from .service import Service


async def reap_for_ever(service: Service) -> None:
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
