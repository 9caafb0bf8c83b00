"""Applying the steps of a trace to a schedule."""

from collections.abc import Iterable
from typing import Any

from metasched.errors import ScheduleError
from metasched.schedule.core import ScheduleCore, state_of
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.traces.steps import ArgumentKind, Step, checked_signature


def apply_steps(schedule: ScheduleCore, steps: Iterable[Step]) -> None:
    for number, step in enumerate(steps, 1):
        try:
            arguments = arguments_of(step, schedule)
            getattr(schedule, step.primitive)(*arguments)
        except ScheduleError as error:
            raise ScheduleError(f"step {number} of the trace: {error}") from None


def arguments_of(step: Step, schedule: ScheduleCore) -> list[Any]:
    """What the primitive is called with: handles of this schedule in place of stored numbers."""
    signature = checked_signature(step.primitive, len(step.args))
    arguments: list[Any] = []
    for kind, stored in zip(signature, step.args, strict=True):
        match kind:
            case ArgumentKind.DECISION if stored is None:
                raise ScheduleError(f"{step.primitive} lacks its decision")
            case ArgumentKind.PLAIN | ArgumentKind.DECISION:
                arguments.append(stored)
            case ArgumentKind.STAGE:
                arguments.append(_stage(schedule, stored))
            case ArgumentKind.STAGE_OR_LOOP if isinstance(stored, int):
                arguments.append(_stage(schedule, stored))
            case ArgumentKind.LOOPS if isinstance(stored, tuple):
                arguments += [_loop(schedule, each) for each in stored]
            case ArgumentKind.LOCATION:
                arguments.append(_location(schedule, stored))
            case ArgumentKind.LOCATIONS if isinstance(stored, tuple):
                arguments.append([_location(schedule, each) for each in stored])
            case _:
                arguments.append(_loop(schedule, stored))
    return arguments


def _stage(schedule: ScheduleCore, id: object) -> Stage:
    stages = state_of(schedule).stages
    if type(id) is not int or id not in stages:
        raise ScheduleError(f"there is no stage {id!r:.80}")
    return Stage(id, stages[id].name, schedule.workload)


def _loop(schedule: ScheduleCore, stored: object) -> Loop:
    match stored:
        case (id, int(number)):
            stage = _stage(schedule, id)
            loops = state_of(schedule).stages[stage.id].loops
            if 0 <= number < len(loops):
                return Loop(stage, number, loops[number].name, loops[number].reduces)
        case _:
            pass
    raise ScheduleError(f"there is no loop {stored!r:.80}")


def _location(schedule: ScheduleCore, stored: object) -> Loop | None:
    return None if stored is None else _loop(schedule, stored)
