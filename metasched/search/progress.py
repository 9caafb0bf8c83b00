"""What a search reports as it goes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from metasched.errors import ArgumentError


@dataclass(frozen=True, slots=True)
class Progress:
    """`best` is in seconds, stored records included. `flops` counts one run's arithmetic.

    `target` is the key of the hardware that measures.
    """

    trials: int
    failures: int
    best: float | None
    elapsed: float
    flops: int
    target: str


def checked_callback(progress: Callable[[Any], object] | None) -> Callable[[Any], object]:
    if progress is not None and not callable(progress):
        raise ArgumentError(f"progress must be a function of one argument, not {progress!r}")
    return progress or (lambda _: None)
