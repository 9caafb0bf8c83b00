"""Tokens, roles, limits and bad input."""

import json
import re
import subprocess
import sys

import pytest

from support.service import KEY, SMALL, WORKLOAD, record_json

ROLES = ("read", "submit", "worker", "admin")
NEEDED = {
    "POST /v1/target": "submit",
    "POST /v1/workers/target": "worker",
    "POST /v1/jobs": "submit",
    "POST /v1/models": "submit",
    "POST /v1/demands": "submit",
    "POST /v1/lookups": None,
    "POST /v1/retime": "admin",
    "POST /v1/jobs/{id}/cancel": "submit",
    "POST /v1/workloads": "submit",
    "POST /v1/workloads/{key}/records": "submit",
    "POST /v1/leases": "worker",
    "POST /v1/jobs/{id}/heartbeat": "worker",
    "POST /v1/jobs/{id}/records": "worker",
    "POST /v1/jobs/{id}/end": "worker",
    "POST /v1/workers/leave": "worker",
    "POST /v1/prune": "admin",
    "GET /v1/tokens": "admin",
    "POST /v1/tokens": "admin",
    "POST /v1/tokens/{id}/revoke": "admin",
}


def is_problem(reply, status, cause=""):
    assert reply.headers["content-type"] == "application/problem+json", reply.text
    assert (reply.status_code, reply.json()["status"]) == (status, status), reply.text
    return re.search(cause, reply.json()["detail"])


def test_every_route_with_every_role_and_with_none(serve):
    service = serve()
    clients = {role: service.http(role) for role in (None, *ROLES)}
    paths = clients[None].get("/openapi.json").json()["paths"]
    routes = [f"{method.upper()} {path}" for path in paths for method in paths[path]]
    assert {x for x in routes if " /v1/" not in x} == {"GET /healthz", "GET /metrics"}
    assert {x for x in routes if not x.startswith("GET")} <= NEEDED.keys() <= set(routes)
    for route in routes:
        method, path = route.format(id=99, key="0" * 64).split()
        for role, http in clients.items():
            status = http.request(method, path, content=b"{ not JSON").status_code
            allowed = role in ("admin", NEEDED.get(route) or role)
            refusal = None if "/v1/" not in path else 401 if not role else None if allowed else 403
            assert status == refusal if refusal else status in (200, 400, 404, 422), (route, role)


def test_a_token_is_hashed_never_logged_and_dead_once_revoked(serve, any_database):
    service = serve("--verbose", database=any_database)
    admin, anyone = service.http("admin"), service.http(None)
    made = admin.post("/v1/tokens", json={"role": "read", "name": "Ada"}).json()
    secret, listed = made["token"], admin.get("/v1/tokens")
    assert [each["name"] for each in listed.json()["items"]] == ["Ada", "admin"]

    def use():
        return anyone.get("/v1/me", headers={"Authorization": f"bearer {secret}"})

    assert use().json()["role"] == "read"
    assert is_problem(anyone.get(f"/v1/jobs?token={secret}"), 401)
    assert is_problem(admin.get(f"/v1/{secret}"), 404)
    admin.post(f"/v1/tokens/{made['id']}/revoke").raise_for_status()
    assert is_problem(use(), 401, "revoked")
    assert service.events("server", "request")
    kept = [path.read_bytes() for path in service.folder.iterdir()]
    shown = [listed.content, anyone.get("/metrics").content]
    assert not any(secret.encode() in content for content in kept + shown)


def test_limits(serve):
    service = serve("--max-queued=2", "--max-body-mb=0.05", "--rate-limit=20")
    http, reader = service.http("submit"), service.http("read")
    assert is_problem(http.post("/v1/jobs", content=b" " * 60_000), 413)
    assert is_problem(http.post("/v1/jobs", content=iter([b" " * 30_000] * 2)), 413)
    assert is_problem(
        http.post("/v1/jobs", json={"workload": SMALL, "trials": 10**9}), 422, "trials"
    )
    replies = [http.post("/v1/jobs", json={"workload": SMALL}) for _ in range(3)]
    assert [reply.status_code for reply in replies[:2]] == [201, 201]
    assert is_problem(replies[2], 429, "queue is full")
    refused = next(r for _ in range(2000) if (r := reader.get("/v1/me")).status_code != 200)
    assert is_problem(refused, 429, "20 requests") and refused.headers["retry-after"] == "1"
    assert 'metasched_jobs{state="queued"} 2.0' in http.get("/metrics").text


