"""The process in which a workload's script runs.

It pickles a reply into the file that it is given: the workload with the files that were read, or a
`WorkloadError`.
"""

import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from metasched.errors import Error, WorkloadError
from metasched.workload import Workload


def _main(reply: str, path: str, name: str) -> None:
    opened = _watch_reads()
    outcome: object
    try:
        workload = _chosen(_run(path), path, name)
        imported = [getattr(module, "__file__", None) for module in list(sys.modules.values())]
        outcome = workload, [Path(file) for file in {*opened, *imported} if isinstance(file, str)]
    except WorkloadError as error:
        outcome = WorkloadError(str(error))
    Path(reply).write_bytes(pickle.dumps(outcome))


def _watch_reads() -> set[str]:
    """The set gains each file that is opened for reading from now on."""
    opened = set[str]()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            file, _, flags = arguments
            if not isinstance(file, int) and flags & os.O_ACCMODE == os.O_RDONLY:
                with suppress(OSError):  # The script has removed its working folder.
                    opened.add(os.path.abspath(os.fsdecode(file)))

    sys.addaudithook(note)
    return opened


def _run(path: str) -> dict[str, Any]:
    """The script's variables. `runpy` would drop them if the script ended with `sys.exit`."""
    module = sys.modules["metasched_script"] = ModuleType("metasched_script")
    module.__file__ = file = str(Path(path).absolute())
    sys.argv = [path]
    sys.path.insert(0, str(Path(path).resolve().parent))
    try:
        exec(compile(Path(file).read_bytes(), file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        if not (isinstance(error, SystemExit) and error.code in (None, 0)):
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {frame.lineno}" for frame in frames if frame.filename == file]
            raise WorkloadError(f"{path}{''.join(lines[-1:])}: {_cause(error)}") from None
    return vars(module)


def _cause(error: BaseException) -> str:
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return (
            f"the script exited with status {error.code}. It is run without arguments, "
            "so any that it parses need defaults"
        )
    if isinstance(error, Error | SystemExit):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _chosen(variables: dict[str, Any], path: str, name: str) -> Workload:
    workloads = {key: x for key, x in variables.items() if isinstance(x, Workload)}
    if name in workloads:
        return workloads[name]
    if not name and len(workloads) == 1:
        return workloads.popitem()[1]
    if not workloads:
        raise WorkloadError(
            f"{path} defines no ms.Workload at its top level, "
            "before any exit and outside `if __name__ == '__main__'`"
        )
    problem = f"has no workload {name!r}" if name else "needs a name, as in file.py:name"
    raise WorkloadError(f"{path} {problem}; its workloads are: {', '.join(workloads)}")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):  # The command gets Ctrl-C too, and answers it.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        _main(*sys.argv[1:])
