"""The workload that a command's words name."""

import re
import runpy
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from metasched.database.open import Database
from metasched.errors import Error, WorkloadError
from metasched.ir.limits import MAX_JSON_BYTES
from metasched.ir.workload import Workload
from metasched.ops.catalogue import build_workload

_SCRIPT = re.compile(r"(?P<path>.*\.py)(?::(?P<name>.*))?", re.IGNORECASE | re.DOTALL)


def _names_a_file(source: str) -> bool:
    return "." in source or "/" in source


def load_workload(source: str, parameters: Sequence[str]) -> Workload:
    """An operator with `NAME=VALUE` parameters, `file.py:name`, or a JSON file."""
    if not _names_a_file(source):
        return build_workload(source, _read_parameters(parameters))
    if parameters:
        raise WorkloadError(f"a file takes no parameters, but {parameters[0]!r} follows {source!r}")
    if source.lower().endswith(".onnx"):
        raise WorkloadError(f"{source} is a whole model; `metasched report` lists its workloads")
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
        return Workload.from_json(content)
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


def _from_script(path: Path, name: str | None) -> Workload:
    sys.path.insert(0, str(path.resolve().parent))
    try:
        # Standard output is for results.
        with redirect_stdout(sys.stderr):
            found = runpy.run_path(str(path), run_name="metasched_script")
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
        raise WorkloadError(f"{path}{''.join(lines[-1:])}: {kind}{error}") from None
    workloads = {key: value for key, value in found.items() if isinstance(value, Workload)}
    if name in workloads:
        return workloads[name]
    if not name and len(workloads) == 1:
        return workloads.popitem()[1]
    if not workloads:
        raise WorkloadError(f"{path} defines no ms.Workload at its top level")
    problem = f"has no workload {name!r}" if name else "needs a name, as in file.py:name"
    raise WorkloadError(f"{path} {problem}; its workloads are: {', '.join(workloads)}")


def find_workload(store: Database, source: str, parameters: list[str] | None) -> Workload:
    """A stored key serves too, or its start."""
    if re.fullmatch(r"[0-9a-fA-F]{4,64}", source) and not parameters:
        return store.workload(source)
    return load_workload(source, parameters or ())
