"""A service and its workers, as real processes."""

import json
import os
import secrets
import subprocess
import sys
from contextlib import ExitStack
from functools import cache

import httpx
from sqlalchemy import select

import metasched as ms
from metasched.database.connect import connect_lasting
from metasched.database.schema import leaders
from metasched.database.tokens import Tokens
from metasched.messages.records import RecordBody
from metasched.messages.tokens import NewToken
from support.forking import Forked
from support.processes import wait_until

COMMAND = [sys.executable, "-m", "metasched"]
KEY = "cpu/x86-64-v3/threads=2"
SMALL = {"op": "matmul", "params": {"m": 24, "n": 48, "k": 32}}
WORKLOAD = ms.Workload.from_op(SMALL["op"], **SMALL["params"])


@cache
def trace_of(seed, workload=WORKLOAD):
    return ms.design_space(workload, KEY).sample(seed).trace


def record_json(seed, latency, key=KEY, workload=WORKLOAD):
    record = ms.Record(trace_of(seed, workload), latency, None, key, "0")
    return RecordBody.of(record).model_dump(mode="json")


def submit(http, headers=None, **fields):
    body = {"workload": SMALL, "target": "cpu"} | fields
    return http.post("/v1/jobs", json=body, headers=headers)


def job_of(http, id):
    return http.get(f"/v1/jobs/{id}").json()


def metasched(*words, token, status=0):
    environment = os.environ | {"METASCHED_TOKEN": token}
    run = subprocess.run([*COMMAND, *words], env=environment, capture_output=True, text=True)
    assert run.returncode == status, run.stderr
    return run.stderr if status else run.stdout


def wait_until_fresh(service):
    """Until the server answers from its table of leaders."""
    stale = select(leaders).where(leaders.c.is_stale)

    def is_fresh():
        with store.transaction() as connection:
            return not connection.execute(stale).first()

    with connect_lasting(service.database) as store:
        wait_until(is_fresh)


class Service(ExitStack):
    """It ends every process that it started."""

    def __init__(self, database, folder, *options):
        super().__init__()
        self.database, self.folder, self.options, self.port = str(database), folder, options, 0
        self._tokens = {}

    def _spawn(self, name, *words, token="", **options):
        log = self.enter_context((self.folder / f"{name}.log").open("a"))
        environment = os.environ | {"METASCHED_TOKEN": token}
        process = self.enter_context(
            subprocess.Popen([*COMMAND, *words], stderr=log, env=environment, text=True, **options)
        )
        self.callback(process.kill)
        return process

    def _fork(self, name, *words):
        environment = os.environ | {"METASCHED_TOKEN": ""}
        process = self.enter_context(Forked(words, self.folder / f"{name}.log", environment))
        self.callback(process.kill)
        return process

    def start(self, *, afresh=False):
        """`afresh` is from a new interpreter, as a user does it, which takes a second longer."""
        words = ["serve", "--database", self.database, "--port", str(self.port), *self.options]
        if afresh or "--with-worker" in words:
            self.process = self._spawn("server", *words, stdout=subprocess.PIPE)
        else:
            self.process = self._fork("server", *words)
        greeting = self.process.stdout.readline()
        assert "serving at" in greeting, self.log("server")
        self.url = greeting.split()[-1]
        self.port = httpx.URL(self.url).port
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def token(self, role):
        if role not in self._tokens:
            with connect_lasting(self.database) as store:
                self._tokens[role] = Tokens(store).create(NewToken(role=role)).token
        return self._tokens[role]

    def http(self, role):
        headers = {"Authorization": f"Bearer {self.token(role)}"} if role else {}
        client = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)
        return self.enter_context(client)

    def client(self, role="submit"):
        return self.enter_context(ms.Client(self.url, self.token(role)))

    def worker(self, name="worker", *options):
        words = ["worker", "--url", self.url, "--name", name, "--verbose", *options]
        return self._spawn(name, *words, token=self.token("worker"))

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def events(self, name, event):
        entries = map(json.loads, self.log(name).split("\n")[:-1])
        return [entry for entry in entries if entry["event"] == event]


class ScriptedWorker:
    """Speaks the workers' protocol, a step at a time."""

    def __init__(self, service, *targets, name="scripted", version="0"):
        self.http, self.targets = service.http("worker"), list(targets or [KEY])
        self.name, self.version, self.secret = name, version, secrets.token_hex(16)

    def ask(self):
        body = {"worker": self.secret, "name": self.name, "targets": self.targets}
        return self.http.post("/v1/leases", json=body | {"version": self.version})

    def claim(self):
        lease = self.ask().raise_for_status().json()["lease"]
        return lease and lease["job"]

    def send(self, job, route, **fields):
        hold = {"worker": self.secret, "attempt": job["attempt"], "seconds_used": 1}
        return self.http.post(f"/v1/jobs/{job['id']}/{route}", json=hold | fields)
