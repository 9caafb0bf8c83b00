"""The worker of `serve --with-worker`: an ordinary one, with a token that lasts as long as it."""

import logging
import os
import subprocess
import sys
import threading
from contextlib import suppress

from metasched.database.tokens import Tokens
from metasched.errors import DatabaseError
from metasched.logs import log, surviving
from metasched.messages.tokens import NewToken, Role

_RESTART_SECONDS = 5
_PARTING_SECONDS = 15


class OwnWorker:
    def __init__(self, url: str, tokens: Tokens) -> None:
        self._tokens = tokens
        self._token = tokens.create(NewToken(role=Role.WORKER, name="built-in worker"))
        self._command = [sys.executable, "-P", "-m", "metasched", "worker", "--url", url]
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._supervise, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """It hands its job back, so the server must still be listening."""
        self._stopping.set()
        self._thread.join()
        with suppress(DatabaseError):
            self._tokens.revoke(self._token.id)

    def _supervise(self) -> None:
        while not self._stopping.is_set():
            with surviving("built-in worker failed"):
                self._run_once()
            self._stopping.wait(_RESTART_SECONDS)

    def _run_once(self) -> None:
        environment = {
            "METASCHED_TOKEN": self._token.token,
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        # The pipe closes however the server ends. Ctrl-C is for the server alone.
        with subprocess.Popen(
            [*self._command, "--until-input-ends"],
            env=os.environ | environment,
            stdin=subprocess.PIPE,
            start_new_session=True,
        ) as process:
            while process.poll() is None and not self._stopping.wait(0.2):
                pass
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=_PARTING_SECONDS)
            process.kill()
        if not self._stopping.is_set():
            log("built-in worker ended", logging.ERROR, status=process.returncode)
