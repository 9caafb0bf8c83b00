"""What users hold of a schedule. A handle serves on every copy of the schedule that gave it."""

from dataclasses import dataclass, field

from metasched.schedule.state import Site
from metasched.workload import Workload


@dataclass(frozen=True, slots=True)
class Stage:
    id: int
    name: str = field(compare=False)
    workload: Workload = field(repr=False)


@dataclass(frozen=True, slots=True)
class Loop:
    stage: Stage
    number: int
    name: str = field(compare=False)
    reduces: bool = field(compare=False)

    @property
    def site(self) -> Site:
        return Site(self.stage.id, self.number)
