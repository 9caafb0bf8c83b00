"""What it takes to carry a scan's totals from each point to the next."""

import math

from metasched.cost_model.loops import Loops
from metasched.cost_model.totals import Totals, chain_links, combining_cost
from metasched.schedule.analysis.scans import carrying_loops
from metasched.schedule.analysis.work import instructions

# A processor runs about this far ahead, so it overlaps the chains of shorter rows.
_STEPS_AHEAD = 32
_SHUFFLES_PER_DOUBLING = 2


def scan_totals(loops: Loops, steps: float) -> Totals:
    body, carrying = loops.nest.stage.body, carrying_loops(loops.nest)
    along = [loop for loop in loops.own if loop in carrying]
    inside = loops.own[loops.own.index(along[0]) :] if along else []
    across = [loop for loop in inside if loop not in along]
    in_memory = any(loop not in loops.unrolled for loop in across)
    waiting = min(loops.trips(along) / _STEPS_AHEAD, 1) / max(loops.trips(across), 1)
    return Totals(
        stores=steps * (len(body.outputs) + len(body.terms) * in_memory),
        chained=steps * waiting * chain_links(body),
    )


def scan_arithmetic(loops: Loops, steps: float) -> float:
    """Beyond one combination for each step: the results, and the scan of a vector's lanes."""
    body = loops.nest.stage.body
    cost = instructions(body.results)
    if any(loop.variable is loops.lane for loop in carrying_loops(loops.nest)):
        doublings = math.ceil(math.log2(min(loops.lanes, max(loops.width, 1))))
        combining, components = combining_cost(body), len(body.terms)
        cost += doublings * (combining + _SHUFFLES_PER_DOUBLING * components)
        cost += combining + components
    return steps * cost
