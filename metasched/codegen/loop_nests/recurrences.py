"""A recurrence's loops, with the state that each step leaves for the next."""

from collections.abc import Callable

from metasched.codegen.loop_nests.loops import StageLoops
from metasched.codegen.memories import Memories
from metasched.codegen.statements import Statement, Store, allocate, block, guarded
from metasched.ir.algebra import index
from metasched.ir.nodes import ZERO
from metasched.schedule.analysis.recurrences import step_loops
from metasched.schedule.forms.recurrence import Recurrent


def recurrence_statement(
    stage: StageLoops,
    form: Recurrent,
    memories: Memories,
    lower_attached: Callable[[int], Statement],
) -> Statement:
    body, guards, numbers = (
        stage.nest.stage.body,
        stage.spatial_guards,
        step_loops(stage.nest.stage),
    )
    steps = [each for each in stage.loops if each.site.loop in numbers]
    first = stage.loops.index(steps[0])
    outside, inside = stage.loops[:first], stage.loops[first:]
    carried = tuple(memories.home(buffer)[0] for buffer in form.carried)
    storage = memories.home(form.carried[0])[1]
    step, *point = stage.nest.point

    initial = Store(carried, storage.offset((ZERO, *point)), tuple(stage.in_loops(form.initial)))
    start = stage.around([each for each in inside if each not in steps], guards, initial)
    # The bounds checks look at the initial state only if there is a step.
    start = guarded([index.shift(body.spatial[0].extent, -1)], start)

    results = stage.in_loops(body.results)
    following = storage.offset((index.shift(step, 1), *point))
    carry = Store(carried, following, tuple(results[: len(carried)]))
    update = block([stage.prefetching(stage.store(results)), carry])
    run = stage.around(inside, guards, update, (), lower_attached)
    tile = allocate(carried, block([start, run]))
    return stage.around(outside, guards, tile, inside, lower_attached)
