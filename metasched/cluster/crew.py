"""The slots that work for one search, as they come and go."""

import secrets
import time
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field

from distributed import KilledWorker
from distributed.client import FutureCancelledError

from metasched.cluster.connection import Cluster, Offer
from metasched.cluster.requests import Prepare, Reply, Request, UnknownSessionError
from metasched.errors import ArgumentError, BoundsError, TuningWarning

# One search cannot propose enough for more. The rest are left to other searches.
_MOST_MEMBERS = 64
_MOST_DROPOUTS = 5
_POLL_SECONDS = 0.25
_PARTING_SECONDS = 1


@dataclass(eq=False)
class Member:
    """`lookahead` is 0 until it has its data."""

    offer: Offer
    session: str = field(default_factory=lambda: secrets.token_hex(8))
    asked: dict[Future[Reply], Request] = field(default_factory=dict)
    lookahead: int = 0
    trials_since_control: int | None = None


class Crew:
    """`prepare` makes a session's first request. `on_leave` is told of a member that leaves."""

    def __init__(
        self,
        cluster: Cluster,
        key: str,
        prepare: Callable[[str], Prepare],
        on_leave: Callable[[Member], None],
    ) -> None:
        self._cluster, self._key, self._prepare, self._on_leave = cluster, key, prepare, on_leave
        self._members: dict[Offer, Member] = {}
        self._aside: dict[Offer, str] = {}
        self._dropouts: Counter[Offer] = Counter()
        self._alone_since = time.monotonic()

    @property
    def ready(self) -> list[Member]:
        return [member for member in self._members.values() if member.lookahead]

    def ask(self, member: Member, request: Request) -> None:
        member.asked[self._cluster.ask(member.offer, request)] = request

    def muster(self) -> None:
        """Raises if there has been nobody for too long."""
        offers = [
            offer
            for offer in self._cluster.offers()
            if offer.target.key == self._key and offer not in self._aside
        ]
        for offer in self._members.keys() - offers:
            self._dismiss(self._members[offer])
        new = [offer for offer in offers if offer not in self._members]
        room = min(len(new), _MOST_MEMBERS - len(self._members))
        for offer in secrets.SystemRandom().sample(new, room):
            member = self._members[offer] = Member(offer)
            self.ask(member, self._prepare(member.session))
        if self._members:
            self._alone_since = time.monotonic()
        elif time.monotonic() > self._alone_since + self._cluster.patience:
            self.require_somebody()

    def require_somebody(self) -> None:
        if not self._members:
            raise self._cluster.lacks(self._key, self._aside.values())

    def replies(self, deadline: float) -> list[tuple[Member, Request, Reply]]:
        """Those that have come, after a short wait for the first."""
        asked = {future: member for member in self._members.values() for future in member.asked}
        timeout = max(min(_POLL_SECONDS, deadline - time.monotonic()), 0)
        if not asked:
            time.sleep(timeout)
        answered = []
        for future in wait(asked, timeout, FIRST_COMPLETED).done:
            member = asked[future]
            if self._members.get(member.offer) is member and (reply := self._take(member, future)):
                member.lookahead = max(member.lookahead, reply.lookahead)
                answered.append((member, member.asked.pop(future), reply))
        return answered

    def set_aside(self, member: Member, reason: str) -> None:
        self._aside[member.offer] = told = f"node {member.offer.name!r} is set aside: {reason}"
        warnings.warn(told, TuningWarning, stacklevel=2)
        self._dismiss(member)

    def withdraw_all(self) -> None:
        for member in self.ready:
            if member.asked:
                self._cluster.withdraw(member.offer, member.session, for_good=False)
            while member.asked:
                member.asked.popitem()[0].cancel()

    def close(self) -> None:
        wait([self._dismiss(member) for member in list(self._members.values())], _PARTING_SECONDS)

    def _take(self, member: Member, future: Future[Reply]) -> Reply | None:
        error = UnknownSessionError() if future.cancelled() else future.exception()
        match error:
            case None:
                if not isinstance(member.asked[future], Prepare):
                    del self._dropouts[member.offer]
                return future.result()
            case UnknownSessionError() | KilledWorker() | FutureCancelledError() | OSError():
                self._drop_out(member, error)
            case ArgumentError() | BoundsError():  # The data is unfit, on any node.
                raise error from None
            case _:
                self.set_aside(member, str(error) or type(error).__name__)
        return None

    def _drop_out(self, member: Member, error: BaseException) -> None:
        """If it is still there, it joins again, but not for ever."""
        self._dropouts[member.offer] += 1
        if self._dropouts[member.offer] < _MOST_DROPOUTS:
            self._dismiss(member)
        else:
            self.set_aside(member, f"it dropped out {_MOST_DROPOUTS} times running: {error!r}")

    def _dismiss(self, member: Member) -> Future[None]:
        del self._members[member.offer]
        self._on_leave(member)
        while member.asked:
            member.asked.popitem()[0].cancel()
        return self._cluster.withdraw(member.offer, member.session, for_good=True)
