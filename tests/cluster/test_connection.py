"""What the submitter does to a Dask client, which may be the user's own."""

import asyncio
import math

import pytest
from distributed import Client

from metasched.cluster.connection import Cluster
from metasched.cluster.requests import Prepare
from support.processes import wait_until
from support.workloads import dense_relu


@pytest.mark.large
def test_cancelling_while_a_reply_is_fetched_spoils_no_other(cluster):
    cluster.node("node")
    with Client(cluster.address, set_as_default=False) as client:
        connection, workload = Cluster(client), dense_relu(4, 4, 4)
        (offer,) = connection.offers()

        def ask(session):
            return connection.ask(offer, Prepare(session, math.inf, workload, None, 0))

        # Fetches wait here, which stretches a moment that is otherwise very short.
        client._gather_semaphore = gate = asyncio.Semaphore(0)
        cancelled, beside = ask("cancelled"), ask("beside")
        wait_until(lambda: len(client._gather_keys or ()) == 2)
        assert cancelled.cancel()
        client.loop.add_callback(gate.release)
        assert beside.result(30).lookahead
        assert ask("later").result(30).lookahead
        wait_until(lambda: not client.futures)
