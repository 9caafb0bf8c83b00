"""Every error as `application/problem+json`."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from metasched.database.refusals import ConflictError, MismatchError, NotFoundError, QueueFullError
from metasched.errors import DatabaseError, WorkloadError
from metasched.logs import log
from metasched.messages.base import Problem, explain

_MEDIA_TYPE = "application/problem+json"
_STATUSES: dict[type[Exception], int] = {
    NotFoundError: 404,
    ConflictError: 409,
    MismatchError: 422,
    WorkloadError: 422,
}


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {_MEDIA_TYPE: {"schema": Problem.model_json_schema()}}
    return {each: {"description": HTTPStatus(each).phrase, "content": content} for each in statuses}


def answer_with_problems(app: FastAPI) -> None:
    for kind in (HTTPException, RequestValidationError, WorkloadError, DatabaseError, Exception):
        app.add_exception_handler(kind, _answer)


async def _answer(_: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            return _problem(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            return _problem(422, explain(list(error.errors())))
        case QueueFullError():
            return _problem(429, str(error), {"Retry-After": "60"})
        case _ if known := [code for kind, code in _STATUSES.items() if isinstance(error, kind)]:
            return _problem(known[0], str(error))
        case DatabaseError():
            # Where the database is, is for the log alone.
            log("database failed", logging.ERROR, cause=str(error))
            return _problem(503, "the service cannot use its database", {"Retry-After": "1"})
        case _:
            return _problem(500, "this is a bug in metasched; the server's log has more")


def _problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    shown = detail[:2000].encode(errors="backslashreplace").decode()
    body = {"title": HTTPStatus(status).phrase, "status": status, "detail": shown}
    return Response(json.dumps(body), status, headers, _MEDIA_TYPE)
