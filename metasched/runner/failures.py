"""What it means for a candidate when a process does not answer as asked."""

import time
from collections.abc import Callable
from typing import Any

from metasched.errors import BoundsError, DeviceError
from metasched.record import Failure, FailureKind
from metasched.runner.bench import WrongAnswerError
from metasched.runner.process import MeasuringProcess, ProcessDiedError


class CandidateFailedError(Exception):
    def __init__(self, kind: FailureKind, reason: str) -> None:
        self.failure = Failure(kind, reason)


class OutOfTimeError(Exception):
    pass


def reply_within(
    process: MeasuringProcess,
    what: str,
    limit: float,
    deadline: float,
    end: Callable[[], None],
    left: float | None = None,
) -> Any:
    """The reply to the last request, for which `left` of `limit` seconds remain, by default all.

    `end` is called if the process is of no further use.
    """
    cutoff = time.monotonic() + (limit if left is None else left)
    try:
        return process.receive(min(cutoff, deadline))
    except TimeoutError:
        end()
        if deadline < cutoff:
            raise OutOfTimeError from None
        raise CandidateFailedError(FailureKind.TIMEOUT, f"{what} took over {limit:.1f} s") from None
    except MemoryError as error:
        end()
        reason = str(error) or "it ran out of memory"
        raise CandidateFailedError(FailureKind.MEMORY, reason) from None
    except (ProcessDiedError, DeviceError) as error:
        end()  # After most of a GPU's faults, every later call in that process fails too.
        raise CandidateFailedError(FailureKind.CRASH, str(error)) from None
    except (WrongAnswerError, BoundsError) as error:
        raise CandidateFailedError(FailureKind.WRONG, str(error)) from None
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"[:2000]
        raise CandidateFailedError(FailureKind.BUILD, reason) from None
