"""A recurrence's loops, with the state that each step leaves for the next."""

from collections.abc import Callable

from metasched.codegen.loop_nests.loops import StageLoops
from metasched.codegen.memories import Memories
from metasched.codegen.statements import Statement, Store, allocate, block, guarded
from metasched.ir.algebra import index
from metasched.ir.nodes import ZERO
from metasched.schedule.analysis.recurrences import step_loops
from metasched.schedule.forms.recurrence import Recurrent


class RecurrenceLoops:
    """The hooks are for a GPU, whose threads may share the state."""

    def __init__(
        self,
        stage: StageLoops,
        form: Recurrent,
        memories: Memories,
        lower_attached: Callable[[int], Statement],
    ) -> None:
        self._stage, self._form, self._lower_attached = stage, form, lower_attached
        self._carried = tuple(memories.home(buffer)[0] for buffer in form.carried)
        self._storage = memories.home(form.carried[0])[1]

    def statement(self) -> Statement:
        stage, guards = self._stage, self._stage.spatial_guards
        body, numbers = stage.nest.stage.body, step_loops(stage.nest.stage)
        steps = [each for each in stage.loops if each.site.loop in numbers]
        first, stop = stage.loops.index(steps[0]), stage.loops.index(steps[-1]) + 1
        outside, inside, points = stage.loops[:first], stage.loops[first:], stage.loops[stop:]
        step, *point = stage.nest.point

        values = tuple(stage.in_loops(self._form.initial))
        initial = self._kept(Store(self._carried, self._storage.offset((ZERO, *point)), values))
        start = stage.around([each for each in inside if each not in steps], guards, initial)
        # The bounds checks look at the initial state only if there is a step.
        start = guarded([index.shift(body.spatial[0].extent, -1)], start)

        results = stage.in_loops(body.results)
        following = self._storage.offset((index.shift(step, 1), *point))
        carry = Store(self._carried, following, tuple(results[: len(self._carried)]))
        update = block([self._published(stage.store(results)), self._kept(carry)])
        update = self._one_step(stage.around(points, guards, update, (), self._lower_attached))
        run = stage.around(stage.loops[first:stop], guards, update, points, self._lower_attached)
        return stage.around(outside, guards, self._tile(start, run), inside, self._lower_attached)

    def _kept(self, store: Statement) -> Statement:
        """The store of a point of the state."""
        return store

    def _published(self, store: Statement) -> Statement:
        """The store of a point for the stage's consumers."""
        return self._stage.prefetching(store)

    def _one_step(self, update: Statement) -> Statement:
        return update

    def _tile(self, start: Statement, run: Statement) -> Statement:
        return allocate(self._carried, block([start, run]))
