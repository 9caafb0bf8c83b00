"""The service over HTTP with a million records: look-ups, intake and memory, each alone."""

import argparse
import http.client
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from sqlalchemy import select

import metasched as ms
from metasched.database.connect import connect_lasting
from metasched.database.records.rows import digest, to_row
from metasched.database.records.writing import add_rows, add_workload
from metasched.database.schema import leaders
from metasched.database.tokens import Tokens
from metasched.messages.records import RecordBody
from metasched.messages.tokens import NewToken, Role
from metasched.record import IN_MODEL
from metasched.remote.database import RemoteDatabase
from metasched.remote.session import Session
from metasched.search.stored import look_up_all

_KEY = "cpu/x86-64-v3/threads=2"
_RECORDS_EACH = 1000
_BATCH = 250
_WORKLOADS_OF_A_MODEL = 100
_SECONDS = 10
_TRACE = ms.design_space(ms.Workload.from_op("matmul", m=96, n=96, k=96), _KEY).sample(0).trace
_RECORD = ms.Record(_TRACE, 1e-3, None, _KEY, "0")

Request = tuple[str, str, bytes | None]


def _workload(number: int) -> ms.Workload:
    return ms.Workload.from_op("matmul", m=96 + number, n=96, k=96)


def fill(database: str, count: int) -> tuple[list[str], str]:
    """With made-up timings of one real trace, varied by a note. Gives the keys, and a token."""
    rng, keys, base = random.Random(0), [], to_row(_RECORD, _TRACE.to_json())
    traces = [f'{base["trace"][:-2]},["annotate",0,"n",{n}]]}}' for n in range(_RECORDS_EACH)]
    varied = [base | {"trace": text, "trace_hash": digest(text)} for text in traces]
    with connect_lasting(database) as store:
        for n in range(count // _RECORDS_EACH):
            keys.append((workload := _workload(n)).key)
            rows = [row | {"latency": rng.uniform(1e-3, 3e-3)} for row in varied]
            finalists = sorted(rows, key=lambda row: row["latency"])[:5]
            with store.transaction(write=True) as connection:
                add_rows(connection, number := add_workload(connection, workload), rows[5:])
                add_rows(connection, number, finalists, digest(n))
        with store.transaction(write=True) as connection:
            connection.exec_driver_sql("ANALYZE")
        return keys, Tokens(store).create(NewToken(role=Role.ADMIN)).token


def drive(port: int, token: str, clients: int, next_request: Callable[[], Request]) -> list[float]:
    """Each client asks again as soon as it is answered. Gives every request's seconds."""
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    end = time.perf_counter() + _SECONDS

    def client(_: int) -> list[float]:
        connection, times = http.client.HTTPConnection("127.0.0.1", port), []
        while time.perf_counter() < end:
            request, started = next_request(), time.perf_counter()
            connection.request(*request, headers)
            reply = connection.getresponse()
            content = reply.read()
            assert reply.status < 300 and b'"added":0' not in content, content
            times.append(time.perf_counter() - started)
        connection.close()
        return times

    with ThreadPoolExecutor(clients) as pool:
        return [each for times in pool.map(client, range(clients)) for each in times]


def wait_for_the_leaders(database: str) -> None:
    started, stale = time.perf_counter(), select(leaders).where(leaders.c.is_stale).limit(1)
    with connect_lasting(database) as store:
        while True:
            with store.transaction() as connection:
                if not connection.execute(stale).first():
                    break
            time.sleep(0.2)
    print(f"the server had ranked all records after {time.perf_counter() - started:.1f} s")


def measure_models(port: int, token: str, count: int) -> None:
    """As `compile_model` asks, through to parsed traces. No workload is asked for twice."""
    workloads = [_workload(n) for n in range(count)]
    assert all(each.key for each in workloads)
    times = []
    with RemoteDatabase(Session(f"http://127.0.0.1:{port}", token)) as store:
        for start in range(0, count, _WORKLOADS_OF_A_MODEL):
            model, started = workloads[start:][:_WORKLOADS_OF_A_MODEL], time.perf_counter()
            stored = look_up_all(store, model, ms.Target(_KEY), IN_MODEL)
            times.append(time.perf_counter() - started)
            assert all(each.ranked for each in stored.values())
    median, most = statistics.median(times) * 1e3, max(times) * 1e3
    print(f"a model of {_WORKLOADS_OF_A_MODEL} workloads: {median:.0f} ms, at most {most:.0f} ms")


def measure(port: int, token: str, keys: list[str]) -> None:
    def look_up() -> Request:
        return "GET", f"/v1/workloads/{random.choice(keys)}/best?target={_KEY}", None

    times = drive(port, token, 4, look_up)
    slowest = statistics.quantiles(times, n=100)[-1]
    print(f"{len(times) / _SECONDS:.0f} look-ups a second, p99 {slowest * 1e3:.1f} ms")
    measure_models(port, token, len(keys))

    record: dict[str, Any] = RecordBody.of(_RECORD).model_dump(mode="json")
    now = datetime.now(UTC)
    moments = [(now + timedelta(seconds=n)).isoformat() for n in range(_BATCH)]
    batch = json.dumps({"records": [record | {"taken_at": x, "compiler": "@"} for x in moments]})

    def take_in() -> Request:
        body = batch.replace("@", str(random.getrandbits(64))).encode()
        return "POST", f"/v1/workloads/{random.choice(keys)}/records", body

    print(
        f"{len(drive(port, token, 2, take_in)) * _BATCH / _SECONDS:.0f} records a second taken in"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", help="an empty one; by default a temporary SQLite file")
    parser.add_argument("--records", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        database = options.database or f"{folder}/load.db"
        keys, token = fill(database, options.records)
        command = [sys.executable, "-m", "metasched", "serve", "--database", database, "--port=0"]
        command += ["--rate-limit=100000", "--no-train"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                assert server.stdout
                port = int(server.stdout.readline().rpartition(b":")[2])
                wait_for_the_leaders(database)
                measure(port, token, keys)
                status = Path(f"/proc/{server.pid}/status").read_text()
                print(f"{int(status.partition('VmHWM:')[2].split()[0]) >> 10} MB in the server")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
