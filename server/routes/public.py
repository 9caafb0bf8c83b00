"""What needs no token: health, metrics, and the dashboard's own files, which hold no data."""

from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse, PlainTextResponse
from sqlalchemy import select

from metasched.database import schema
from metasched.messages.base import Reply
from metasched.version import VERSION

from ..access import service_of
from ..problems import documented

DASHBOARD = Path(__file__).parents[1] / "dashboard"

router = APIRouter(tags=["operation"], responses=documented(503))


class Health(Reply):
    status: str
    version: str


@router.get("/healthz")
def check_health(request: Request) -> Health:
    """503 if the database does not answer."""
    with service_of(request).store.transaction() as connection:
        connection.execute(select(schema.jobs.c.id).limit(1))
    return Health(status="ok", version=VERSION)


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(request: Request) -> PlainTextResponse:
    """In Prometheus's text format."""
    return PlainTextResponse(service_of(request).metrics.text())


@router.get("/", include_in_schema=False)
def get_dashboard() -> FileResponse:
    return FileResponse(DASHBOARD / "index.html")
