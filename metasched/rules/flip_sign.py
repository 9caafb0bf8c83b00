"""Changing the sign of a product's bytes, where the target has a faster instruction for that."""

from metasched.ir.nodes import Var
from metasched.rules.rule import TargetRule
from metasched.rules.tensorize import peak_speed
from metasched.rules.view import View
from metasched.schedule.core import state_of
from metasched.schedule.handles import Stage
from metasched.schedule.primitives.signs import Flip, flips_of
from metasched.schedule.schedule import Schedule

# Copying an element, or adding it up, takes about the time that is saved on so many uses of it.
_USES_TO_COPY, _USES_TO_SUM = 8, 16


class FlipSign(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        state = state_of(schedule)
        faster = [x for x in flips_of(state.stages[stage.id].body) if self._is_faster(x)]
        is_free = faster and stage.id not in state.attached
        view = View.of(schedule, stage, self.target) if is_free else None
        if view and not any(map(view.is_unfinished, view.body.reads)):
            costs = {view.body.reads.index(x.load.source): _cost(view, x) for x in faster}
            weights: dict[int | None, float] = {n: 1 / (0.1 + cost) for n, cost in costs.items()}
            if (position := view.choose("flip_sign", weights | {None: 1})) is not None:
                schedule.flip_sign(stage, position)
        return [schedule]

    def _is_faster(self, flip: Flip) -> bool:
        before, after = (
            peak_speed(flip.term_with(byte), self.target)
            for byte in (flip.load, Var("flipped", dtype=flip.dtype))
        )
        return after > before


def _cost(view: View, flip: Flip) -> float:
    """Of the copy and of the other factor's sums, against the gain. Constants cost nothing."""
    return sum(
        (_USES_TO_COPY if load is flip.load else _USES_TO_SUM) / view.reuse(load)
        for load in view.operands
        if not load.source.constant
    )
