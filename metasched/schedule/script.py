"""The steps of a trace as the Python that would make them."""

import keyword
import re
from collections.abc import Iterable
from typing import Any

from metasched.schedule.core import ScheduleCore
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.replay import arguments_of
from metasched.schedule.traces.steps import Step

_LONGEST_VARIABLE = 40


def as_python(schedule: ScheduleCore, steps: Iterable[Step]) -> str:
    """Statements that act on `sch`. They are run on the fresh `schedule`, to learn the names."""
    script = _Script(schedule)
    for step in steps:
        script.add(step)
    return "\n".join(script.lines)


class _Script:
    def __init__(self, schedule: ScheduleCore) -> None:
        self.lines: list[str] = []
        self._schedule = schedule
        self._variables: dict[Stage | Loop, str] = {}
        self._taken = {"sch", "ms", "workload"}

    def add(self, step: Step) -> None:
        arguments = arguments_of(step, self._schedule)
        # Loops are looked up before the primitive replaces them.
        call = f"sch.{step.primitive}({', '.join(map(self._expression, arguments))})"
        result = getattr(self._schedule, step.primitive)(*arguments)
        if step.primitive.startswith("sample_"):
            remark = "" if isinstance(result, Loop | list) else f"  # {result!r}"
            self.lines.append(call + remark)
        elif result is None:
            self.lines.append(call)
        else:
            self._assign(result, call)

    def _expression(self, argument: Any) -> str:
        if isinstance(argument, tuple | list):
            return f"[{', '.join(map(self._expression, argument))}]"
        if not isinstance(argument, Stage | Loop):
            return repr(argument)
        if argument not in self._variables:
            self._look_up(argument)
        return self._variables.get(argument, "")

    def _look_up(self, handle: Stage | Loop) -> None:
        if isinstance(handle, Stage):
            self._assign(handle, f"sch.get_stage({handle.name!r})")
        else:
            call = f"sch.get_loops({self._expression(handle.stage)})"
            self._assign(self._schedule.get_loops(handle.stage), call)

    def _assign(self, result: Stage | Loop | list[Loop], call: str) -> None:
        if not isinstance(result, list):
            target = self._variable(result)
        elif len(result) == 1:
            target = f"{self._variable(result[0])},"
        else:
            target = ", ".join(map(self._variable, result))
        self.lines.append(f"{target} = {call}")

    def _variable(self, handle: Stage | Loop) -> str:
        if handle not in self._variables:
            self._variables[handle] = name = self._free_name(handle)
            self._taken.add(name)
        return self._variables[handle]

    def _free_name(self, handle: Stage | Loop) -> str:
        """The handle's own name as an identifier. If that is taken, its stage's number is added."""
        name = re.sub(r"[^0-9A-Za-z]+", "_", handle.name).strip("_")[:_LONGEST_VARIABLE]
        if not name.isidentifier() or keyword.iskeyword(name):
            name = f"x{name}"
        if name in self._taken:
            stage = handle.stage if isinstance(handle, Loop) else handle
            name = f"{name}_s{stage.id}"
        while name in self._taken:
            name += "_"
        return name
