"""The workload that a command's words name."""

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from metasched.errors import WorkloadError
from metasched.ir.limits import MAX_JSON_BYTES
from metasched.storage.open import Database
from metasched.workload import Workload

_SCRIPT = re.compile(r"(?P<path>.*\.py)(?::(?P<name>.*))?", re.IGNORECASE | re.DOTALL)
_STANDARD_ERROR = 2


class Loaded(NamedTuple):
    """With the files that it was read from."""

    workload: Workload
    files: Sequence[Path] = ()


def names_a_model(source: str) -> bool:
    return source.lower().endswith((".onnx", ".pt2"))


def _names_a_file(source: str) -> bool:
    return "." in source or "/" in source


def load_workload(source: str, parameters: Sequence[str]) -> Workload:
    """An operator with `NAME=VALUE` parameters, `file.py:name`, or a JSON file."""
    return _load(source, parameters).workload


def _load(source: str, parameters: Sequence[str]) -> Loaded:
    if not _names_a_file(source):
        return Loaded(Workload.from_op(source, **_read_parameters(parameters)))
    if parameters:
        raise WorkloadError(f"a file takes no parameters, but {parameters[0]!r} follows {source!r}")
    if names_a_model(source):
        raise WorkloadError(f"{source} is a whole model; `metasched best` lists its workloads")
    script = _SCRIPT.fullmatch(source)
    path = Path(script["path"] if script else source)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_JSON_BYTES + 1)
    except OSError as error:
        raise WorkloadError(f"cannot read {path}: {error.strerror}") from None
    if script:
        return _from_script(path, script["name"])
    try:
        return Loaded(Workload.from_json(content), [path])
    except WorkloadError as error:
        raise WorkloadError(f"{path}: {error}") from None


def _read_parameters(words: Sequence[str]) -> dict[str, str]:
    parameters: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise WorkloadError(
                f"a parameter is written NAME=VALUE, without spaces, not {word[:80]!r}"
            )
        if name in parameters:
            raise WorkloadError(f"parameter {name!r} is given twice")
        parameters[name] = value
    return parameters


def _from_script(path: Path, name: str | None) -> Loaded:
    """In a process of its own, so that nothing which the script does changes the command."""
    with tempfile.NamedTemporaryFile() as reply:
        command = [sys.executable, "-P", "-m", "metasched.cli.script_process"]
        done = subprocess.run(
            [*command, reply.name, path, name or ""],
            stdout=_STANDARD_ERROR,  # Standard output is for results.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            # Ctrl-C waits until the process is past its imports, where it would print a traceback.
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT]),
        )
        content = reply.read()
    if not content:
        status = done.returncode
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        raise WorkloadError(f"{path} ended its process before it gave a workload ({cause})")
    outcome = pickle.loads(content)
    if isinstance(outcome, WorkloadError):
        raise outcome
    return Loaded(*outcome)


def find_workload(store: Database, source: str, parameters: list[str] | None) -> Workload:
    return find_with_files(store, source, parameters).workload


def find_with_files(store: Database, source: str, parameters: list[str] | None) -> Loaded:
    """A stored key serves too, or its start."""
    if re.fullmatch(r"[0-9a-fA-F]{4,64}", source) and not parameters:
        return Loaded(store.workload(source))
    return _load(source, parameters or ())
