"""What a schedule rule is."""

from typing import Protocol, runtime_checkable

from metasched.schedule.handles import Stage
from metasched.schedule.schedule import Schedule
from metasched.target.target import Target, as_target


@runtime_checkable
class Rule(Protocol):
    """Stages are visited consumers first, and each meets every rule, in order.

    A rule may also have `finish(schedule)`, which is called once all stages have been visited.
    """

    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        """The variants to choose from, the likeliest first. `schedule` itself may be changed.

        Chance must come from the sampling primitives, since the search steers through them.
        """


class TargetRule:
    """The base of rules that fit a schedule to the hardware."""

    def __init__(self, target: str | Target = "cpu") -> None:
        self.target = as_target(target)
