"""A model as one job."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import metasched as ms
from metasched.messages.additions import WORKER_VERSION
from metasched.model.model import searched_workloads
from metasched.model.outline import outline_of, stand_in
from metasched.storage.open import open_database
from support.models import in_onnx_runtime, inputs_for, perceptron, small_decoder, small_resnet
from support.processes import wait_until
from support.service import KEY, ScriptedWorker, job_of, metasched, record_json, submit
from support.single_nodes import Single

TARGET = ms.Target()


def two_workloads():
    """The second serves two layers, and takes most of the time."""
    return ms.load_onnx(perceptron((8, 256, 256, 256)), {"batch": 64})


def new_worker(service, *targets, name="scripted"):
    return ScriptedWorker(service, *targets, name=name, version=WORKER_VERSION)


def tried(worker, job, model, seed=0, latency=1e-4, **hold):
    workload = next(each for each in model.workloads if each.key == job["workload_key"])
    record = record_json(seed, latency, workload=workload)
    worker.send(job, "records", records=[record], **hold).raise_for_status()


def test_workers_share_one_budget_and_one_progress(serve, any_database):
    service, model = serve(database=any_database), two_workloads()
    client, (cheap, costly) = service.client(), model.workloads
    job = client.submit(model, seconds=20)
    assert (job.kind, job.workloads, job.workloads_tuned, job.name) == ("model", 2, 0, model.name)
    workers = [new_worker(service, name=name) for name in "abc"]
    first, second, third = (worker.claim() for worker in workers)
    assert [first["workload_key"], second["workload_key"], third] == [costly.key, cheap.key, None]
    assert workers[0].claim()["id"] == first["id"]

    tried(workers[0], first, model, latency=1e-3, seconds_used=2)
    tried(workers[1], second, model, latency=1e-5, seconds_used=1)
    job.refresh()
    assert (job.state, job.trials_done, job.seconds_used, job.worker) == ("running", 2, 3, "a, b")
    assert [each.id for each in client.jobs()] == [job.id]
    assert {each.job_id for each in client.workers()} == {job.id, None}

    workers[1].send(second, "end", outcome="succeeded", seconds_used=3).raise_for_status()
    taken, current = [], first
    while current:
        taken.append(current)
        ending = {"outcome": "succeeded", "seconds_used": current["seconds"]}
        workers[0].send(current, "end", **ending).raise_for_status()
        current = workers[0].claim()
    job.refresh()
    assert (job.state, job.reason, job.workloads_tuned) == ("succeeded", None, 2)
    assert 18 < job.seconds_used <= 20 + 1e-6 and job.latency == pytest.approx(2.01e-3)
    assert {each["workload_key"] for each in taken[:-1]} == {costly.key}
    layers = [(each.workload_key, each.layers, each.latency) for each in job.layers()]
    assert layers == [(costly.key, 2, 1e-3), (cheap.key, 1, 1e-5)]


@pytest.mark.large
def test_workers_that_ask_at_once_all_serve_the_urgent_model(serve, any_database):
    service = serve(database=any_database)
    workers = [new_worker(service, name=name) for name in "abcde"]
    service.client().submit(ms.load_onnx(small_resnet()), trials=600, priority=1)
    for _ in workers:
        submit(service.http("submit"))
    with ThreadPoolExecutor(len(workers)) as pool:
        assert {job["kind"] for job in pool.map(ScriptedWorker.claim, workers)} == {"slice"}


def test_the_search_gets_the_time_of_a_round_that_cannot_be_held(serve):
    service, model = serve(), two_workloads()
    job, worker, rounds = service.client().submit(model, seconds=40), new_worker(service), 0
    while lease := worker.ask().json()["lease"]:
        part, ending = lease["job"], {"seconds_used": lease["job"]["seconds"]}
        if lease["slice"]["task"] == "finals":
            rounds, ending = rounds + 1, {"findings": {"is_exhausted": True}}
        else:
            tried(worker, part, model)
        worker.send(part, "end", outcome="succeeded", **ending).raise_for_status()
    assert (rounds, job.refresh().state) == (1, "succeeded")
    assert job.seconds_used == pytest.approx(40)


def test_it_is_cancelled_as_one(serve, any_database):
    service, model = serve(database=any_database), two_workloads()
    job, workers = service.client().submit(model, trials=99), [new_worker(service) for _ in "ab"]
    slices = [worker.claim() for worker in workers]
    tried(workers[0], slices[0], model)
    assert service.http("submit").post(f"/v1/jobs/{slices[0]['id']}/cancel").status_code == 409
    assert (job.cancel().state, job.trials_done) == ("cancelled", 1)
    for worker, held in zip(workers, slices, strict=True):
        assert (worker.send(held, "heartbeat").status_code, worker.claim()) == (409, None)


@pytest.mark.large
def test_a_lost_slice_goes_to_another_worker_but_not_for_ever(serve, any_database):
    service = serve("--lease-seconds=1", "--max-attempts=2", database=any_database)
    model, workers = two_workloads(), [new_worker(service) for _ in "abc"]
    job, (cheap, costly) = service.client().submit(model, trials=2), model.workloads
    lost = workers[0].claim()
    wait_until(lambda: job.refresh().state == "queued")
    again = workers[1].claim()
    assert lost["workload_key"] == again["workload_key"] == costly.key
    assert workers[0].send(lost, "heartbeat").status_code == 409
    workers[1].send(again, "end", outcome="crashed", reason="no luck").raise_for_status()
    for seed in range(2):
        held = workers[2].claim()
        assert held["workload_key"] == cheap.key
        tried(workers[2], held, model, seed)
        workers[2].send(held, "end", outcome="succeeded").raise_for_status()
    finals = workers[2].claim()
    workers[2].send(finals, "end", outcome="succeeded", findings={"gain": 1.5}).raise_for_status()
    assert (job.refresh().state, job.gain, job.trials_done) == ("succeeded", 1.5, 2)
    assert job.reason.startswith("it leaves 1 of its 2 workloads untuned; 2 slices were lost")


def test_it_waits_for_a_worker_that_can_take_it_on_the_hardware_that_began_it(serve):
    service = serve()
    job, http = service.client().submit(two_workloads(), priority=5), service.http("submit")
    plain = submit(http).json()["id"]
    older = [ScriptedWorker(service, version="0.1.0").claim() for _ in "ab"]
    assert [each and each["id"] for each in older] == [plain, None]
    assert "too old to take a model" in job.refresh().reason
    held = (worker := new_worker(service)).claim()
    assert new_worker(service, "cpu/other/threads=2").claim() is None
    worker.send(held, "end", outcome="returned").raise_for_status()
    assert (job_of(http, job.id)["state"], job.refresh().target_key) == ("queued", KEY)


def test_a_faulty_outline_is_refused(serve):
    http, good = serve().http("submit"), outline_of(two_workloads(), TARGET).model_dump()
    first = good["layers"][0]
    for change, cause in [
        ({"workloads": []}, "at least 1"),
        ({"workloads": good["workloads"] * 2}, "each of its workloads once"),
        ({"layers": [first | {"workload": 2}]}, "must be below 2"),
        ({"layers": [first | {"outputs": []}]}, "layer 0 must have"),
    ]:
        reply = http.post("/v1/models", json={"model": good | change})
        assert reply.status_code == 422 and cause in reply.json()["detail"]
    assert http.get("/v1/jobs").json()["items"] == []


def test_an_outline_does_not_depend_on_the_weights():
    image, sizes = np.ones((1, 16, 12, 12), "float32"), (16, 16, 3, 3)
    outlines = [
        outline_of(ms.load_onnx(Single("Conv", 11, [image], {}, (weights,)).proto), TARGET)
        for weights in np.random.default_rng(0).random((2, *sizes), "float32")
    ]
    assert outlines[0] == outlines[1]


@pytest.mark.parametrize(
    ("proto", "is_miswired"),
    [
        (perceptron, False),
        (perceptron, True),
        pytest.param(small_decoder, False, marks=pytest.mark.large),
        pytest.param(small_resnet, True, marks=pytest.mark.large),
    ],
)
def test_a_stand_in_runs_the_models_layers_however_they_are_wired(proto, is_miswired):
    model = ms.load_onnx(proto())
    outline = outline_of(model, TARGET)
    for layer in outline.layers * is_miswired:
        layer.inputs, layer.outputs = [0] * len(layer.inputs), [0] * len(layer.outputs)
    twin = stand_in(outline, list(searched_workloads(model)))
    assert twin.workloads == model.workloads
    compiled = ms.compile_model(twin)
    assert len(compiled.profile(inputs_for(twin), runs=1)) == len(outline.layers)


@pytest.mark.large
def test_real_workers_tune_it_and_hold_the_round_inside_it(serve, any_database, tmp_path):
    service = serve(database=any_database)
    onnx.save(proto := perceptron((24, 96, 96, 96)), path := tmp_path / "net.onnx")
    for name in "ab":
        service.worker(name)
    words = ["submit", path, "--one-job", "--trials=60", "--wait", "--json", "--url", service.url]
    job = json.loads(metasched(*words, token=service.token("submit")))
    assert (job["state"], job["trials_done"], job["workloads_tuned"]) == ("succeeded", 60, 2)
    assert job["gain"] >= 1
    model = ms.load_onnx(path)
    with open_database(any_database, write=False) as store:
        winners = store.winners(list(model.workloads), TARGET.key, in_model=True)
    assert all(each.best[0].in_model for each in winners) and any(x.elsewhere for x in winners)
    compiled = service.client("read").compile_model(model, require_tuned=True)
    feeds = inputs_for(ms.load_onnx(path, {"batch": 5}))
    np.testing.assert_allclose(compiled.run(feeds), in_onnx_runtime(proto, feeds), 1e-3, 1e-3)
