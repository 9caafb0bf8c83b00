"""What the primitives refuse, so that a reducer that is not commutative keeps its order.

A reduction's loops start out in the order of its terms, and splitting and fusing keep them so.
Partial totals are right only if each takes a run of neighbouring terms, which is what an iteration
of the outermost loop does.
"""

from typing import NoReturn

from metasched.errors import ScheduleError
from metasched.schedule.forms.scatter import has_independent_updates, scatter_of
from metasched.schedule.state import LoopKind, StageState

_IN_PARTS = "rfactor the outermost loop of the reduction, and {} the new stage's axis"


def check_reorder(stage: StageState, leaves: tuple[int, ...]) -> None:
    """`leaves` is the new order of the stage's loops."""
    if stage.body.is_ordered:
        pairs = zip(_reducing(stage, stage.leaves), _reducing(stage, leaves), strict=True)
        for old, new in pairs:
            if old != new:
                _refuse(f"{_name(stage, old)} must stay outside {_name(stage, new)}")


def check_mark(stage: StageState, loop: int, kind: LoopKind, thread: str | None) -> None:
    if not (stage.body.is_ordered and stage.loops[loop].reduces):
        return
    if kind is LoopKind.THREAD and has_independent_updates(stage.body):
        return
    # A scatter's lanes have no totals of their own, so they keep the order if they stay innermost.
    keeps_order = scatter_of(stage.body) and loop == _reducing(stage, stage.leaves)[-1]
    if kind is LoopKind.VECTOR and not keeps_order:
        _refuse(f"lanes cannot take turns; {_IN_PARTS.format('vectorize')}")
    if thread and thread.startswith("vthread"):
        _refuse(f"virtual threads cannot take turns; {_IN_PARTS.format('bind')}")
    for outer in _loops_outside(stage, loop) if thread else ():
        # Threads are combined in the order of their numbers, in which z counts most, and x least.
        if (stage.loops[outer].thread or "") <= (thread or ""):
            _refuse(
                f"threads cannot take turns inside {_name(stage, outer)}; bind the reduction's "
                "loops from the outermost, to z before y before x, or rfactor that loop"
            )


def check_rfactor(stage: StageState, loop: int) -> None:
    if stage.body.is_ordered:
        for outer in _loops_outside(stage, loop):
            _refuse(f"only the outermost loop, {_name(stage, outer)}, can be factored")


def _reducing(stage: StageState, loops: tuple[int, ...]) -> list[int]:
    return [number for number in loops if stage.loops[number].reduces]


def _loops_outside(stage: StageState, loop: int) -> list[int]:
    """Of the same reduction."""
    return _reducing(stage, stage.leaves[: stage.leaves.index(loop)])


def _name(stage: StageState, loop: int) -> str:
    return repr(stage.loops[loop].name)


def _refuse(consequence: str) -> NoReturn:
    raise ScheduleError(f"the reducer is not commutative, so {consequence}")
