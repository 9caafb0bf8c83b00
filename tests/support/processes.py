"""Starting processes, and watching those that a test started."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

_UNPRIVILEGED_START = """
import os, metasched as ms
from metasched.storage.administration import administered

def give_up_privileges():
    ms.compile(ms.Workload.from_op("relu"), database=":memory:")  # Later imports may be denied.
    if os.geteuid() == 0:
        os.setuid(65534)
"""


def run_unprivileged(program, database):
    """Gives its output. Files' modes do not bind root, so it calls `give_up_privileges()`."""
    command = [sys.executable, "-c", _UNPRIVILEGED_START + textwrap.dedent(program)]
    environment = os.environ | {"METASCHED_DB": str(database)}
    return subprocess.check_output(command, env=environment, text=True)


def children_of(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    commands = {child: Path(f"/proc/{child}/cmdline").read_bytes() for child in children}
    # The helpers of `multiprocessing` are those of `support.forking`, and last for the whole run.
    return [x for x, text in commands.items() if b"metasched" in text and b"multiproc" not in text]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
