"""The errors that users meet. Anything else that escapes the package is a bug in it."""

import difflib
from collections.abc import Iterable

_LEAST_LIKENESS = 0.7
_MOST_LISTED = 12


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
    """One line that names a mistyped word, and a like one if there is any, or else the choices."""
    given, listed = given[:80], list(choices)
    if nearest := _nearest(given, listed):
        hint = f"did you mean {nearest!r}?"
    elif listed:
        hint = f"choose from {', '.join(repr(each[:80]) for each in listed[:_MOST_LISTED])}"
        if len(listed) > _MOST_LISTED:
            hint += f" and {len(listed) - _MOST_LISTED} more"
    else:
        hint = "there is none to choose"
    return f"unknown {what} {given!r}; {hint}"


def _nearest(word: str, choices: list[str]) -> str | None:
    """A choice that is spelled much like the word, or one of which the word is the start."""
    word, by_lowercase = word.lower(), {choice.lower(): choice for choice in choices}
    alike = difflib.get_close_matches(word, by_lowercase, n=1, cutoff=_LEAST_LIKENESS)
    alike += [choice for choice in by_lowercase if len(word) > 2 and choice.startswith(word)]
    return by_lowercase[alike[0]] if alike else None
