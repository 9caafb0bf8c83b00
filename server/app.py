"""The application: routes, errors and middleware, put together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from metasched.version import VERSION

from .access import SECURITY_SCHEMES
from .observing import Observing
from .problems import answer_with_problems
from .reaping import reap_for_ever
from .refreshing import refresh_for_ever
from .routes import administration, jobs, leases, lookups, public, submissions, targets, workloads
from .service import Service
from .training import train_for_ever

# Routes are tried in this order, so the most asked come first.
_ROUTERS = (
    lookups.reading,
    submissions.submitting,
    jobs.submitting,
    jobs.reading,
    workloads.submitting,
    workloads.reading,
    targets.submitting,
    targets.reading,
    targets.working,
    leases.working,
    administration.reading,
    administration.administering,
    public.router,
)


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="metasched",
        summary="Tuning jobs, and a shared database of best schedules.",
        description="Each operation's `x-role` is the role that it takes, unless that is admin.",
        version=VERSION,
        lifespan=lambda _: _in_the_background(service),
        generate_unique_id_function=lambda route: route.name,
        # FastAPI's own pages load their scripts from elsewhere.
        docs_url=None,
        redoc_url=None,
    )
    app.state.service = service
    for router in _ROUTERS:
        app.include_router(router)
    app.mount(
        "/dashboard",
        StaticFiles(directory=public.DASHBOARD, packages=[("metasched.report", "static")]),
    )
    app.add_middleware(Observing, metrics=service.metrics)
    answer_with_problems(app)
    app.openapi()["components"]["securitySchemes"] = SECURITY_SCHEMES
    return app


@asynccontextmanager
async def _in_the_background(service: Service) -> AsyncIterator[None]:
    loops = reap_for_ever(service), refresh_for_ever(service.store)
    tasks = [asyncio.create_task(each) for each in loops]
    if service.settings.trains:
        interval = service.settings.policy.lease_seconds
        tasks.append(asyncio.create_task(train_for_ever(service.store, interval)))
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        service.glances.close()
