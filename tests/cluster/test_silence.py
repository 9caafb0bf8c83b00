"""When a node counts as silent, and what must not silence one."""

import errno
import math
from contextlib import closing
from types import SimpleNamespace

import pytest
from distributed import LocalCluster
from distributed.scheduler import heartbeat_interval

import metasched as ms
from metasched.cluster import connection
from metasched.cluster.requests import Prepare
from metasched.cluster.slot import Slot
from metasched.runner.cpu import CpuRunner
from support.processes import wait_until
from support.workloads import dense_relu


@pytest.mark.parametrize(("patience", "size"), [(1, 1), (3, 40), (9, 250), (30, 3000)])
def test_a_node_may_miss_a_few_heartbeats_however_short_the_patience(monkeypatch, patience, size):
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=0, processes=False, **loopback) as scheduler,
        closing(connection.Cluster(scheduler)) as cluster,
    ):
        cluster.patience = patience
        workers = {f"worker{n}": {"last_seen": 0} for n in range(size)}

        def awake_after(heartbeats):
            now = heartbeats * heartbeat_interval(size)
            monkeypatch.setattr(connection, "time", SimpleNamespace(monotonic=lambda: now))
            return list(cluster._awake(workers))

        assert awake_after(0) == awake_after(4) == list(workers)
        workers["worker0"]["last_seen"] = 1
        assert awake_after(6) == ["worker0"]


def test_a_slot_outlives_a_runner_that_cannot_be_closed(caplog):
    class Stuck(CpuRunner):
        def wait_ready(self, deadline):
            return True

        def close(self):
            super().close()
            raise OSError(errno.EIO, "stuck")

    slot = Slot(ms.Target(), Stuck)
    for session in ("first", "second"):
        assert slot.ask(Prepare(session, math.inf, dense_relu(4, 4, 4), None, 0)).result(10)
        slot.withdraw(session, for_good=True)
    wait_until(lambda: caplog.messages.count("a runner could not be closed") == 2)
