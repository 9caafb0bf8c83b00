"""Trials a second on a real Dask cluster: one real node, and many that only sleep."""

import argparse
import hashlib
import json
import math
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, cast

from distributed import Client

import metasched as ms
from metasched.cluster.daemon import run_node
from metasched.cluster.slot import Slot
from metasched.runner.local import LocalRunner
from metasched.schedule.schedule import Trace
from metasched.search.progress import Progress
from metasched.version import VERSION
from suite import WORKLOADS

_TRIAL_SECONDS = 0.5
_SECONDS = 30
_LOOPBACK = "127.0.0.1"


class _Sleeper:
    """Stands in for hardware. A trial takes the time, and gives the latency, of a recorded one."""

    lookahead = 1

    def __init__(self, recorded: list[tuple[float, float]], *_: object, **__: object) -> None:
        self._recorded = recorded

    def measure(self, trace: Trace, *_: object) -> ms.Record:
        number = int.from_bytes(hashlib.sha256(trace.to_json().encode()).digest())
        seconds, latency = self._recorded[number % len(self._recorded)]
        time.sleep(seconds)
        return ms.Record(trace, latency, None, "", VERSION)

    def retime(self, traces: Sequence[Trace], *_: object) -> list[ms.Record]:
        return [self.measure(trace) for trace in traces]

    def _nothing(self, *_: object) -> None:
        pass

    wait_ready = build_ahead = rest = close = _nothing


@contextmanager
def _cluster(count: int, node: Sequence[str]) -> Iterator[Client]:
    """The scheduler's address is added to `node`, a command for Python."""
    with socket.create_server((_LOOPBACK, 0)) as probe:
        address = f"tcp://{_LOOPBACK}:{probe.getsockname()[1]}"
    scheduler = ["-m", "distributed.cli.dask_scheduler", "--host", address, "--no-dashboard"]
    scheduler += ["--dashboard-address", f"{_LOOPBACK}:0"]
    with ExitStack() as stack:
        for words in [scheduler, *[[*node, address]] * count]:
            process = subprocess.Popen([sys.executable, *words], stderr=subprocess.DEVNULL)
            stack.callback(stack.enter_context(process).kill)
        client = stack.enter_context(Client(address, timeout=60))  # type: ignore[no-untyped-call]
        client.wait_for_workers(count, timeout=120)
        yield client


def _tuned(name: str, cluster: Client | None) -> tuple[ms.TuneResult, list[float]]:
    """With the moment of each trial's end."""
    ends: list[float] = []

    def note(progress: Progress) -> None:
        ends.extend([progress.elapsed] * (progress.trials - len(ends)))

    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, Any] = {"seconds": _SECONDS, "database": f"{folder}/records.db"}
        return ms.tune(WORKLOADS[name](), cluster=cluster, progress=note, **options), ends


def _rate(name: str, cluster: Client | None) -> float:
    """Over the whole call, with its start and its final round."""
    result, _ = _tuned(name, cluster)
    return len(result.records) / result.seconds


def one_node(name: str) -> None:
    rates = []
    for _ in range(2):
        local = _rate(name, None)
        with _cluster(1, ["-m", "metasched", "node", "--host", _LOOPBACK]) as client:
            rates.append((local, _rate(name, client)))
    local, remote = map(statistics.mean, zip(*rates, strict=True))
    print(f"{name}: {local:.1f} trials a second locally, {remote / local:.2f} of that on one node")


def simulation(name: str, counts: Sequence[int]) -> None:
    result, ends = _tuned(name, None)
    taken = [later - earlier for earlier, later in pairwise(ends)]
    scale = _TRIAL_SECONDS / statistics.mean(taken)
    latencies = [record.latency or math.inf for record in result.records[1:]]
    recorded = [(t * scale, x) for t, x in zip(taken, latencies, strict=True) if x < math.inf]
    os.environ["RECORDED_TRIALS"] = json.dumps(recorded)
    rates = {}
    for count in dict.fromkeys([1, *counts]):
        with _cluster(count, [__file__, "--sleep-for"]) as client:
            result, ends = _tuned(name, client)
        rates[count] = len(result.records) / result.seconds
        busy = (len(ends) - count) / (ends[-1] - ends[count - 1]) * _TRIAL_SECONDS / count
        print(
            f"{name}: {count} sleeping nodes, {rates[count]:.1f} trials a second, "
            f"{rates[count] / rates[1] / count:.0%} of linear; "
            f"the nodes were {busy:.0%} busy between the start and the final round"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="GRP", choices=WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("--nodes", type=int, nargs="*", default=[16, 32], help="that sleep")
    parser.add_argument("--only-simulation", action="store_true")
    parser.add_argument("--sleep-for", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.sleep_for:
        sleeper = partial(_Sleeper, json.loads(os.environ["RECORDED_TRIALS"]))
        slot = Slot(ms.Target(), cast(type[LocalRunner], sleeper))
        return run_node(options.sleep_for, [slot], _LOOPBACK, None)
    if not options.only_simulation:
        one_node(options.name)
    if options.nodes:
        simulation(options.name, options.nodes)


if __name__ == "__main__":
    main()
