"""Real servers, workers and clients."""

import json
import signal

import numpy as np
import onnx
import pytest

import metasched as ms
from support.checking import small_integers
from support.postgres import free_port
from support.processes import children_of, is_alive, wait_until
from support.service import WORKLOAD, metasched
from support.single_nodes import Single
from support.workloads import dense_relu, gather


def test_submit_tune_fetch_and_run(serve, any_database):
    service = serve(database=any_database, afresh="://" not in any_database)
    client, workload = service.client(), dense_relu(48, 80, 64)
    job = client.submit(workload, target="cpu", trials=6)
    with pytest.raises(TimeoutError, match=r"queued after 0\.1 s: no live worker"):
        job.wait(timeout=0.1)
    assert not client.compile(workload).tuned
    doomed = client.submit(gather())
    service.worker()
    job.wait(timeout=120)
    assert (job.state, job.trials_done, job.target_key) == ("succeeded", 6, ms.Target().key)
    kernel, (a, w) = service.client("read").compile(workload), small_integers(workload)
    assert kernel.tuned
    np.testing.assert_equal(kernel(a, w), np.maximum(a @ w, 0))
    assert ms.compile(workload, database=any_database).schedule.trace == kernel.schedule.trace
    with pytest.raises(ms.JobError, match=r"job 2 failed: .*values"):
        doomed.wait(timeout=60)
    assert [each.id for each in client.jobs()] == [2, 1]


@pytest.mark.large
def test_a_submitted_model_is_tuned_with_winograd(serve, tmp_path):
    image, weights = np.ones((1, 16, 12, 12), "float32"), np.ones((16, 16, 3, 3), "float32")
    onnx.save(Single("Conv", 11, [image], {}, (weights,)).proto, path := tmp_path / "model.onnx")
    service = serve()
    service.worker()
    words = ["submit", path, "--url", service.url, "--trials", "3", "--wait", "--json"]
    jobs = json.loads(metasched(*words, token=service.token("submit")))
    model = ms.load_onnx(path)
    (plain,) = model.workloads
    kernel = ms.compile_model(model, database=service.database, require_tuned=True).kernels[plain]
    done = [(job["workload_key"], job["trials_done"]) for job in jobs]
    assert done == [(plain.key, 1), (kernel.workload.key, 2)] and kernel.workload.winograd


@pytest.mark.large
def test_one_command_is_a_whole_service_and_says_how_to_get_in(serve):
    service = serve("--with-worker")
    advice = service.process.stdout.readline() + service.process.stdout.readline()
    words = advice.partition("$(metasched ")[2].rstrip(")\n").split()
    token, url = metasched(*words, token="").strip(), f"--url={service.url}"
    small = ["matmul", "m=8", "n=16", "k=8", url]
    job = json.loads(metasched("submit", *small, "--trials=2", "--wait", "--json", token=token))
    assert job["state"] == "succeeded"
    assert metasched("submit", *small, "--target=cuda", token=token) == "2\n"
    assert "no live worker offers the target cuda" in metasched("jobs", url, token=token)
    assert "cancelled" in metasched("cancel", "2", url, token=token)
    assert "no job 7" in metasched("cancel", "7", url, token=token, status=1)
    assert "vectorized" in metasched(
        "show", job["workload_key"][:8], f"--database={service.url}", token=token
    )
    (worker,) = children_of(service.process.pid)
    service.kill()
    wait_until(lambda: not is_alive(worker))


@pytest.mark.large
def test_a_url_serves_as_a_database(serve, monkeypatch):
    service = serve()
    monkeypatch.setenv("METASCHED_TOKEN", service.token("read"))
    with pytest.raises(ms.ServiceError, match="takes the role submit"):
        ms.tune(WORKLOAD, trials=1, database=service.url)
    monkeypatch.setenv("METASCHED_TOKEN", f" {service.token('submit')}\r\n")
    monkeypatch.setenv("METASCHED_DB", service.url.upper() + "/")
    first, second = (ms.tune(WORKLOAD, trials=4, seed=0) for _ in range(2))
    assert len({record.trace for record in first.records + second.records}) == 8
    assert ms.compile(WORKLOAD).schedule.trace == second.best.trace
    (stored,) = service.client().workloads("MATM")
    assert (stored.inputs, stored.targets[0].trials) == ("float32[24, 32], float32[32, 48]", 8)
    with pytest.raises(ms.ServiceError, match="404"):
        ms.compile(WORKLOAD, database=f"{service.url}/elsewhere")


def test_a_clients_mistakes_are_named(monkeypatch):
    monkeypatch.delenv("METASCHED_TOKEN", raising=False)
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(ms.ServiceError, match="METASCHED_TOKEN"):
        ms.Client(url)
    for arguments in [("127.0.0.1:8000", "t"), (f"{url}?token=hidden", "t"), (url, "hidden\nword")]:
        with pytest.raises(ms.ArgumentError) as error:
            ms.Client(*arguments)
        assert "hidden" not in str(error.value)
    with ms.Client(url, "t", patience=0) as client:
        with pytest.raises(ms.ArgumentError, match="trials"):
            client.submit(WORKLOAD, trials=0)
        with pytest.raises(ms.ServiceError, match="cannot reach"):
            client.submit(WORKLOAD)


@pytest.mark.large
def test_a_worker_outlasts_its_server_obeys_a_cancel_and_hands_back_on_sigterm(serve):
    service = serve()
    client, worker = service.client(), service.worker()
    first, second = (client.submit(dense_relu(96, 80, n), trials=5000) for n in (64, 65))
    wait_until(lambda: first.refresh().trials_done)
    service.kill()
    wait_until(lambda: service.events("worker", "retrying"))
    before = len(service.events("worker", "stored"))
    service.start()
    wait_until(lambda: first.refresh().trials_done > before + 1)
    with pytest.raises(ms.JobError, match="was cancelled"):
        first.cancel().wait()
    wait_until(lambda: second.refresh().trials_done)
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(30) == 0
    assert (first.refresh().attempt, second.refresh().state) == (1, "queued")
    assert len(service.events("worker", "stored")) == first.trials_done + second.trials_done
    assert list(client.workers()) == []
