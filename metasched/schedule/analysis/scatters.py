"""What a scatter's loops do, and which orders of them are legal.

    for outside:                    the loops around the first reduction loop
      for points:                   the spatial loops inside it
        totals = initial
      for updating:                 all loops inside it, but for the solved ones
        if indices in windows:
          totals[indices] = combine(totals[indices], term)

A loop over a scattered axis that lies inside a reduction loop is *solved*: only one of its
iterations would take the term, and the indices say which. One that lies outside cuts the output
into partitions, for each of which all terms are read.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from metasched.errors import ScheduleError
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import ZERO, Node, Var
from metasched.schedule.analysis.nest import Nest, NestLoop, Window
from metasched.schedule.analysis.tiles import finished_tile
from metasched.schedule.forms.scatter import moves_in_step, scatter_of
from metasched.schedule.state import LoopKind, Site


class ScatterLoops(NamedTuple):
    """`windows` has the part of each scattered axis that one iteration of `outside` covers."""

    outside: int
    solved: frozenset[Site]
    windows: dict[Var, Window]


@lru_cache(maxsize=1024)
def scatter_loops(nest: Nest) -> ScatterLoops:
    """Raises a `ScheduleError` unless the loops can run as a scatter's."""
    stage, form = nest.stage, scatter_of(nest.stage.body)
    assert form
    outside = _first_inside(nest.loops)
    inner = nest.loops[outside:]
    scattered = _variables([nest.values[axis] for axis in form.axes])
    solved = [each for each in inner if each.variable in scattered]
    running = {each.variable for each in inner if each not in solved}
    others = [value for axis, value in nest.values.items() if axis not in form.axes]
    others += [limit for limit in nest.spatial_limits if limit.variables & running]
    if mixed := [each for each in solved if each.variable in _variables(others)]:
        raise ScheduleError(
            f"loop {stage.loops[mixed[0].site.loop].name!r} of {stage.name!r} would mix a "
            "scattered axis with another one inside the reduction's loops"
        )
    windows = dict(enumerate(nest.region))
    if outside and all(each.extent is not ZERO for each in nest.loops[:outside]):
        windows |= finished_tile(nest, nest.loops[outside - 1].site.loop)
    own = {x.variable: windows[n] for n, x in enumerate(stage.body.spatial)}
    return ScatterLoops(
        outside, frozenset(each.site for each in solved), {axis: own[axis] for axis in form.axes}
    )


def check_scatter(nest: Nest, hosts: Sequence[Site]) -> None:
    """`hosts` are the sites at which stages are computed."""
    stage, solved = nest.stage, scatter_loops(nest).solved
    sites = [each.site for each in nest.loops]
    first = next((n for n, site in enumerate(sites) if site in solved), len(sites))
    if any(site in hosts for site in sites[first:]):
        raise ScheduleError(
            f"{stage.name!r} finds its scattered axes by their indices, so no stage can be "
            "computed at or inside their loops"
        )


def _first_inside(loops: Sequence[NestLoop]) -> int:
    """A vectorized loop runs innermost, even if no loop reduces."""
    inside = (n for n, each in enumerate(loops) if each.reduces or each.kind is LoopKind.VECTOR)
    return next(inside, len(loops))


def indices_of(nest: Nest) -> list[Node]:
    """In terms of loops."""
    form = scatter_of(nest.stage.body)
    assert form
    return substitute_all(form.indices, nest.values)


def lanes_may_collide(nest: Nest) -> bool:
    """Whether two lanes of the vectorized loop may update one total."""
    if not nest.loops or nest.loops[-1].kind is not LoopKind.VECTOR or not nest.loops[-1].reduces:
        return False
    lane = nest.loops[-1].variable
    return not any(moves_in_step(each, lane) for each in indices_of(nest))


def _variables(nodes: Sequence[Node]) -> frozenset[Var]:
    return frozenset().union(*(node.variables for node in nodes))
