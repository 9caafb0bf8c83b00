"""The first release's worker, client and server, from the repository's history."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import metasched as ms
from support.models import perceptron
from support.processes import wait_until
from support.records import export
from support.service import WORKLOAD, wait_until_fresh

RELEASE = "56ac0b8"
CLIENT = """
import json, sys, metasched as ms
client, workload = ms.Client(sys.argv[1]), ms.Workload.from_op("matmul", m=24, n=48, k=32)
job = client.submit(workload, trials=3).wait(timeout=120)
jobs = [(each.id, each.state) for each in client.jobs()]
tuned = client.compile(workload).tuned and len(list(client.workloads())) > 0
print(json.dumps([ms.__file__, job.trials_done, jobs, tuned]))
"""

pytestmark = pytest.mark.large


@pytest.fixture
def released(tmp_path):
    """Starts that release's Python. It runs in the unpacked tree, and so imports that."""
    command = ["git", "-C", Path(__file__).parent.parent.parent, "archive", RELEASE]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    (tree := tmp_path / "released").mkdir()
    subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    for folder in ("server", "migrations"):  # As the wheel has them.
        (tree / folder).rename(tree / "metasched" / folder)
    processes = []

    def start(*words, token=""):
        environment = os.environ | {"METASCHED_TOKEN": token, "PYTHONPATH": str(tree)}
        options = {"cwd": tree, "env": environment, "stdout": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen([sys.executable, *words], **options))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


def used_by_a_client(released, url, token):
    source, trials, jobs, tuned = json.loads(released("-c", CLIENT, url, token=token).stdout.read())
    assert "/released/" in source and (trials, tuned) == (3, True)
    return jobs


def test_its_worker_and_client_work_beside_a_model_job(serve, any_database, released):
    service = serve(database=any_database)
    model_job = service.client().submit(ms.load_onnx(perceptron()), priority=9)
    released("-m", "metasched", "worker", "--url", service.url, token=service.token("worker"))
    jobs = used_by_a_client(released, service.url, service.token("submit"))
    assert jobs == [[2, "succeeded"], [1, "queued"]]
    assert "too old" in model_job.refresh().reason


def test_its_server_serves_us_and_its_database_migrates_whole(serve, any_database, released):
    database = ["--database", any_database]
    creating = released("-m", "metasched", "token", "create", "--role=admin", *database)
    token = creating.stdout.read().strip()
    server = released("-m", "metasched", "serve", "--port=0", "--with-worker", *database)
    url = server.stdout.readline().split()[-1]
    used_by_a_client(released, url, token)
    with ms.Client(url, token) as client:
        trace = client.compile(WORKLOAD, require_tuned=True).schedule.trace
        with pytest.raises(ms.ServiceError, match="too old to take a model"):
            client.submit(ms.load_onnx(perceptron()))
        client.submit(WORKLOAD, "cuda")
        before = [job.model_dump(exclude={"name", "inputs", "reason"}) for job in client.jobs()]
    server.terminate()
    wait_until(lambda: server.poll() is not None)
    records = export(any_database)

    service = serve(database=any_database)
    wait_until_fresh(service)
    with ms.Client(service.url, token) as client:
        assert [x.model_dump(exclude={"name", "inputs", "reason"}) for x in client.jobs()] == before
        assert client.compile(WORKLOAD).schedule.trace == trace
        (found,) = client.workloads("24x32")
    assert (found.targets[0].trials, found.targets[0].confirmed) == (3, True)
    assert export(any_database) == records
