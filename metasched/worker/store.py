"""The service's records, as a search inside a job sees them."""

from collections.abc import Callable

from metasched.database.protocol import StoredTarget
from metasched.messages.records import Batch
from metasched.messages.targets import DescribedTarget
from metasched.remote.database import RemoteDatabase
from metasched.remote.session import Session
from metasched.workload import Workload

_MOST_KNOWN = 512


class JobStore(RemoteDatabase):
    """It reads all of the service, and writes records only to the job.

    Each search compares its workload with many others, which are `known` from earlier jobs.
    """

    def __init__(
        self,
        session: Session,
        send: Callable[[Workload, Batch], None],
        known: dict[str, Workload],
    ) -> None:
        super().__init__(session)
        self._send_to_job, self._known = send, known

    def add_target(self, target_key: str, target: StoredTarget) -> None:
        body = DescribedTarget(key=target_key, description=target.description)
        self._describe("/v1/workers/target", body)

    def _send(self, workload: Workload, batch: Batch) -> None:
        self._send_to_job(workload, batch)

    def _fetch(self, key: str) -> Workload | None:
        if key not in self._known and (workload := super()._fetch(key)):
            if len(self._known) >= _MOST_KNOWN:
                del self._known[next(iter(self._known))]
            self._known[key] = workload
        return self._known.get(key)
