"""A submitter's view of a cluster: which slots are there, and how to reach them."""

import asyncio
import logging
import pickle
import time
import warnings
from collections.abc import Coroutine, Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import dask
from distributed import Client
from distributed.scheduler import heartbeat_interval

from metasched.backends.table import BACKEND_MODULES
from metasched.cluster import node
from metasched.cluster.requests import NODE, Reply, Request
from metasched.cluster.settings import checked_address, patience
from metasched.errors import ArgumentError, ClusterError, TargetError, TuningWarning
from metasched.target.target import Target
from metasched.version import VERSION

_Result = TypeVar("_Result")

_SILENCE_SECONDS = 10
_LEAST_SILENT_HEARTBEATS = 5
_LOOK_SECONDS = 0.5
_NAMES_SHOWN = 8


class Offer(NamedTuple):
    """One slot of one node."""

    address: str
    slot: int
    name: str
    target: Target


class Cluster:
    """`where` is an address, or a Dask client or cluster, which stays open. It is thread-safe."""

    def __init__(self, where: Any) -> None:
        self.patience = patience()
        self._is_own = not isinstance(where, Client)
        self._client = _connect(where, self.patience) if self._is_own else where
        if self._client.status != "running" or self._client.asynchronous:
            raise ArgumentError("the Dask client must be open, and not asynchronous")
        self.address = self._client.scheduler.address
        self._offers: list[Offer] = []
        self._heard: dict[str, tuple[float, float]] = {}
        self._refused: dict[str, str] = {}
        self._looked_at = 0.0

    def offers(self) -> list[Offer]:
        """Those of the nodes that have been heard lately. Raises if the scheduler has gone."""
        if time.monotonic() > self._looked_at + _LOOK_SECONDS:
            self._offers = [
                Offer(address, slot, str(worker["name"]), target)
                for address, worker in self._awake(self._workers()).items()
                if NODE in worker and self._accepts(worker)
                for slot, target in enumerate(pickle.loads(worker[NODE]["targets"]))
            ]
            self._looked_at = time.monotonic()
        return self._offers

    def target_for(self, wanted: str | Target, deadline: float) -> Target:
        """`cpu` and `cuda` mean the nodes' own hardware. It waits for a node that has it."""
        give_up, local = min(time.monotonic() + self.patience, deadline), None
        spec = "".join(str(wanted).lower().split())
        with suppress(TargetError):
            local = Target(spec).key
        while True:
            offered = {offer.target.key: offer.target for offer in self.offers()}
            if isinstance(wanted, str) and spec in BACKEND_MODULES and local in offered:
                return offered[local]
            matches = [
                target
                for target in offered.values()
                if spec in (target.key, target.kind, target.hardware_key) or target.key == local
            ]
            if len(matches) == 1:
                return matches[0]
            if matches:
                keys = ", ".join(sorted(target.key for target in matches))
                raise TargetError(f"the nodes have several kinds of {spec}; name one of: {keys}")
            if time.monotonic() > give_up:
                raise self.lacks(spec)
            time.sleep(_LOOK_SECONDS / 2)

    def lacks(self, spec: str, unused: Iterable[str] = ()) -> ClusterError:
        keys = sorted({offer.target.key for offer in self._offers})
        facts = [f"its nodes offer {', '.join(keys)}" if keys else "it has no usable node"]
        facts += [*self._refused.values(), *unused][:_NAMES_SHOWN]
        return ClusterError(
            f"the cluster at {self.address} has no node for {spec}: {'; '.join(facts)}. "
            f"Start one with `metasched node {self.address}`"
        )

    def ask(self, offer: Offer, request: Request) -> Future[Reply]:
        """Cancelling the future withdraws the task."""

        async def exchange() -> Reply:
            # A user's example arrays go to each node once, which is as it should be.
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
                task = self._client.submit(
                    node.serve, offer.slot, request, workers=[offer.address], pure=False
                )
            # As a value, an error that nobody waits for any more is not logged.
            fetch = asyncio.gather(task, return_exceptions=True)
            try:
                # Dask shares one fetch among tasks. Cancelled, it can fail all later ones too.
                reply: Reply | BaseException = (await asyncio.shield(fetch))[0]
            finally:
                task.release()
            if isinstance(reply, BaseException):
                raise reply
            return reply

        return self._start(exchange())

    def withdraw(self, offer: Offer, session: str, *, for_good: bool) -> Future[None]:
        """Not a task, since one for a node that has gone would wait for ever."""

        async def exchange() -> None:
            with suppress(Exception):  # The node forgets the session by itself, later.
                arguments = offer.slot, session, for_good
                await self._client.run(node.withdraw, *arguments, workers=[offer.address])

        return self._start(exchange())

    def close(self) -> None:
        if self._is_own:
            with suppress(TimeoutError):
                self._client.close(timeout=1)

    def _start(self, work: Coroutine[Any, Any, _Result]) -> Future[_Result]:
        return asyncio.run_coroutine_threadsafe(work, self._client.loop.asyncio_loop)

    def _workers(self) -> dict[str, Any]:
        async def ask() -> dict[str, Any]:
            if self._client.status != "running":
                raise ConnectionError
            workers: dict[str, Any] = (await self._client.scheduler.identity(n_workers=-1))[
                "workers"
            ]
            return workers

        try:
            return self._start(asyncio.wait_for(ask(), self.patience)).result(self.patience + 1)
        except (OSError, RuntimeError, AttributeError):
            message = f"the scheduler at {self.address} has gone; every record so far is stored"
            raise ClusterError(message) from None

    def _awake(self, workers: dict[str, Any]) -> dict[str, Any]:
        """Dask itself waits five minutes for a frozen worker. Only our own clock is read."""
        now, before, heard = time.monotonic(), self._heard, {}
        next_due = now + _silence_limit(self.patience, len(workers))
        for address, worker in workers.items():
            beat, due = before.get(address, (None, next_due))
            heard[address] = worker["last_seen"], due if beat == worker["last_seen"] else next_due
        self._heard = heard
        return {each: workers[each] for each, (_, due) in heard.items() if now < due}

    def _accepts(self, worker: dict[str, Any]) -> bool:
        name, version = str(worker["name"]), worker[NODE]["version"]
        if version != VERSION and name not in self._refused:
            self._refused[name] = f"node {name!r} has metasched {version}, not {VERSION}"
            warnings.warn(f"{self._refused[name]}, so it is refused", TuningWarning, stacklevel=2)
        return bool(version == VERSION)


def _silence_limit(patience: float, worker_count: int) -> float:
    """Never less than a few heartbeats. Dask slows those as it gains workers, nodes or not."""
    wanted = min(_SILENCE_SECONDS, patience / 3)
    return max(wanted, _LEAST_SILENT_HEARTBEATS * heartbeat_interval(worker_count))


def _connect(where: Any, timeout: float) -> Any:
    if not isinstance(where, str) and not hasattr(where, "scheduler_address"):
        raise ArgumentError(f"cluster must be an address or a Dask client, not {where!r}")
    address = checked_address(where) if isinstance(where, str) else where
    # What goes wrong is reported once, as an error.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        return Client(address, timeout=timeout, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, RuntimeError, TypeError) as error:
        raise ClusterError(f"cannot reach the scheduler at {where}: {error}") from None
