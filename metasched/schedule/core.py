"""The part of `Schedule` that holds its state and trace, and answers questions about them."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from metasched.errors import ArgumentError, ScheduleError, unknown_choice
from metasched.ir.nodes import Const
from metasched.ir.workload import Workload
from metasched.schedule.choices import Choice, Decider, Key, at_random
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.printing import format_schedule
from metasched.schedule.state import Site, StageState, State, initial_state
from metasched.schedule.summary import nest_of
from metasched.schedule.trace import Step, Trace
from metasched.schedule.typical import typical_extents


class ScheduleCore:
    def __init__(self, workload: Workload, seed: int | None = None) -> None:
        if not isinstance(workload, Workload):
            raise ArgumentError(f"a schedule needs a Workload, not {type(workload).__name__}")
        self.workload = workload
        self._state = initial_state(workload)
        self._steps: list[Step] = []
        # For each step that replaced loops or stages: its number, its text, and what it replaced.
        self._history: list[tuple[int, str, frozenset[Site | int]]] = []
        self._choices: dict[Key, Choice] = {}
        self._decide: Decider = at_random(seed)

    @property
    def trace(self) -> Trace:
        return Trace(self.workload, tuple(self._steps))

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
        return [self._loop_handle(Site(own.id, number)) for number in own.leaves]

    def get_producers(self, stage: Stage | str) -> list[Stage]:
        return [self._stage_handle(id) for id in self._state.producers(self._stage(stage))]

    def get_consumers(self, stage: Stage | str) -> list[Stage]:
        return [self._stage_handle(id) for id in self._state.consumers(self._stage(stage))]

    def get_extent(self, loop: Loop) -> int | None:
        """How often the loop runs, or None if that is known only when the kernel is called."""
        extent = nest_of(self._state, self._owner(loop)).extents[loop.number]
        return int(extent.value) if isinstance(extent, Const) else None

    def typical_extent(self, loop: Loop) -> int:
        """How often the loop runs at the typical sizes. Where data decides, this is a guess."""
        nest = nest_of(self._state, self._owner(loop))
        return typical_extents(nest, self.workload)[loop.number]

    def __str__(self) -> str:
        return format_schedule(self._state)

    def __repr__(self) -> str:
        return f"<Schedule of {self.workload.name}, {len(self._steps)} steps>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Trace.replay, (self.trace,)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def _stage_handle(self, id: int) -> Stage:
        return Stage(id, self._state.stages[id].name, self.workload)

    def _loop_handle(self, site: Site) -> Loop:
        info = self._state.stages[site.stage].loops[site.loop]
        return Loop(self._stage_handle(site.stage), site.loop, info.name, info.reduces)

    def _named(self, stage: Stage | str) -> Stage:
        return self.get_stage(stage) if isinstance(stage, str) else stage

    def _stage(self, stage: Stage | str) -> StageState:
        stage = self._named(stage)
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
        for number, text, replaced in self._history if stage.workload is self.workload else ():
            if gone in replaced:
                return f"is gone: step {number}, {text}, replaced it"
        return "is not part of this schedule"

    @contextmanager
    def _refusing(self, verb: str, subject: object) -> Iterator[None]:
        try:
            yield
        except ScheduleError as error:
            raise ScheduleError(f"cannot {verb}{_describe(subject)}: {error}") from None

    def _record(self, primitive: str, *args: Any) -> None:
        self._steps.append(Step(primitive, tuple(map(_stored, args))))

    def _commit(self, state: State, gone: list[Site | int], primitive: str, *args: Any) -> None:
        self._state = state
        self._record(primitive, *args)
        if gone:
            handles = args[0] if isinstance(args[0], tuple) else args[:1]
            text = f"{primitive}({', '.join(handle.name for handle in handles)})"
            self._history.append((len(self._steps), text, frozenset(gone)))


def _stored(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return tuple(map(_stored, argument))
    if isinstance(argument, Loop):
        return (argument.stage.id, argument.number)
    return argument.id if isinstance(argument, Stage) else argument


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
