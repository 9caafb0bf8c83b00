"""Every job finishes, and no acknowledged record is lost or doubled, whatever is killed."""

import itertools
import json
import signal
import time
from collections import Counter
from datetime import datetime

import pytest

import metasched as ms
from support.models import perceptron
from support.processes import wait_until
from support.workloads import dense_relu

TRIALS = 3


def two_layers(batch):
    return ms.load_onnx(perceptron((24, 40, 48)), {"batch": batch})


@pytest.mark.parametrize(
    "count", [pytest.param(8, marks=pytest.mark.large), pytest.param(200, marks=pytest.mark.soak)]
)
def test_jobs_finish_through_killed_and_frozen_workers_and_a_killed_server(
    serve, any_database, count
):
    service = serve("--lease-seconds=2", database=any_database)
    client, names = service.client(), (f"worker{n}" for n in itertools.count())
    for n in range(count):
        is_model = n % 4 == 1
        subject = two_layers(n + 2) if is_model else dense_relu(24 + n, 48, 32)
        client.submit(subject, trials=TRIALS)
    workers = {name: service.worker(name) for name in itertools.islice(names, 2)}
    everyone = list(workers)

    def finished():
        return sum(job.state.is_final for job in client.jobs())

    def busy_worker():
        busy = []
        wait_until(
            lambda: (
                busy.extend(x.name for x in client.workers() if x.job_id and x.name in workers)
                or busy
            )
        )
        return busy[0]

    def kill_worker():
        workers.pop(busy_worker()).kill()
        everyone.append(name := next(names))
        workers[name] = service.worker(name)

    def freeze_worker():
        (frozen := workers[busy_worker()]).send_signal(signal.SIGSTOP)
        time.sleep(3)
        frozen.send_signal(signal.SIGCONT)

    def kill_server():
        busy_worker()
        service.kill()
        service.start()

    mishaps = [kill_worker, kill_server, freeze_worker] * max(count // 40, 1)
    for n, mishap in enumerate(mishaps):
        wait_until(lambda n=n: finished() >= n * count // (len(mishaps) + 3), 300)
        mishap()
    while (before := finished()) < count:
        wait_until(lambda before=before: time.sleep(0.5) or finished() > before)

    jobs = list(client.jobs())
    assert Counter((job.state, job.trials_done) for job in jobs) == {("succeeded", TRIALS): count}
    assert {job.workloads_tuned for job in jobs if job.kind == "model"} == {2}
    assert service.events("server", "lease lapsed")
    lines = map(json.loads, service.http("read").get("/v1/export").iter_lines())
    records = [line for line in lines if line["type"] == "record"]
    trials = Counter((x["workload_key"], json.dumps(x["trace"])) for x in records if not x["round"])
    assert (len(trials), set(trials.values())) == (count * TRIALS, {1})
    stored = Counter(datetime.fromisoformat(record["taken_at"]) for record in records)
    acknowledged = [each for name in everyone for each in service.events(name, "stored")]
    assert len(acknowledged) >= count * TRIALS - len(mishaps)
    assert {stored[datetime.fromisoformat(each["taken_at"])] for each in acknowledged} == {1}
