"""`metasched node`: a Dask worker that is quiet enough to time kernels beside."""

import asyncio
import logging
import signal
from collections.abc import Sequence

import dask
from distributed import Worker

from metasched.cluster.node import NodePlugin
from metasched.cluster.settings import checked_address, patience
from metasched.cluster.slot import Slot
from metasched.errors import ClusterError
from metasched.logs import log

_QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
}


def run_node(address: str, slots: Sequence[Slot], host: str | None, name: str | None) -> None:
    """Until SIGTERM or SIGINT. Raises `ClusterError` if the scheduler is absent, or goes."""
    logging.getLogger("distributed").handlers.clear()
    logging.getLogger("distributed").setLevel(logging.WARNING)
    logging.getLogger("distributed").propagate = True
    with dask.config.set(_QUIET):
        asyncio.run(_run(checked_address(address), slots, host, name))


async def _run(address: str, slots: Sequence[Slot], host: str | None, name: str | None) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    work = asyncio.create_task(_work(address, slots, host, name))
    work.add_done_callback(lambda _: stop.set())
    await stop.wait()
    if work.done():
        work.result()
    log("node stopped")


async def _work(address: str, slots: Sequence[Slot], host: str | None, name: str | None) -> None:
    try:
        worker = Worker(
            address,
            host=host,
            name=name,
            nthreads=1,
            memory_limit=0,
            dashboard=False,
            dashboard_address="127.0.0.1:0",
            death_timeout=patience(),
        )
        NodePlugin(slots).install(worker)
        await worker
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        cause = error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error
        reason = f"no answer in {patience():g} s" if isinstance(cause, TimeoutError) else cause
        raise ClusterError(f"cannot join the scheduler at {address}: {reason}") from None
    log("node started", name=worker.name, targets=[slot.target.key for slot in slots])
    try:
        await worker.finished()  # type: ignore[no-untyped-call]
    finally:
        await worker.close(executor_wait=False, timeout=1)
    raise ClusterError(f"the scheduler at {address} has gone, or has dropped this node")
