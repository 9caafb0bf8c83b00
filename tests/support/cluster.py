"""A Dask scheduler and its nodes, as real processes on loopback."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from support.postgres import free_port
from support.processes import wait_until

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster(ExitStack):
    """It ends every process that it started."""

    def __init__(self, folder, protocol="tcp"):
        super().__init__()
        self.folder, self._port, self._protocol = folder, free_port(), protocol
        self.address = f"{protocol}://127.0.0.1:{self._port}"

    def spawn(self, name, *words, **options):
        log = self.enter_context((self.folder / f"{name}.log").open("w"))
        command = [sys.executable, *words]
        process = self.enter_context(subprocess.Popen(command, stderr=log, **options))
        self.callback(process.kill)
        return process

    def start(self):
        words = ["--port", str(self._port), "--protocol", self._protocol, *LOOPBACK]
        self.scheduler = self.spawn("scheduler", "-m", "distributed.cli.dask_scheduler", *words)
        wait_until(lambda: "Scheduler at" in self.log("scheduler"))
        return self

    def node(self, name, *options, wait=True):
        words = ["node", self.address, "--host", "127.0.0.1", "--name", name, *options]
        return self._joined(name, self.spawn(name, "-m", "metasched", *words), wait)

    def odd_node(self, name, oddity, wait=True):
        words = ["-m", "support.odd_node", self.address, name, oddity]
        return self._joined(name, self.spawn(name, *words, cwd=Path(__file__).parents[1]), wait)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def _joined(self, name, process, wait):
        if wait:
            wait_until(lambda: "node started" in self.log(name) or process.poll() is not None)
            assert process.poll() is None, self.log(name)
        return process
