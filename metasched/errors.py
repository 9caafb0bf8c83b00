"""The errors that users meet. Anything else that escapes the package is a bug in it."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """Base of every error meant for users."""


class WorkloadError(Error, ValueError):
    """A computation is described wrongly, in Python, JSON or operator parameters."""


class ModelError(WorkloadError):
    """A model's file cannot be read, or holds what cannot be compiled."""


class ScheduleError(Error):
    """A primitive or a trace was refused. The schedule is as it was."""


class TargetError(Error, ValueError):
    """A target is unknown, or cannot run here."""


class ArgumentError(Error, ValueError, TypeError):
    """A function or a kernel was called with an argument that it cannot take."""


class BoundsError(Error, IndexError):
    """An index or a length read from data, or a size given at call time, leaves its tensor."""


class DeviceError(Error, RuntimeError):
    """The GPU or its driver failed."""


class OutOfMemoryError(Error, MemoryError):
    """There is too little free memory for the work."""


class DeviceMemoryError(DeviceError, OutOfMemoryError):
    """The GPU has too little free memory."""


class EmulationError(Error):
    """The emulator found a fault in generated CUDA code, or could not run it."""


class ExportError(Error):
    """A kernel cannot be written to a file, or a file cannot be opened as one."""


class DatabaseError(Error):
    """A database cannot be opened, read or written."""


class ServiceError(DatabaseError):
    """A tuning service refused a request with this HTTP `status`, or with None gave no answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class TuningError(Error):
    """Tuning gave no kernel, or a tuned one was required and none is stored."""


class ClusterError(TuningError):
    """A cluster's scheduler is absent, or it has no suitable node. The records so far are kept."""


class JobError(TuningError):
    """A job on a service failed, or was cancelled."""


class JobTimeoutError(JobError, TimeoutError):
    """A job was not done in time. It goes on."""


class TuningWarning(UserWarning):
    """The work went on, but not quite as asked."""


def out_of_memory(error: MemoryError, doing: str, name: str) -> OutOfMemoryError:
    """Our error for a `MemoryError` that arose while, for instance, "running" a workload."""
    if isinstance(error, OutOfMemoryError):
        return error
    cause = f" ({error})" if str(error) else ""
    return OutOfMemoryError(
        f"{doing} {name!r} ran out of memory{cause}; free some, or use smaller sizes"
    )


def unknown_choice(what: str, given: str, choices: Iterable[str]) -> str:
    """One line that names a mistyped word and the nearest valid one."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(given[:80].lower(), by_lowercase, n=1, cutoff=0)
    hint = f"did you mean {by_lowercase[nearest[0]]!r}?" if nearest else "there is none to choose"
    return f"unknown {what} {given[:80]!r}; {hint}"
