"""Who may ask what, how often and how much. All is checked before a body is read."""

import functools
import inspect
import math
import re
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.routing import APIRoute
from sqlalchemy import Select
from starlette.concurrency import run_in_threadpool
from starlette.types import Message

from metasched.database.records.rows import Row
from metasched.database.tokens import VALID_TOKEN, beside_token, digest_of, token_in
from metasched.messages.tokens import Role, TokenInfo

from .problems import documented
from .service import Service

SECURITY_SCHEMES = {"token": {"type": "http", "scheme": "bearer"}}
_KEY = re.compile("[0-9a-f]{64}")


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def caller_of(request: Request) -> TokenInfo:
    caller: TokenInfo = request.scope["caller"]
    return caller


def rows_read_ahead(request: Request) -> list[Row]:
    """Of the router's query `of_key`. There are none if it could not be made at once."""
    return request.scope.get("rows") or []


def router_for(role: Role, tag: str, of_key: Select[Any] | None = None) -> APIRouter:
    """Its routes take this role, or admin.

    A query `of_key` is made for the path's key together with the token's, to save a round trip.
    """
    joined = None if of_key is None else beside_token(of_key)

    class Guarded(APIRoute):
        def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
            options["openapi_extra"] = {"security": [{"token": []}], "x-role": role.value}
            super().__init__(path, _in_one_thread(endpoint), **options)

        def get_route_handler(self) -> Callable[[Request], Any]:
            return _guarded(super().get_route_handler(), role, joined)

    problems = documented(400, 401, 403, 404, 409, 413, 422, 429, 503)
    return APIRouter(prefix="/v1", tags=[tag], route_class=Guarded, responses=problems)


def _in_one_thread(endpoint: Callable[..., Any]) -> Callable[..., Any]:
    """For a plain function, FastAPI would go to a thread a second time, to check its result."""

    @functools.wraps(endpoint)
    async def waiting(**arguments: Any) -> Any:
        return await run_in_threadpool(endpoint, **arguments)

    return endpoint if inspect.iscoroutinefunction(endpoint) else waiting


def _guarded(
    handle: Callable[[Request], Awaitable[Response]], role: Role, of_key: Select[Any] | None
) -> Callable[[Request], Awaitable[Response]]:
    async def guard(request: Request) -> Response:
        service = service_of(request)
        caller = request.scope["caller"] = await authenticate(request, of_key)
        if not caller.role.includes(role):
            raise HTTPException(403, f"this takes the role {role}, and the token has {caller.role}")
        if wait := service.rate_limit.wait_for(caller.id):
            message = f"a token may make {service.settings.rate:g} requests a second"
            raise HTTPException(429, message, {"Retry-After": str(math.ceil(wait))})
        return await handle(_with_body_limit(request, service.settings.max_body_bytes))

    return guard


async def authenticate(request: Request, of_key: Select[Any] | None = None) -> TokenInfo:
    """The database is asked each time, so that a revoked token fails at once on every server."""
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    problem = "send a token, as `Authorization: Bearer <token>`"
    if scheme.lower() == "bearer" and (secret := secret.strip()):
        if caller := await _holder_of(secret, request, of_key):
            return caller
        problem = "the token is unknown or revoked"
    raise HTTPException(401, problem, {"WWW-Authenticate": "Bearer"})


async def _holder_of(secret: str, request: Request, of_key: Select[Any] | None) -> TokenInfo | None:
    service, digest, key = (
        service_of(request),
        digest_of(secret),
        request.path_params.get("key", ""),
    )
    if of_key is not None and _KEY.fullmatch(key):
        rows = request.scope["rows"] = await service.glances.rows(of_key, digest=digest, key=key)
        read: Callable[[Row], TokenInfo] = token_in
    else:
        rows, read = (
            await service.glances.rows(VALID_TOKEN, digest=digest),
            TokenInfo.model_validate,
        )
    if rows is None:
        return await run_in_threadpool(service.tokens.holder_of, secret)
    return read(rows[0]) if rows else None


def _with_body_limit(request: Request, limit: int) -> Request:
    def require_within(size: int) -> None:
        if size > limit:
            raise HTTPException(413, f"a request's body may take {limit} bytes")

    require_within(int(request.headers.get("content-length", 0)))
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        require_within(received)
        return message

    return Request(request.scope, receive)
