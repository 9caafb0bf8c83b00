"""What makes a Dask worker a node: its slots, and what it tells the scheduler of them."""

import os
import pickle
from collections.abc import Sequence

from distributed import Worker, WorkerPlugin, get_worker, secede

from metasched.backends.table import backend_for
from metasched.cluster.requests import NODE, Reply, Request
from metasched.cluster.slot import Slot
from metasched.target.target import seen_elsewhere, targets_here
from metasched.version import VERSION


class NodePlugin(WorkerPlugin):
    def __init__(self, slots: Sequence[Slot]) -> None:
        self.slots = slots

    def install(self, worker: Worker) -> None:
        """Before the worker registers. The version is plain text, so that any release reads it."""
        targets = pickle.dumps([seen_elsewhere(slot.target) for slot in self.slots])
        worker.plugins[NODE] = self
        worker.startup_information[NODE] = lambda _: {"version": VERSION, "targets": targets}


def slots_for(specs: Sequence[str]) -> list[Slot]:
    """With no `specs`, one for each GPU, or without any, one for the processor."""
    targets = targets_here(specs)
    accelerators = [] if specs else [x for x in targets if backend_for(x).is_accelerator]
    return [Slot(target) for target in accelerators or targets]


def dask_setup(worker: Worker) -> None:
    """For `dask worker --preload metasched.cluster.node`."""
    NodePlugin(slots_for(os.environ.get("METASCHED_NODE_TARGET", "").split())).install(worker)


def serve(slot: int, request: Request) -> Reply:
    """The task. It only waits, so it gives up its thread, and the next is compiled meanwhile."""
    reply = _slots(get_worker())[slot].ask(request)
    secede()  # type: ignore[no-untyped-call]
    return reply.result()


def withdraw(slot: int, session: str, for_good: bool, dask_worker: Worker) -> None:
    _slots(dask_worker)[slot].withdraw(session, for_good=for_good)


def _slots(worker: Worker) -> Sequence[Slot]:
    node = worker.plugins[NODE]
    assert isinstance(node, NodePlugin)
    return node.slots
