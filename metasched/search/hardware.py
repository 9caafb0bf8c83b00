"""Where a search's candidates are measured: on this machine, or on a cluster's nodes."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from metasched.backends.table import backend_for
from metasched.runner.protocol import Runner
from metasched.target.target import Target, as_target


class Hardware(NamedTuple):
    """`make_runner` takes what `Backend.runner` does."""

    target: Target
    make_runner: Callable[..., Runner]


@contextmanager
def hardware_for(target: str | Target, cluster: object, deadline: float) -> Iterator[Hardware]:
    if cluster is None:
        target = as_target(target)
        yield Hardware(target, backend_for(target).runner)
        return
    from metasched.cluster.connection import Cluster
    from metasched.cluster.runner import ClusterRunner

    lent = nullcontext(cluster) if isinstance(cluster, Cluster) else closing(Cluster(cluster))
    with lent as nodes:
        make_runner = partial(ClusterRunner, nodes, deadline=deadline)
        yield Hardware(nodes.target_for(target, deadline), make_runner)
