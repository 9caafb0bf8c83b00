"""How much of their loops sliding stages run, given that their windows keep most points."""

from metasched.ir.algebra import index
from metasched.ir.nodes import Var
from metasched.schedule.analysis.nest import Nest
from metasched.schedule.analysis.summary import Group
from metasched.schedule.analysis.typical import typical_loops
from metasched.schedule.analysis.work import slopes
from metasched.workload import Workload

Shares = tuple[tuple[Var, float], ...]
"""Loops, each with the share of its iterations that run."""


def running_shares(group: Group, workload: Workload) -> dict[Var, float]:
    """For each sliding stage, of its outermost loop along the axis on which it slides."""
    shares = {}
    for id, storage in group.storage.items():
        if group.nests[id].stage.slides and storage.ring is not None:
            nest = group.nests[id]
            along = index.subtract(nest.point[storage.ring], nest.region[storage.ring].base)
            for loop in [loop for loop in nest.loops if loop.variable in along.variables][:1]:
                shares[loop.variable] = _new_share(nest, storage.ring, workload)
    return shares


def shares_around(nest: Nest, shares: dict[Var, float]) -> Shares:
    variables = [loop.variable for loop in nest.outer + nest.loops] if shares else []
    return tuple((variable, shares[variable]) for variable in variables if variable in shares)


def _new_share(nest: Nest, axis: int, workload: Workload) -> float:
    """The first iteration computes a whole window, and each later one a step of it."""
    window, loop = nest.region[axis], nest.outer[-1].variable
    width, iterations = window.width.hi, max(typical_loops(nest, workload)[loop], 1)
    step = min(slopes(window.base, workload).get(loop, 0), width)
    return (width + (iterations - 1) * step) / (iterations * width)
