"""Tiling a reduction that is nested in another, as if the two were one.

    for blocks and tiles:                   the outer stage's loops
      for groups:
        for the inner reduction:            the inner stage, on one register tile
          its totals += terms
        the outer totals += those, scaled

The inner stage's results never fill more than the tile, so they stay in registers.
"""

from metasched.ir.algebra.simplify import substitute
from metasched.ir.nodes import Load
from metasched.rules.view import View, is_unscheduled
from metasched.schedule.analysis.nesting import Nesting, nesting_in
from metasched.schedule.core import state_of
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.schedule import Schedule
from metasched.target.target import Target


def free_nesting(schedule: Schedule, stage: Stage) -> Nesting | None:
    """One whose stages no rule has touched yet."""
    state = state_of(schedule)
    own = state.stages[stage.id]
    nesting = nesting_in(state, own) if is_unscheduled(own) else None
    if nesting is None or nesting.inner.site or nesting.inner.id in state.attached:
        return None
    return nesting if is_unscheduled(nesting.inner) else None


def view_to_tile(schedule: Schedule, stage: Stage, target: Target) -> View | None:
    view = View.of(schedule, stage, target)
    nesting = free_nesting(schedule, stage) if view else None
    if not view or not nesting:
        return view
    nested = NestedView(view, nesting)
    return nested if 0 not in nested.sizes else view


class NestedView(View):
    """The inner stage, whose `groups` count among its reduction's axes.

    Its spatial axes and the groups have the `outer` stage's loops, and it has that stage's output.
    """

    def __init__(self, outer: View, nesting: Nesting) -> None:
        inner, self.axes = nesting
        super().__init__(outer.schedule, outer.schedule.get_stage(inner.name), outer.target)
        self.outer, self._own_loops = outer, list(self.loops)
        for own, theirs in self.axes.items():
            self.loops[own], self.sizes[own] = outer.loops[theirs], outer.sizes[theirs]
        in_order = sorted(self.axes, key=self.axes.__getitem__)
        self.spatial = [axis for axis in in_order if self.axes[axis] in outer.spatial]
        self.groups = [axis for axis in in_order if self.axes[axis] in outer.reduce]
        self.reduce = [*self.groups, *self.reduce]
        renamed = {outer.variable(theirs): self.variable(own) for own, theirs in self.axes.items()}
        output = substitute(outer.output, dict(renamed.items()))
        assert isinstance(output, Load)
        self.output = output
        self.is_inside_reduction, self.in_parallel = outer.is_inside_reduction, outer.in_parallel

    @property
    def single_loops(self) -> list[Loop]:
        """The outer stage's loops of one iteration, which have no axis here."""
        paired = self.axes.values()
        return [loop for axis, loop in enumerate(self.outer.loops) if axis not in paired]

    def place_inner(
        self, around: list[Loop], tile: dict[int, Loop], vector: int
    ) -> tuple[list[Loop], dict[int, Loop]]:
        """Finish the outer stage's loops, and compute the inner stage just outside its `tile`.

        Gives the inner stage's loops in their place: those of one iteration, and those of the tile.
        """
        schedule, rows = self.schedule, [axis for axis in sorted(tile) if axis != vector]
        schedule.reorder(*self.single_loops, *around, *(tile[axis] for axis in rows), tile[vector])
        for axis in rows:
            schedule.unroll(tile[axis])
        schedule.vectorize(tile[vector])
        schedule.compute_at(self.stage, around[-1])
        others = [axis for axis in range(len(self.body.spatial)) if axis not in tile]
        schedule.set_layout(self.stage, [(axis, 1) for axis in (*others, *rows, vector)])
        loops = self._own_loops
        return [loops[axis] for axis in others], {axis: loops[axis] for axis in tile}
