"""A model as one job, through a killed worker and a restarted server, against `tune_model`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import metasched as ms
from metasched.database.connect import connect_lasting
from metasched.database.tokens import Tokens
from metasched.messages.tokens import NewToken, Role
from models import SHAPES, file_of, inputs_of
from timing import race

# The shares of the budget that are used when a worker is killed, and when the server is.
_WORKER_DIES_AT, _SERVER_DIES_AT = 0.2, 0.4


def tune_as_a_job(model: ms.Model, seconds: float, database: str) -> None:
    with connect_lasting(database) as store:
        token = Tokens(store).create(NewToken(role=Role.ADMIN)).token
    with ExitStack() as stack:

        def start(*words: str) -> subprocess.Popen[str]:
            process = subprocess.Popen(
                [sys.executable, "-m", "metasched", *words],
                env=os.environ | {"METASCHED_TOKEN": token},
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        serve = partial(start, "serve", "--database", database, "--no-train")
        server = serve("--port=0")
        assert server.stdout
        url = server.stdout.readline().split()[-1]
        workers = [start("worker", "--url", url) for _ in range(2)]
        client = stack.enter_context(ms.Client(url, token))
        while len(list(client.workers())) < len(workers):
            time.sleep(0.5)
        started, job = time.monotonic(), client.submit(model, seconds=seconds)
        for share, victim in ((_WORKER_DIES_AT, workers[0]), (_SERVER_DIES_AT, server)):
            while job.refresh().seconds_used < share * seconds and not job.state.is_final:
                time.sleep(1)
            victim.kill()
            victim.wait()
        serve(f"--port={url.rpartition(':')[2]}")
        job.wait()
        print(
            f"the job: {job.trials_done} trials, {job.seconds_used:.1f} s of its workers' time, "
            f"done after {time.monotonic() - started:.1f} s; {job.workloads_tuned} of "
            f"{job.workloads} workloads tuned, gain in its final round {job.gain}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SHAPES)
    parser.add_argument("--seconds", type=float, default=120, help="the budget of each side")
    parser.add_argument("--database", help="an empty one; by default a temporary SQLite file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = ms.load_onnx(file_of(options.name, Path(folder)), SHAPES[options.name])
        served, local = options.database or f"{folder}/service.db", f"{folder}/local.db"
        tune_as_a_job(model, options.seconds, served)
        print(
            "tune_model:", ms.tune_model(model, seconds=options.seconds, database=local).summary()
        )
        compiled = [ms.compile_model(model, database=each) for each in (served, local, ":memory:")]
        inputs = inputs_of(options.name)
        times = race([partial(each.run, inputs) for each in compiled], bursts=21)
    for title, seconds in zip(("as a job", "by tune_model", "untuned"), times, strict=True):
        print(f"{title}: {seconds * 1e3:.2f} ms")


if __name__ == "__main__":
    main()
