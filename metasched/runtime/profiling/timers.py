"""What a profile needs from each kind of hardware."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from metasched.runtime.roofline import Roofline


class Timers(Protocol):
    """They belong to one copy of a kernel, which only one thread calls."""

    def take(self) -> dict[int, float]:
        """The seconds of each root stage in the latest call, by id, in the order that they ran."""

    def wait(self) -> None:
        """Until the hardware has done the work of the calls so far."""

    def roofline(self, moved_bytes: int, itemsize: int) -> Roofline:
        """For a stage that moves so many bytes, and computes with numbers of that width."""
