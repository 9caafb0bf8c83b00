"""The components of a tuple that a thread needs only once for a row of its points.

In a streamed softmax, those are the peak and the sum of the weights.
"""

from collections.abc import Sequence
from typing import NamedTuple

from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import ONE, Var
from metasched.schedule.analysis.nest import Nest, NestLoop
from metasched.schedule.analysis.uniform import varying_components
from metasched.schedule.gpu.teams import team_loops
from metasched.schedule.state import LoopKind


class Row(NamedTuple):
    """The `totals` are the same at all points of the `loops`, whose first exists if any does."""

    loops: tuple[NestLoop, ...] = ()
    totals: tuple[Var, ...] = ()


def uniform_row(nest: Nest, points: Sequence[NestLoop]) -> Row:
    """Among the loops over a thread's totals."""
    body, points = nest.stage.body, [loop for loop in points if loop.extent is not ONE]
    if not body.combiner or len(body.terms) < 2 or body.form or not points or team_loops(nest):
        return Row()
    last_step = max(depth for depth, loop in enumerate(nest.loops) if loop.reduces)
    inside = {loop.variable for loop in nest.loops[last_step:]}
    if not all(loop.kind is LoopKind.UNROLLED and loop.variable in inside for loop in points):
        return Row()
    deciding = [
        *substitute_all([body.terms[0], *body.conditions], nest.values),
        *nest.reduce_guards,
    ]

    def repeats(variable: Var) -> bool:
        strides = [index.stride_of(guard, variable) for guard in nest.spatial_guards]
        cuts_off_ends = all(each is not None and each <= 0 for each in strides)
        return cuts_off_ends and not any(variable in each.variables for each in deciding)

    loops = tuple(loop for loop in points if repeats(loop.variable))
    varying = varying_components(nest, frozenset(loop.variable for loop in loops))
    totals = tuple(each for each in body.combiner.left if each not in varying)
    return Row(loops, totals) if loops and varying else Row()
