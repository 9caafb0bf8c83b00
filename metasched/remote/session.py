"""Requests to a tuning service. Each may safely be repeated, so all are retried."""

import itertools
import math
import os
import random
import re
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from metasched.errors import ArgumentError, ServiceError
from metasched.messages.base import Page, Problem
from metasched.version import VERSION

_Reply = TypeVar("_Reply", bound=BaseModel)

_FIRST_DELAY, _LONGEST_DELAY = 0.1, 4
# A URL that has never answered is more likely mistyped than down for a moment.
_PATIENCE_WITH_STRANGERS = 2
_SHORTEST_TIMEOUT = 1
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_PAGE = 250


class Session:
    """`timeout` is for one request, and `patience` for all its retries, which `pause` spaces.

    `pause` is given the seconds to wait, the error, and the seconds that the failed request took.
    """

    def __init__(
        self,
        url: str,
        token: str | None = None,
        *,
        timeout: float = 30,
        patience: float = 30,
        pause: Callable[[float, ServiceError, float], None] = lambda wait, *_: time.sleep(wait),
    ) -> None:
        address, self._token = _checked_url(url), _checked_token(token)
        self.url, self._pause = str(address).rstrip("/"), pause
        self.timeout, self.patience = timeout, patience
        self._has_answered = math.isinf(patience)
        self._http = httpx.Client(
            base_url=address,
            trust_env=address.scheme == "https" or address.host not in _LOOPBACK,
            headers={
                "Authorization": f"Bearer {self._token}",
                "User-Agent": f"metasched/{VERSION}",
            },
        )

    def get(self, reply: type[_Reply], path: str, **query: Any) -> _Reply:
        return self.parsed(reply, self.send("GET", path, query=query).content)

    def post(self, reply: type[_Reply], path: str, body: BaseModel | None = None) -> _Reply:
        return self.parsed(reply, self.send("POST", path, body).content)

    def items(
        self, item: type[_Reply], path: str, most: int | None = None, **query: Any
    ) -> Iterator[_Reply]:
        """Those of every page, fetched as they are asked for."""
        page_type: Any = Page.__class_getitem__(item)

        def pages() -> Iterator[_Reply]:
            page = self.get(page_type, path, **query, limit=min(most or _PAGE, _PAGE))
            yield from page.items
            while page.next is not None:
                page = self.get(page_type, path, **query, limit=_PAGE, cursor=page.next)
                yield from page.items

        return itertools.islice(pages(), most)

    def lines(self, path: str) -> Iterator[str]:
        """A reply that comes bit by bit. If it breaks off, the `ServiceError` has no status."""
        response = self.send("GET", path, stream=True)
        try:
            yield from response.iter_lines()
        except httpx.HTTPError as error:
            raise self._unreachable(error) from None
        finally:
            response.close()

    def send(
        self,
        method: str,
        path: str,
        body: BaseModel | None = None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        stream: bool = False,
        deadline: float = math.inf,
    ) -> httpx.Response:
        """`deadline`, a value of `time.monotonic`, cuts both the time-out and the patience."""
        started, delay = time.monotonic(), _FIRST_DELAY
        request = self._http.build_request(
            method,
            path,
            content=body.model_dump_json() if body else None,
            params={name: value for name, value in (query or {}).items() if value is not None},
            headers={"Content-Type": "application/json", **(headers or {})},
            timeout=min(self.timeout, max(deadline - started, _SHORTEST_TIMEOUT)),
        )
        while True:
            sent_at, wait = time.monotonic(), delay * random.uniform(0.5, 1)
            try:
                response = self._http.send(request, stream=stream)
                self._has_answered = True
                if response.is_success:
                    return response
                response.read()
            except httpx.HTTPError as cause:
                error = self._unreachable(cause)
                if _is_untrusted(cause):
                    raise error from None
            else:
                error = self._refusal(response)
                if not is_passing(error):
                    raise error
                asked = response.headers.get("Retry-After", "")
                wait = max(wait, int(asked) if asked.isdecimal() else 0)
            patience = self.patience if self._has_answered else _PATIENCE_WITH_STRANGERS
            if time.monotonic() + wait > min(started + min(patience, self.patience), deadline):
                raise error
            self._pause(wait, error, time.monotonic() - sent_at)
            delay = min(2 * delay, _LONGEST_DELAY)

    def parsed(self, reply: type[_Reply], content: bytes | str) -> _Reply:
        try:
            return reply.model_validate_json(content)
        except ValidationError:
            raise ServiceError(
                f"{self.url} did not answer as a metasched service does", 200
            ) from None

    def close(self) -> None:
        self._http.close()

    def _unreachable(self, cause: httpx.HTTPError) -> ServiceError:
        return ServiceError(f"cannot reach {self.url}: {str(cause) or type(cause).__name__}")

    def _refusal(self, response: httpx.Response) -> ServiceError:
        try:
            detail = Problem.model_validate_json(response.content).detail
        except ValidationError:
            detail = f"{response.reason_phrase}; is it a metasched service?"
        return ServiceError(
            f"{self.url} answered {response.status_code}: {detail}", response.status_code
        )


def is_passing(error: ServiceError) -> bool:
    """Whether the same request may succeed later."""
    return error.status in (None, 429, 502, 503, 504)


def is_denial(error: BaseException) -> bool:
    """Whether the token is at fault, so that no other request would fare better."""
    return isinstance(error, ServiceError) and error.status in (401, 403)


def _is_untrusted(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _checked_url(url: object) -> httpx.URL:
    """The text is never shown, as it may hold a secret."""
    try:
        address = httpx.URL(url.strip() if isinstance(url, str) else "")
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise ArgumentError("a service's URL looks like http://host:8000 or https://host")
    if address.userinfo or address.query or address.fragment:
        raise ArgumentError("a service's URL takes no user or query; set METASCHED_TOKEN instead")
    return address


def _checked_token(token: object) -> str:
    text = os.environ.get("METASCHED_TOKEN", "") if token is None else token
    text = text.removeprefix("\ufeff").strip() if isinstance(text, str) else None
    if text == "":
        raise ServiceError(
            "a service needs a token: set METASCHED_TOKEN to one from `metasched token create`", 401
        )
    if text is None or not re.fullmatch(r"[!-~]{1,200}", text):
        raise ArgumentError("a token is one word of ASCII, as `metasched token create` prints it")
    return text
