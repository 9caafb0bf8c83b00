"""What happens around every request: its log line, its metric, and the browser's limits."""

import logging
import time
from http import HTTPMethod

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from metasched.logs import log

from .metrics import Metrics

_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; frame-ancestors 'none'; form-action 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]
_ROUTINE = ("/v1/leases", "/v1/lookups", "/v1/jobs/{id}/heartbeat", "/v1/jobs/{id}/records")


class Observing:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def send_noting(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
            await send(message)

        try:
            await self._app(scope, receive, send_noting)
        finally:
            self._note(scope, status, time.perf_counter() - started)

    def _note(self, scope: Scope, status: int, seconds: float) -> None:
        """Only the route's pattern is kept, since someone may have put a token in the URL."""
        route = getattr(scope.get("route"), "path", "")
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "OTHER"
        self._metrics.requests.labels(method, route, status).observe(seconds)
        is_routine = status < 400 and (method == "GET" or route in _ROUTINE)
        log(
            "request",
            logging.DEBUG if is_routine else logging.INFO,
            method=method,
            route=route,
            status=status,
            milliseconds=round(seconds * 1e3, 1),
            token_id=getattr(scope.get("caller"), "id", None),
        )
