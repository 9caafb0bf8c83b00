"""A recurrence in a GPU's threads. If they share its state, a step is:

the step's other stages, which read the state
barrier                     unless the next state goes to a second copy
the next state, each point in one thread
barrier
"""

from collections.abc import Callable, Sequence

from metasched.codegen.loop_nests.loops import StageLoops
from metasched.codegen.loop_nests.recurrences import RecurrenceLoops
from metasched.codegen.memories import Memories
from metasched.codegen.statements import Barrier, Statement, block, guarded
from metasched.ir.nodes import Node
from metasched.schedule.analysis.summary import Group
from metasched.schedule.forms.recurrence import Recurrent
from metasched.schedule.gpu.recurrences import shares_state, step_barriers


class ThreadRecurrence(RecurrenceLoops):
    """A state that is not shared is kept up by idle threads too, since they may serve the block."""

    def __init__(
        self,
        stage: StageLoops,
        form: Recurrent,
        memories: Memories,
        lower_attached: Callable[[int], Statement],
        group: Group,
        takes_part: Sequence[Node],
    ) -> None:
        super().__init__(stage, form, memories, lower_attached)
        self._takes_part, self._is_shared = takes_part, shares_state(group)
        waits = step_barriers(group) if self._is_shared else (False, False)
        self._before, self._after = ([Barrier()] if each else [] for each in waits)

    def _kept(self, store: Statement) -> Statement:
        return guarded(self._takes_part, store) if self._is_shared else store

    def _published(self, store: Statement) -> Statement:
        return guarded(self._takes_part, store)

    def _one_step(self, update: Statement) -> Statement:
        return block([*self._before, update, *self._after])

    def _tile(self, start: Statement, run: Statement) -> Statement:
        return block([start, *self._after, run]) if self._is_shared else super()._tile(start, run)
