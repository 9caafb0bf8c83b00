"""A service that tunes what compiles miss, and for which no compile waits long.

Each request runs in a thread. A late one goes on there, and its answer serves a later one.
"""

import logging
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from pydantic import ValidationError

from metasched.cache import recalled, remember
from metasched.database.protocol import StoredTarget
from metasched.errors import Error
from metasched.logs import log
from metasched.messages.jobs import Demand, Demanded
from metasched.messages.lookups import FoundRecords, LookedUp, LookUp
from metasched.messages.targets import TargetInfo
from metasched.record import IN_MODEL, Conditions, Record
from metasched.remote.database import RemoteDatabase
from metasched.remote.session import Session
from metasched.workload import Workload

_Answer = TypeVar("_Answer")
_Kept = TypeVar("_Kept", FoundRecords, TargetInfo)

_WAIT_SECONDS = 1.0
_MOST_UNANSWERED = 4
_MOST_HELD = 4096


@dataclass
class _Contact:
    """With one service. While it `is_silent`, nobody waits for it."""

    is_silent: bool = False
    unanswered: set[Future[Any]] = field(default_factory=set)
    told: set[str] = field(default_factory=set)


_contacts: dict[str, _Contact] = {}
# What was last fetched, for a process that has no cache on disk.
_held: OrderedDict[tuple[str, ...], bytes] = OrderedDict()
_held_lock = threading.Lock()


def _forget_the_parents_threads() -> None:
    """In a forked process, their requests would never end, nor their lock be released."""
    global _held_lock
    _contacts.clear()
    _held_lock = threading.Lock()


os.register_at_fork(after_in_child=_forget_the_parents_threads)


class OnDemandDatabase(RemoteDatabase):
    """For one compile. Whatever goes wrong with the service is logged once, and never raised."""

    def __init__(self, session: Session) -> None:
        session.patience = 0
        super().__init__(session, is_for_compiling=True)
        self._contact = _contacts.setdefault(session.url, _Contact())
        self._requests: list[Future[Any]] = []
        self._demanded: tuple[Future[Any], float] | None = None

    def ranked(
        self, workload: Workload, target_key: str, limit: int, conditions: Conditions = IN_MODEL
    ) -> list[Record]:
        rank = partial(super().ranked, workload, target_key, limit, conditions)
        return self._answer(self._start(rank)) or []

    def stored_target(self, target_key: str) -> StoredTarget | None:
        info = self._last(TargetInfo, target_key)
        return StoredTarget(info.description, info.cost_model) if info else None

    def demand(self, wanted: Callable[[], object]) -> None:
        try:
            body = wanted()
        except Error as error:
            return self._tell(f"it cannot be asked to tune: {error}")
        assert isinstance(body, Demand)
        if request := self._start(partial(self.session.post, Demanded, "/v1/demands", body)):
            self._demanded = request, time.monotonic()
        return None

    def close(self) -> None:
        """The demand has had the time of the compile. A program that ends now must not lose it."""
        if self._demanded:
            request, sent_at = self._demanded
            self._answer(request, time.monotonic() - sent_at)

        def close_when_done() -> None:
            wait(self._requests)
            self.session.close()

        threading.Thread(target=close_when_done, daemon=True).start()

    def _look_up(self, workloads: Sequence[Workload], wanted: LookUp) -> LookedUp:
        scope, fetch = (wanted.target_key, str(wanted.in_model)), super()._look_up

        def fetch_and_keep() -> LookedUp:
            answer = fetch(workloads, wanted)
            for key, found in zip(wanted.keys, answer.found, strict=True):
                self._keep(found, key, *scope)
            if answer.target:
                self._keep(answer.target, wanted.target_key)
            return answer

        if answer := self._answer(self._start(fetch_and_keep)):
            return answer
        last = [self._last(FoundRecords, key, *scope) for key in wanted.keys]
        return LookedUp(found=[each or FoundRecords() for each in last])

    def _start(self, call: Callable[[], _Answer]) -> Future[_Answer] | None:
        contact, request = self._contact, Future[_Answer]()
        if contact.is_silent and len(contact.unanswered) >= _MOST_UNANSWERED:
            return None

        def run() -> None:
            started = time.monotonic()
            try:
                answer = call()
            except Exception as error:
                contact.is_silent = time.monotonic() - started > _WAIT_SECONDS
                request.set_exception(error)
            else:
                contact.is_silent = False
                request.set_result(answer)
            contact.unanswered.discard(request)

        contact.unanswered.add(request)
        self._requests.append(request)
        threading.Thread(target=run, daemon=True).start()
        return request

    def _answer(self, request: Future[_Answer] | None, waited: float = 0) -> _Answer | None:
        if request is None:
            return None
        try:
            return request.result(0 if self._contact.is_silent else max(_WAIT_SECONDS - waited, 0))
        except TimeoutError:
            self._contact.is_silent = not request.done()
            self._tell(f"{self.session.url} has not answered within {_WAIT_SECONDS:g} s")
        except Error as error:
            self._tell(str(error))
        return None

    def _tell(self, problem: str) -> None:
        """In the log and not as a warning, which a program may treat as an error."""
        if problem not in self._contact.told:
            self._contact.told.add(problem)
            log(f"metasched: going on without the tuning service: {problem}", logging.WARNING)

    def _keep(self, answer: FoundRecords | TargetInfo, *subject: str) -> None:
        key, content = self._key_of(subject), answer.model_dump_json().encode()
        with _held_lock:
            is_new = _held.pop(key, None) != content
            _held[key] = content
            while len(_held) > _MOST_HELD:
                _held.popitem(last=False)
        if is_new and recalled(key) != content:
            remember(key, content)

    def _last(self, kind: type[_Kept], *subject: str) -> _Kept | None:
        key = self._key_of(subject)
        with suppress(ValidationError):
            return kind.model_validate_json(recalled(key) or _held.get(key, b""))
        return None

    def _key_of(self, subject: Sequence[str]) -> tuple[str, ...]:
        return "last fetched", self.session.url, *subject
