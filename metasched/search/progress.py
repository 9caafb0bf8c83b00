"""What a search reports as it goes."""

from dataclasses import dataclass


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
