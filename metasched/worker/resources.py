"""What a worker tunes on: its own machine, or a cluster's nodes."""

import logging
from collections.abc import Sequence

from metasched.errors import ClusterError
from metasched.logs import log
from metasched.messages.base import specs_matching
from metasched.messages.jobs import MAX_TARGETS
from metasched.target.target import Target, targets_here


class OwnMachine:
    cluster = None

    def __init__(self, specs: Sequence[str]) -> None:
        self._targets = {target.key: target for target in targets_here(specs)}

    def targets(self) -> dict[str, Target]:
        return self._targets

    def close(self) -> None:
        pass


class Nodes:
    """The scheduler must be there at the start. Later, a worker waits for it to come back."""

    def __init__(self, specs: Sequence[str], address: str) -> None:
        from metasched.cluster.connection import Cluster

        self._specs, self._address = {spec.strip().lower() for spec in specs}, address
        self.cluster: Cluster | None = Cluster(address)

    def targets(self) -> dict[str, Target]:
        from metasched.cluster.connection import Cluster

        try:
            self.cluster = self.cluster or Cluster(self._address)
            offered = {offer.target.key: offer.target for offer in self.cluster.offers()}
        except ClusterError as error:
            log("cluster absent", logging.WARNING, cause=str(error))
            self.close()
            return {}
        keys = [key for key in offered if not self._specs or self._specs & {*specs_matching(key)}]
        return {key: offered[key] for key in sorted(keys)[:MAX_TARGETS]}

    def close(self) -> None:
        if self.cluster:
            self.cluster.close()
        self.cluster = None
