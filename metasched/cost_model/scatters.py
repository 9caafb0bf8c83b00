"""A scatter on a CPU, as the two elementwise nests that it runs: its start, and its updates."""

import math
from dataclasses import replace
from functools import lru_cache

from metasched.cost_model.counts import Counts
from metasched.ir.algebra.simplify import substitute_all
from metasched.schedule.analysis.nest import Nest
from metasched.schedule.analysis.scatters import indices_of, lanes_may_collide, scatter_loops
from metasched.schedule.analysis.typical import typical_loops, typical_value
from metasched.schedule.analysis.work import axis_sizes, instructions
from metasched.schedule.body import Body
from metasched.schedule.forms.scatter import scatter_of
from metasched.schedule.state import WRITTEN_OUT, LoopKind
from metasched.workload import Workload

# Only the data knows how often an update goes to the same total as the one before it.
_CHAINED_STEPS_PER_UPDATE = 0.7
_LOOP_ENTRIES_PER_WRONG_GUESS = 8
_INSTRUCTIONS_PER_TEST = 2


@lru_cache(maxsize=1024)
def phases_of(nest: Nest) -> tuple[Nest, Nest]:
    """The start also stands for the finish, if the totals need one."""
    body, form, roles = nest.stage.body, scatter_of(nest.stage.body), scatter_loops(nest)
    assert form and body.combiner
    first = form.initial or body.combiner.identity
    started = (*first, *(() if body.stores_totals else body.results))
    start = Body(body.outputs, body.spatial, started, body.read_order)
    points = tuple(each for each in nest.loops if not each.reduces)

    terms = dict(zip(body.combiner.right, body.terms, strict=True))
    tests = [each for each in body.conditions if each.reads]  # The others bound the loops.
    results = (*substitute_all(body.combiner.results, terms), *tests, *form.indices)
    update = Body(body.outputs, body.spatial, results, body.read_order)
    loops = [each._replace(reduces=False) for each in nest.loops if each.site not in roles.solved]
    if lanes_may_collide(nest):
        loops[-1] = loops[-1]._replace(kind=LoopKind.SERIAL)
    values = {**nest.values, **dict(zip(form.axes, indices_of(nest), strict=True))}
    return (
        replace(nest, stage=nest.stage._replace(body=start, prefetches=()), loops=points),
        replace(nest, stage=nest.stage._replace(body=update), loops=tuple(loops), values=values),
    )


def with_partitions(counts: Counts, nest: Nest, workload: Workload) -> Counts:
    """From the counts of the updates, as if each were the partition's own and none had to wait."""
    body, form, roles = nest.stage.body, scatter_of(nest.stage.body), scatter_loops(nest)
    assert form
    sizes = axis_sizes(body, workload)
    widths = [typical_value(x.width, workload) / max(sizes[a], 1) for a, x in roles.windows.items()]
    own = min(math.prod(widths), 1)

    extents, loops = typical_loops(nest, workload), nest.outer + phases_of(nest)[1].loops
    choosing = {variable for each in indices_of(nest) for variable in each.variables}
    depth = max((n for n, each in enumerate(loops, 1) if each.variable in choosing), default=0)
    tests = math.prod(extents[each.variable] for each in loops[:depth]) * counts.thread_share
    # Unrolled loops over the target's axes update different totals.
    apart = [x for x in nest.loops if x.kind in WRITTEN_OUT and x.site not in roles.solved]
    apart = [x for x in apart if x.variable in choosing and not x.reduces]
    waits = 0 if form.replaces else tests / max(math.prod(extents[x.variable] for x in apart), 1)

    counts = counts.scaled(own)
    finding = _INSTRUCTIONS_PER_TEST + (1 - own) * instructions(form.indices)
    wrong_guesses = tests * min(own, 1 - own)
    return counts._replace(
        arithmetic=counts.arithmetic + tests * finding,
        scalar_loads=counts.scalar_loads + tests * (1 - own) + counts.stores * (not form.replaces),
        chained=waits * own * _CHAINED_STEPS_PER_UPDATE,
        loop_entries=counts.loop_entries + wrong_guesses * _LOOP_ENTRIES_PER_WRONG_GUESS,
    )
