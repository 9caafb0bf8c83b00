"""A service fits a cost model by itself, and its clients fetch it."""

import pytest

import metasched as ms
from metasched.cost_model.forest import Forest
from metasched.cost_model.forest_text import to_text
from metasched.database.connect import connect_lasting
from metasched.database.records import targets
from metasched.search.priors import shipped_prior
from metasched.storage.open import open_database
from support.made_up_machine import TARGET, describe, fill, untuned_rows
from support.processes import wait_until
from support.service import WORKLOAD


@pytest.mark.large
def test_a_service_trains_as_records_arrive_and_clients_use_the_model(
    serve, any_database, monkeypatch
):
    with connect_lasting(any_database) as store:
        fill(store)
    service = serve("--lease-seconds", "1", database=any_database)
    monkeypatch.setenv("METASCHED_TOKEN", service.token("submit"))
    assert untuned_rows(service.url) > 3
    with open_database(service.url, write=True) as store:
        describe(store)
    wait_until(lambda: service.events("server", "trained"), 60)
    monkeypatch.setenv("METASCHED_TOKEN", service.token("read"))
    assert untuned_rows(service.url) <= 3


def test_a_target_is_due_once_for_each_growth_and_only_one_server_gets_it(
    any_database, monkeypatch
):
    with connect_lasting(any_database) as store:

        def due():
            with store.transaction() as connection:
                return targets.due_for_training(connection)

        describe(store)
        fill(store, workloads=7)
        assert not due()
        fill(store, workloads=1)
        fill(store, workloads=8)
        (count,) = due().values()
        with store.transaction(write=True) as connection:
            claims = [targets.claim_training(connection, TARGET.key, count) for _ in range(2)]
        assert claims == [True, False] and not due()
        with monkeypatch.context() as upgrade:
            upgrade.setattr(targets, "shipped_model", lambda name: Forest.empty([]))
            assert due()
        with store.transaction(write=True) as connection:
            targets.give_up_training(connection, TARGET.key)
            assert targets.claim_training(connection, TARGET.key, count)
        fill(store, workloads=2)
        assert not due()
        fill(store, workloads=2)
        assert due() == {TARGET.key: count + 40}


@pytest.mark.large
def test_a_worker_describes_its_target_and_may_store_no_model(serve):
    service = serve()
    service.worker()
    job = service.client().submit(WORKLOAD, trials=1)
    job.wait(timeout=120)
    stored = service.http("read").get("/v1/target", params={"key": job.target_key}).json()
    assert stored == {"description": ms.Target().full_description, "cost_model": None}

    text = to_text(shipped := shipped_prior(TARGET), shipped)
    body = {"key": TARGET.key, "description": TARGET.full_description, "cost_model": text}
    assert service.http("worker").post("/v1/workers/target", json=body).status_code == 422
    assert service.http("worker").post("/v1/target", json=body).status_code == 403
    damaged = service.http("submit").post("/v1/target", json=body | {"cost_model": text[:-9]})
    assert damaged.status_code == 422 and "the model is damaged" in damaged.text
    assert service.http("submit").post("/v1/target", json=body).status_code == 204
