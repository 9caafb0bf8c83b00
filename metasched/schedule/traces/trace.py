"""`Trace`: the steps that made a schedule, as data."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from metasched.errors import ScheduleError
from metasched.figures import preformatted
from metasched.ir.workload import Workload

if TYPE_CHECKING:
    from metasched.schedule.schedule import Schedule

FORMAT = 1
MAX_STEPS = 100_000
MAX_JSON_BYTES = 8 << 20


class Step(NamedTuple):
    """A primitive and its arguments, in order. Stages are numbers, loops `(stage, number)`."""

    primitive: str
    args: tuple[Any, ...]


@dataclass(frozen=True)
class Trace:
    """It holds no name from the workload, so it replays on any workload with the same key."""

    workload: Workload = field(compare=False)
    steps: tuple[Step, ...] = ()

    def to_json(self) -> str:
        """Canonical text: equal traces give equal text."""
        steps = [[step.primitive, *step.args] for step in self.steps]
        return json.dumps({"format": FORMAT, "steps": steps}, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes, workload: Workload) -> Trace:
        """Read the steps. Whether they are legal shows when they replay."""
        if len(text) > MAX_JSON_BYTES:
            raise ScheduleError(f"a trace may take at most {MAX_JSON_BYTES} bytes")
        try:
            document = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        except (ValueError, RecursionError) as error:
            raise ScheduleError(f"the trace is not valid JSON: {error}") from None
        match document:
            case {"format": int(version)} if version > FORMAT:
                raise ScheduleError(f"the trace has format {version}, from a newer metasched")
            case {"format": 1, "steps": list(steps)} if len(steps) <= MAX_STEPS:
                return cls(workload, tuple(_read_step(n, step) for n, step in enumerate(steps, 1)))
        raise ScheduleError(
            f'a trace is an object with "format": 1 and at most {MAX_STEPS} "steps"'
        )

    def replay(self, workload: Workload | None = None) -> Schedule:
        """The schedule that these steps make, of the trace's own workload or of an equal one."""
        from metasched.schedule.traces.replay import replay

        return replay(self, workload or self.workload)

    def __str__(self) -> str:
        from metasched.schedule.traces.replay import as_python

        return as_python(self)

    def __repr__(self) -> str:
        return f"<Trace of {self.workload.name}, {len(self)} steps>"

    def _repr_html_(self) -> str:
        return preformatted(repr(self)[1:-1], self)

    def __len__(self) -> int:
        return len(self.steps)


def _read_step(number: int, step: object) -> Step:
    def frozen(value: object, depth: int) -> object:
        if isinstance(value, dict) or depth > 3:
            raise ScheduleError(f"step {number} of the trace has a malformed argument")
        return tuple(frozen(v, depth + 1) for v in value) if isinstance(value, list) else value

    match step:
        case [str(primitive), *args]:
            return Step(primitive, tuple(frozen(arg, 0) for arg in args))
    raise ScheduleError(f"step {number} of the trace must be a list that starts with a primitive")