def test_bad_input_is_named(serve, any_database):
    http = serve(database=any_database).http("submit")
    http.post("/v1/workloads", json={"workload": SMALL}).raise_for_status()
    records, good = f"/v1/workloads/{WORKLOAD.key}/records", record_json(0, 1e-5)

    def with_steps(*steps):
        return {"records": [good, good | {"trace": {"format": 1, "steps": steps}}]}

    for path, body, cause in [
        ("/v1/jobs", {"workload": {"op": "matmull"}}, "did you mean 'matmul'"),
        ("/v1/jobs", {"workload": {"op": "matmul", "params": {"m": [[], {}]}}}, "m"),
        ("/v1/jobs", {"workload": {"op": "\ud800\0"}}, "unknown operator"),
        ("/v1/jobs", {"workload": {"format": 7}}, "newer"),
        ("/v1/jobs", {"workload": SMALL, "trails": 5}, "trails"),
        ("/v1/jobs", {"workload": SMALL, "\ud800": 5}, ""),
        ("/v1/jobs", {"workload": SMALL, "seconds": float("nan")}, "seconds"),
        ("/v1/jobs", {"workload": SMALL, "target": "llvm"}, "must be cpu, cuda, or a key"),
        (records, {"records": [good | {"latency": float("inf")}]}, "latency"),
        (records, {"records": [good | {"latency": None}]}, "either a latency or an error"),
        (records, {"records": [good | {"taken_at": "0001-01-01T00:00:00+09:00"}]}, "taken_at"),
        (records, with_steps(["__import__", "os"]), "unknown primitive"),
        (records, with_steps(["unroll", [[[[1]]]]]), "shallow"),
        (records, with_steps(["unroll", [{"a": 1}]]), "shallow"),
        (records, with_steps(["unroll", float("nan")]), "not finite"),
        (records, with_steps(["unroll", "\ud800"]), "invalid Unicode"),
        (
            "/v1/workloads",
            {"workload": json.loads(WORKLOAD.to_json()) | {"name": "a\ud800"}},
            "valid Unicode",
        ),
    ]:
        reply = http.post(
            path, content=json.dumps(body), headers={"Content-Type": "application/json"}
        )
        assert is_problem(reply, 422, cause), (body, reply.text)
    deep = http.post("/v1/jobs", content="[" * 10**5, headers={"Content-Type": "application/json"})
    assert is_problem(deep, 400)
    assert http.get("/v1/workloads?search=%00%25").json()["items"] == []
    assert is_problem(http.get(f"/v1/workloads/{WORKLOAD.key}/best"), 404)


def test_best_needs_one_kind_of_machine(serve):
    http, other = serve().http("submit"), "cpu/neoverse-v2/threads=64"
    http.post("/v1/workloads", json={"workload": SMALL})
    path = f"/v1/workloads/{WORKLOAD.key}"
    http.post(
        f"{path}/records", json={"records": [record_json(0, 1e-5), record_json(1, 2e-5, other)]}
    )
    assert is_problem(http.get(f"{path}/best?target=cpu"), 409, f"{other}, {KEY}")
    assert http.get(f"{path}/best", params={"target": other}).json()["latency"] == 2e-5
    assert is_problem(http.get(f"{path}/best?target=cuda"), 404)


@pytest.mark.parametrize(
    "examples",
    [pytest.param(10, marks=pytest.mark.large), pytest.param(100, marks=pytest.mark.long)],
)
def test_schemathesis_finds_no_500_and_no_reply_outside_the_schema(serve, any_database, examples):
    service = serve(database=any_database)
    http = service.http("admin")
    http.post("/v1/jobs", json={"workload": SMALL})
    http.post("/v1/jobs/1/cancel")
    http.post(f"/v1/workloads/{WORKLOAD.key}/records", json={"records": [record_json(0, 1e-5)]})
    checks = "not_a_server_error status_code_conformance content_type_conformance"
    checks += " response_schema_conformance"
    # The first would never end for a queued job, and the second would revoke the run's own token.
    left_out = "/events$|/revoke$"
    options = {
        "header": f"Authorization: Bearer {service.token('admin')}",
        "checks": ",".join(checks.split()),
        "phases": "examples,fuzzing" if examples < 100 else "examples,coverage,fuzzing",
        "exclude-path-regex": left_out,
        "max-examples": examples,
        "seed": 0,
        "generation-database": "none",
        "suppress-health-check": "all",
    }
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json"]
    command += [f"--{name}={value}" for name, value in options.items()]
    run = subprocess.run(command, cwd=service.folder, capture_output=True, text=True)
    assert run.returncode == 0 and "generated" in run.stdout, (
        run.stdout[-6000:] + run.stderr[-2000:]
    )
