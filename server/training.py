"""Fitting each target's cost model as its records arrive, in a process of the lowest priority."""

import asyncio
import logging
import os
import subprocess
import sys
from contextlib import suppress

from sqlalchemy import URL
from starlette.concurrency import run_in_threadpool

from metasched.database.records import targets
from metasched.database.records.sql import SqlDatabase
from metasched.errors import DatabaseError
from metasched.logs import log, surviving

_LONGEST_SECONDS = 3600
_NICEST = 19
_OUTPUT_LOGGED = 1000


async def train_for_ever(store: SqlDatabase, interval: float) -> None:
    trainer = _Trainer(store)
    while True:
        await asyncio.sleep(interval)
        with surviving("training failed"):
            while key := await run_in_threadpool(trainer.claim):
                await trainer.train(key)


class _Trainer:
    def __init__(self, store: SqlDatabase) -> None:
        self._store = store
        self._judged_up_to: int | None = None

    def claim(self) -> str | None:
        """The key of a target that is due. Counting reads a whole index, so it waits for news."""
        with self._store.transaction() as connection:
            newest = targets.newest_record(connection)
            due = targets.due_for_training(connection) if newest != self._judged_up_to else {}
        for key, count in due.items():
            with self._store.transaction(write=True) as connection:
                if targets.claim_training(connection, key, count):
                    return key
        self._judged_up_to = newest
        return None

    async def train(self, key: str) -> None:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "metasched", "train", f"--target={key}", "--json"),
            env=os.environ | self._environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        try:
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, process.pid, _NICEST)
            output, _ = await asyncio.wait_for(process.communicate(), _LONGEST_SECONDS)
        except asyncio.CancelledError:  # The server is stopping, and the next one takes it up.
            with suppress(DatabaseError), self._store.transaction(write=True) as connection:
                targets.give_up_training(connection, key)
            raise
        finally:
            if process.returncode is None:
                process.kill()
        said = output.decode(errors="replace").strip()[-_OUTPUT_LOGGED:]
        if process.returncode:
            log("not trained", logging.WARNING, target=key, cause=said)
        else:
            log("trained", target=key, result=said)

    def _environment(self) -> dict[str, str]:
        """The database's address goes here, since arguments would show its password to all."""
        address = self._store.location.address
        text = address.render_as_string(False) if isinstance(address, URL) else str(address)
        return {
            "METASCHED_DB": text,
            "PYTHONPATH": os.pathsep.join(sys.path),
            "OMP_NUM_THREADS": "1",
        }
