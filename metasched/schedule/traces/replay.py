"""From a trace back to a schedule, and to the Python that would make it."""

import keyword
import re
from collections.abc import Callable, Iterator
from typing import Any

from metasched.errors import ScheduleError, unknown_choice
from metasched.ir.workload import Workload
from metasched.schedule.core import state_of
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.schedule import Schedule
from metasched.schedule.traces.trace import Step, Trace

# One letter for each argument: a Stage, a Loop, Either, a loop or None (?), any number of loops
# (*), a list of loops or Nones ([), a plain Value, or a Decision, without which it would sample.
_SIGNATURES = {
    "split": "LV",
    "fuse": "*",
    "reorder": "*",
    "parallel": "L",
    "vectorize": "L",
    "unroll": "L",
    "bind": "LV",
    "annotate": "EVV",
    "compute_at": "S?",
    "reverse_compute_at": "SL",
    "compute_inline": "S",
    "reverse_compute_inline": "S",
    "cache_read": "SVV",
    "cache_write": "SVV",
    "set_scope": "SVV",
    "set_layout": "SV",
    "storage_align": "SVVVV",
    "double_buffer": "S",
    "prefetch": "SVVV",
    "rfactor": "LV",
    "sample_categorical": "VVDV",
    "sample_perfect_tile": "LVVDV",
    "sample_tile": "LVVDV",
    "sample_compute_location": "SDV[V",
}


def replay(trace: Trace, workload: Workload) -> Schedule:
    if workload is not trace.workload and workload.key != trace.workload.key:
        raise ScheduleError(f"the trace was made for another workload than {workload.name!r}")
    schedule = Schedule(workload)
    for number, step in enumerate(trace.steps, 1):
        try:
            arguments = _arguments(schedule, step)
            getattr(schedule, step.primitive)(*arguments)
        except ScheduleError as error:
            raise ScheduleError(f"step {number} of the trace: {error}") from None
    return schedule


def checked_signature(primitive: str, arguments: int) -> str:
    if primitive not in _SIGNATURES:
        raise ScheduleError(unknown_choice("primitive", primitive, _SIGNATURES))
    if arguments != len(signature := _SIGNATURES[primitive]):
        raise ScheduleError(f"{primitive} takes {len(signature)} arguments")
    return signature


def _arguments(schedule: Schedule, step: Step) -> list[Any]:
    signature = checked_signature(step.primitive, len(step.args))
    arguments: list[Any] = []
    for kind, stored in zip(signature, step.args, strict=True):
        match kind, stored:
            case "D", None:
                raise ScheduleError(f"{step.primitive} lacks its decision")
            case ("V" | "D", _) | ("?", None):
                arguments.append(stored)
            case "*", tuple():
                arguments += [_loop(schedule, each) for each in stored]
            case "[", tuple():
                arguments.append(
                    [None if each is None else _loop(schedule, each) for each in stored]
                )
            case ("S", _) | ("E", int()):
                arguments.append(_stage(schedule, stored))
            case _:
                arguments.append(_loop(schedule, stored))
    return arguments


def _stage(schedule: Schedule, id: object) -> Stage:
    if type(id) is not int or id not in state_of(schedule).stages:
        raise ScheduleError(f"there is no stage {id!r:.80}")
    return Stage(id, state_of(schedule).stages[id].name, schedule.workload)


def _loop(schedule: Schedule, stored: object) -> Loop:
    match stored:
        case (id, int(number)):
            stage = _stage(schedule, id)
            infos = state_of(schedule).stages[stage.id].loops
            if 0 <= number < len(infos):
                return Loop(stage, number, infos[number].name, infos[number].reduces)
    raise ScheduleError(f"there is no loop {stored!r:.80}")


def as_python(trace: Trace) -> str:
    """Statements that act on a fresh schedule called `sch`."""
    return "\n".join(_Program(Schedule(trace.workload)).lines(trace))


class _Program:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._names: dict[Stage | Loop, str] = {}
        self._taken = {"sch", "ms", "workload"}

    def lines(self, trace: Trace) -> Iterator[str]:
        for step in trace.steps:
            arguments = _arguments(self._schedule, step)
            lookups: list[str] = []
            listed = ", ".join(self._text(argument, lookups.append) for argument in arguments)
            yield from lookups
            result = getattr(self._schedule, step.primitive)(*arguments)
            call = f"sch.{step.primitive}({listed})"
            if step.primitive.startswith("sample_"):
                yield call if isinstance(result, Loop | list) else f"{call}  # {result!r}"
            else:
                yield call if result is None else f"{self._declare(result)} = {call}"

    def _text(self, value: Any, look_up: Callable[[str], None]) -> str:
        if isinstance(value, tuple | list):
            return f"[{', '.join(self._text(item, look_up) for item in value)}]"
        if isinstance(value, Stage) and value not in self._names:
            look_up(f"{self._declare(value)} = sch.get_stage({value.name!r})")
        if isinstance(value, Loop) and value not in self._names:
            stage = self._text(value.stage, look_up)
            loops = self._schedule.get_loops(value.stage)
            look_up(f"{self._declare(loops)} = sch.get_loops({stage})")
        return self._names.get(value, "") if isinstance(value, Stage | Loop) else repr(value)

    def _declare(self, handle: Stage | Loop | list[Loop]) -> str:
        if isinstance(handle, list):
            return ", ".join(map(self._declare, handle)) + "," * (len(handle) == 1)
        if handle not in self._names:
            name = re.sub(r"[^0-9A-Za-z]+", "_", handle.name).strip("_")[:40]
            name = name if name.isidentifier() and not keyword.iskeyword(name) else f"x{name}"
            spare = f"{name}_s{handle.stage.id if isinstance(handle, Loop) else handle.id}"
            while name in self._taken:
                name, spare = spare, spare + "_"
            self._taken.add(name)
            self._names[handle] = name
        return self._names[handle]
