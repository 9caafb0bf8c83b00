"""The part of `Schedule` that holds its state and steps, and answers questions about them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, Self

from metasched.errors import ArgumentError, ScheduleError, unknown_choice
from metasched.figures import preformatted
from metasched.ir.nodes import Const
from metasched.schedule.analysis.summary import loop_extents, nest_of
from metasched.schedule.analysis.typical import typical_extents
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.printing import format_schedule
from metasched.schedule.state import Site, StageState, State, initial_state
from metasched.schedule.traces.choices import Choice, Decider, Key, at_random
from metasched.schedule.traces.steps import Step
from metasched.workload import Workload


class ScheduleCore:
    def __init__(self, workload: Workload, seed: int | None = None) -> None:
        if not isinstance(workload, Workload):
            raise ArgumentError(f"a schedule needs a Workload, not {type(workload).__name__}")
        self.workload = workload
        self._state = initial_state(workload)
        self._steps: list[Step] = []
        # For each step that replaced loops or stages: its number, its subject, and those.
        self._history: list[tuple[int, Any, list[Site | int]]] = []
        self._choices: dict[Key, Choice] = {}
        self._decide: Decider = at_random(seed)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._steps, twin._history = list(self._steps), list(self._history)
        twin._choices = dict(self._choices)
        return twin

    def get_stages(self) -> list[Stage]:
        """Every stage, producers first."""
        return [self._stage_handle(id) for id in self._state.order]

    def get_stage(self, name: str) -> Stage:
        ids = {stage.name: stage.id for stage in self._state.stages.values()}
        if isinstance(name, str) and name in ids:
            return self._stage_handle(ids[name])
        for stage in initial_state(self.workload).stages.values():
            if stage.name == name:
                self._stage(Stage(stage.id, name, self.workload))
        raise ScheduleError(unknown_choice("stage", str(name), ids))

    def get_loops(self, stage: Stage | str) -> list[Loop]:
        """The stage's own loops, outermost first."""
        own = self._stage(stage)
        return self._loop_handles(own, own.leaves)

    def get_producers(self, stage: Stage | str) -> list[Stage]:
        return [self._stage_handle(id) for id in self._state.producers(self._stage(stage))]

    def get_consumers(self, stage: Stage | str) -> list[Stage]:
        return [self._stage_handle(id) for id in self._state.consumers(self._stage(stage))]

    def get_extent(self, loop: Loop) -> int | None:
        """How often the loop runs, or None if that is known only when the kernel is called."""
        extent = loop_extents(self._state, self._owner(loop))[loop.number]
        return int(extent.value) if isinstance(extent, Const) else None

    def typical_extent(self, loop: Loop) -> int:
        """How often the loop runs at the typical sizes. Where data decides, this is a guess."""
        if (extent := self.get_extent(loop)) is not None:
            return max(extent, 0)
        nest = nest_of(self._state, self._owner(loop))
        return typical_extents(nest, self.workload)[loop.number]

    def __str__(self) -> str:
        return format_schedule(self._state)

    def __repr__(self) -> str:
        return f"<Schedule of {self.workload.name}, {len(self._steps)} steps>"

    def _repr_html_(self) -> str:
        return preformatted(repr(self)[1:-1], self)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def _stage_handle(self, id: int) -> Stage:
        return Stage(id, self._state.stages[id].name, self.workload)

    def _loop_handle(self, site: Site) -> Loop:
        return self._loop_handles(self._state.stages[site.stage], [site.loop])[0]

    def _loop_handles(self, stage: StageState, numbers: Iterable[int]) -> list[Loop]:
        handle, infos = Stage(stage.id, stage.name, self.workload), stage.loops
        return [Loop(handle, n, infos[n].name, infos[n].reduces) for n in numbers]

    def _named(self, stage: Stage | str) -> Stage:
        return self.get_stage(stage) if isinstance(stage, str) else stage

    def _stage(self, stage: Stage | str) -> StageState:
        if isinstance(stage, str):
            stage = self.get_stage(stage)
        if not isinstance(stage, Stage):
            raise ScheduleError(f"expected a stage from get_stage, not {stage!r:.80}")
        if stage.workload is self.workload and stage.id in self._state.stages:
            return self._state.stages[stage.id]
        raise ScheduleError(f"stage {stage.name!r} {self._fate(stage, stage.id)}")

    def _owner(self, loop: Loop) -> StageState:
        if not isinstance(loop, Loop):
            raise ScheduleError(f"expected a loop from get_loops, not {loop!r:.80}")
        stage = self._stage(loop.stage)
        if loop.number in stage.leaves:
            return stage
        names = ", ".join(stage.loops[number].name for number in stage.leaves)
        raise ScheduleError(
            f"loop {loop.name!r} {self._fate(loop.stage, loop.site)}.\n"
            f"Call get_loops({stage.name}) again; its loops are now: {names}."
        )

    def _fate(self, stage: Stage, gone: Site | int) -> str:
        for number, subject, replaced in self._history if stage.workload is self.workload else ():
            if gone in replaced:
                names = [each.name for each in (subject if type(subject) is tuple else [subject])]
                text = f"{self._steps[number - 1].primitive}({', '.join(names)})"
                return f"is gone: step {number}, {text}, replaced it"
        return "is not part of this schedule"

    def _record(self, primitive: str, *args: Any) -> None:
        self._steps.append(Step(primitive, _stored(args)))

    def _commit(self, state: State, gone: list[Site | int], primitive: str, *args: Any) -> None:
        self._state = state
        self._record(primitive, *args)
        if gone:
            self._history.append((len(self._steps), args[0], gone))


class Refusing:
    """Says, in each `ScheduleError` from its block, what could not be done to what."""

    __slots__ = ("_subject", "_verb")

    def __init__(self, verb: str, subject: object) -> None:
        self._verb, self._subject = verb, subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, ScheduleError):
            raise ScheduleError(f"cannot {self._verb}{_describe(self._subject)}: {error}") from None


def _stored(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        [_STORED[type(each)](each) if type(each) in _STORED else each for each in arguments]
    )


_STORED: dict[type, Callable[[Any], Any]] = {
    tuple: _stored,
    Loop: attrgetter("stage.id", "number"),
    Stage: attrgetter("id"),
}


def _describe(subject: object) -> str:
    if isinstance(subject, Loop):
        return f" loop {subject.name!r} of stage {subject.stage.name!r}"
    return f" stage {subject.name!r}" if isinstance(subject, Stage) else ""


def state_of(schedule: ScheduleCore) -> State:
    """For the layers above, which read the state and never change it."""
    return schedule._state


def choices_of(schedule: ScheduleCore) -> dict[Key, Choice]:
    return schedule._choices


def set_decider(schedule: ScheduleCore, decider: Decider) -> None:
    schedule._decide = decider


def loop_at(schedule: ScheduleCore, site: Site) -> Loop:
    return schedule._loop_handle(site)
