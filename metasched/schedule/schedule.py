"""`Schedule`, with the primitives as users call them, and `Trace`. Each gives the other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from metasched.errors import ScheduleError
from metasched.figures import preformatted
from metasched.instructions import table
from metasched.instructions.instruction import Instruction
from metasched.schedule.algorithms import AlgorithmSchedule
from metasched.schedule.analysis.validity import (
    check_change,
    check_loops,
    check_unrolled,
    needs_no_check,
)
from metasched.schedule.core import Refusing
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.primitives import (
    inlining,
    joining,
    loops,
    placement,
    tensorizing,
)
from metasched.schedule.primitives.arguments import (
    Scalar,
    as_factors,
    as_scalar,
    as_text,
)
from metasched.schedule.replay import apply_steps
from metasched.schedule.script import as_python
from metasched.schedule.state import LoopKind, Site, StageState, State
from metasched.schedule.traces.steps import Step, read_steps, steps_json
from metasched.workload import Workload


class Schedule(AlgorithmSchedule):
    """How a workload's loops run. `str()` shows them, and `trace` holds the steps so far.

    A primitive either keeps the meaning, or raises `ScheduleError` and changes nothing.
    """

    @property
    def trace(self) -> Trace:
        return Trace(self.workload, tuple(self._steps))

    def __reduce__(self) -> tuple[Any, ...]:
        return Trace.replay, (self.trace,)

    def split(self, loop: Loop, factors: Sequence[int | None]) -> list[Loop]:
        """`for i in range(10)` by `[None, 4]` is `for i_0 in range(3): for i_1 in range(4)`.

        Factors need not divide. One that is above the extent is cut to it.
        """
        with Refusing("split", loop):
            stage, sizes = self._owner(loop), as_factors(factors, "factors")
            state = loops.split(self._state, stage, loop.number, sizes)
            self._check_reshaped(state, stage.id, always=None not in sizes)
        self._commit(state, [loop.site], "split", loop, sizes)
        return self._new_loops(stage)

    def fuse(self, *fused: Loop) -> Loop:
        """`for i in range(2): for j in range(3)` becomes `for i_j_fused in range(6)`."""
        with Refusing("fuse", fused[0] if fused else None):
            stage = self._common_owner(fused)
            if len(fused) == 1:
                return fused[0]
            state = loops.fuse(self._state, stage, tuple(loop.number for loop in fused))
            self._check_reshaped(state, stage.id)
        self._commit(state, [loop.site for loop in fused], "fuse", fused)
        return self._new_loops(stage)[0]

    def reorder(self, *ordered: Loop) -> None:
        """Put these loops in this order, in the places that they hold. Others stay."""
        with Refusing("reorder", ordered[0] if ordered else None):
            stage = self._common_owner(ordered)
            state = loops.reorder(self._state, stage, tuple(loop.number for loop in ordered))
            self._check_reshaped(state, stage.id)
        self._commit(state, [], "reorder", ordered)

    def parallel(self, loop: Loop) -> None:
        """Share the loop among threads. Inside another parallel loop it runs on one."""
        self._mark("parallel", loop, LoopKind.PARALLEL)

    def vectorize(self, loop: Loop) -> None:
        """Run the loop innermost, in vectors, at any extent. A reduction gets a total per lane."""
        self._mark("vectorize", loop, LoopKind.VECTOR)

    def unroll(self, loop: Loop) -> None:
        """Copy the loop's body. Totals of unrolled loops inside a reduction live in registers."""
        self._mark("unroll", loop, LoopKind.UNROLLED)

    def tensorize(self, loop: Loop, instruction: Instruction | str) -> None:
        """Let one instruction do the work of this loop and those inside it.

        They are its axes in order: the totals', then the sum's. They may be shorter than those.
        An instruction of a GPU's warp splits the first two, and binds `threadIdx.y` and `.x`.
        """
        with Refusing("tensorize", loop):
            stage = self._owner(loop)
            name = instruction.name if isinstance(instruction, Instruction) else instruction
            known = table.named(as_text(name, "the instruction"))
            if known is not instruction and isinstance(instruction, Instruction):
                raise ScheduleError(f"this is not the {name} that ms.add_instruction was given")
            state = tensorizing.tensorize(self._state, stage, loop.number, known, self.workload)
            self._check_reshaped(state, stage.id)
        self._commit(state, [], "tensorize", loop, name)

    def bind(self, loop: Loop, thread_axis: str) -> None:
        """Give each iteration to a GPU thread or block, as in `bind(i, "threadIdx.x")`.

        Threads may share a reduction's loop. One bound to `"vthread.x"` runs innermost, unrolled.
        """
        self._mark("bind", loop, LoopKind.THREAD, thread_axis)

    def annotate(self, subject: Stage | Loop | str, ann_key: str, ann_val: Scalar) -> None:
        """Attach a note, which shows in `str()` and is kept in the trace. It changes no code."""
        subject = subject if isinstance(subject, Loop) else self._named(subject)
        with Refusing("annotate", subject):
            stage = self._owner(subject) if isinstance(subject, Loop) else self._stage(subject)
            place = subject.number if isinstance(subject, Loop) else None
            note = (place, as_text(ann_key, "the key"), as_scalar(ann_val, "the value"))
        notes = (*(old for old in stage.annotations if old[:2] != note[:2]), note)
        state = self._state.changed(stage._replace(annotations=notes))
        self._commit(state, [], "annotate", subject, *note[1:])

    def compute_at(self, stage: Stage | str, loop: Loop | None) -> None:
        """Compute, in each iteration of the loop, just what the consumers inside it read.

        None stands for the root. An output is also computed in full, by a new stage.
        """
        self._place("compute_at", placement.compute_at, stage, loop)

    def reverse_compute_at(self, stage: Stage | str, loop: Loop) -> None:
        """Compute, after each iteration of a producer's loop, the tile that it has finished."""
        self._place("reverse_compute_at", placement.reverse_compute_at, stage, loop)

    def slide(self, stage: Stage | str) -> None:
        """Store a stage outside the loop at which it is computed, and compute only what is new.

        The buffer holds one iteration's region, as a ring along the axis on which that moves.
        """
        self._restructure("slide", placement.slide, stage)

    def compute_with(self, stage: Stage | str, host: Stage | str) -> None:
        """Let the host's loops compute this stage too, so that the two share their loads.

        Both are elementwise and of one shape, and neither needs the other. The host remains.
        """
        stage, host = self._named(stage), self._named(host)
        with Refusing("compute_with", stage):
            state = joining.compute_with(self._state, self._stage(stage), self._stage(host))
            check_change(self._state, state)
        self._commit(state, [stage.id], "compute_with", stage, host)

    def compute_inline(self, stage: Stage | str) -> None:
        """Replace each read of an elementwise stage by its formula."""
        self._restructure("compute_inline", inlining.compute_inline, stage)

    def reverse_compute_inline(self, stage: Stage | str) -> None:
        """Let the producer, which may be a reduction, apply this elementwise stage as it stores."""
        self._restructure("reverse_compute_inline", inlining.reverse_compute_inline, stage)

    def _common_owner(self, listed: Sequence[Loop]) -> StageState:
        owners = [self._owner(loop) for loop in listed]
        if len({stage.id for stage in owners}) != 1:
            raise ScheduleError("it takes one or more loops, all of one stage")
        return owners[0]

    def _new_loops(self, before: StageState) -> list[Loop]:
        after = self._state.stages[before.id]
        return self._loop_handles(after, range(len(before.loops), len(after.loops)))

    def _check_reshaped(self, state: State, id: int, *, always: bool = False) -> None:
        if always or not needs_no_check(state, state.stages[id]):
            check_loops(state, state.stages[id])

    def _mark(self, primitive: str, loop: Loop, kind: LoopKind, *thread: str) -> None:
        with Refusing(primitive, loop):
            stage = self._owner(loop)
            axis = [as_text(name, "the thread axis") for name in thread]
            state = loops.mark(self._state, stage, loop.number, kind, *axis)
            if kind is LoopKind.UNROLLED:
                check_unrolled(state, state.stages[stage.id])
            else:
                self._check_reshaped(state, stage.id, always=bool(axis))
        self._commit(state, [], primitive, loop, *thread)

    def _place(
        self, primitive: str, move: Callable[..., State], stage: Stage | str, loop: Loop | None
    ) -> None:
        stage, reverse = self._named(stage), move is placement.reverse_compute_at
        with Refusing(primitive, stage):
            own = self._stage(stage)
            site = None if loop is None and not reverse else self._site(loop)
            try:
                state = move(self._state, own, site)
                check_change(self._state, state)
            except ScheduleError as error:
                legal = map(
                    self._loop_handle, placement.legal_sites(self._state, own, reverse=reverse)
                )
                places = ", ".join(f"{each.name!r} of {each.stage.name!r}" for each in legal)
                where = f"at loop {loop.name!r} of {loop.stage.name!r}" if loop else "at the root"
                raise ScheduleError(
                    f"{where}, {error}.\nLegal loops: {places or 'none'}."
                ) from None
        self._commit(state, [], primitive, stage, loop)

    def _site(self, loop: Any) -> Site:
        return Site(self._owner(loop).id, loop.number)


