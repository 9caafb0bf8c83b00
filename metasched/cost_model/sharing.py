"""What the copies of an unrolled elementwise stage have in common, and compute only once.

Rows of a stencil share their loads, and each phase of a period keeps one side of its `where`s.
"""

import itertools
from typing import NamedTuple

from metasched.cost_model.loops import Loops
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import Const, Node, loads_in
from metasched.schedule.analysis.work import instructions

_MOST_COUNTED_NODES = 1 << 13


class Unrolled(NamedTuple):
    """The unrolled code's arithmetic for each vector of its lanes, and the share of its loads."""

    instructions: float
    load_share: float


def unrolled_stencil(loops: Loops) -> Unrolled | None:
    """None unless the stage is elementwise, unrolled, and reads some buffer more than once."""
    nest, body = loops.nest, loops.nest.stage.body
    if body.combiner or not loops.rows or len(body.loads) == len(body.reads):
        return None
    if loops.trips(loops.rows) * body.size > _MOST_COUNTED_NODES:
        return None
    results = substitute_all(body.results, nest.values)
    variables = [loop.variable for loop in loops.rows]
    copies: list[Node] = []
    for steps in itertools.product(*(range(loops.extents[each]) for each in variables)):
        copies += substitute_all(results, dict(zip(variables, map(Const, steps), strict=True)))
    apart = sum(
        loops.trips([loop for loop in loops.rows if loop.variable in load.variables])
        for load in loads_in(results)
    )
    return Unrolled(instructions(copies), len(loads_in(copies)) / max(apart, 1))