@dataclass(frozen=True)
class Trace:
    """It holds no name from the workload, so it replays on any workload with the same key."""

    workload: Workload = field(compare=False)
    steps: tuple[Step, ...] = ()

    @property
    def uses_winograd(self) -> bool:
        return any(step.primitive == "winograd" for step in self.steps)

    @property
    def rounds_more(self) -> bool:
        """Whether it uses Winograd, or an instruction that rounds its operands."""
        names = [step.args[1] for step in self.steps if step.primitive == "tensorize"]
        known = [table.of_warps().get(name) for name in names if str(name).startswith("mma.")]
        return self.uses_winograd or any(each and each.rounds_to for each in known)

    def to_json(self) -> str:
        """Canonical text: equal traces give equal text."""
        return steps_json(self.steps)

    @classmethod
    def from_json(cls, text: str | bytes, workload: Workload) -> Trace:
        """Read the steps. Whether they are legal shows when they replay."""
        return cls(workload, read_steps(text))

    def replay(self, workload: Workload | None = None) -> Schedule:
        """The schedule that these steps make, of the trace's own workload or of an equal one."""
        workload = workload or self.workload
        if workload is not self.workload and self.workload.key not in (
            workload.key,
            workload.without_winograd.key,
        ):
            raise ScheduleError(f"the trace was made for another workload than {workload.name!r}")
        schedule = Schedule(workload)
        apply_steps(schedule, self.steps)
        return schedule

    def __str__(self) -> str:
        return as_python(Schedule(self.workload), self.steps)

    def __repr__(self) -> str:
        return f"<Trace of {self.workload.name}, {len(self)} steps>"

    def _repr_html_(self) -> str:
        return preformatted(repr(self)[1:-1], self)

    def __len__(self) -> int:
        return len(self.steps)
