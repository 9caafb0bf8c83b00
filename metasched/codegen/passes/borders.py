"""Write out the few iterations of a loop that reach an image's borders.

Before: a loop with constant bounds chooses between the interior's copy and one that clamps.
After: only the interior is a loop. At the borders the clamps depend on the lane alone, so a shuffle
can do the work of a gather.
"""

from metasched.codegen.passes.unrolling import unroll_loops
from metasched.codegen.statements import For, If, Statement, Store, block, loop
from metasched.codegen.traversal import map_children, walk
from metasched.integers import ceil_div
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import conjuncts
from metasched.ir.nodes import Const, Node, Var, loads_in, postorder
from metasched.schedule.analysis.access import clamp_parts
from metasched.schedule.state import LoopKind

_MOST_WRITTEN_OUT = 4


def peel_borders(tree: Statement) -> Statement:
    match tree:
        case For(variable, Const(begin), Const(end), LoopKind.SERIAL, If() as test):
            interior = _passing(test.condition, variable, range(begin, end))
            is_narrow = interior and end - begin - len(interior) <= _MOST_WRITTEN_OUT
            if is_narrow and _clamps_lanes(test.otherwise):
                before, after = (
                    [unroll_loops(test.otherwise, {variable: Const(step)}) for step in steps]
                    for steps in (range(begin, interior.start), range(interior.stop, end))
                )
                first, stop = Const(interior.start), Const(interior.stop)
                return block([*before, loop(variable, first, stop, tree.kind, test.then), *after])
        case _:
            pass
    return map_children(tree, peel_borders)


def _passing(test: Node, variable: Var, steps: range) -> range:
    """The steps at which the test holds. None do, unless it bounds the variable by constants."""
    start, stop = steps.start, steps.stop
    for condition in conjuncts(test):
        constraint = index.constraint_of(condition)
        if constraint is None or index.wraps(constraint):
            return range(0)
        offset, terms = index.terms_of(constraint)
        if terms.keys() != {variable}:
            return range(0)
        if (stride := terms[variable]) > 0:
            start = max(start, ceil_div(-offset, stride))
        else:
            stop = min(stop, offset // -stride + 1)
    return range(start, stop)


def _clamps_lanes(statement: Statement) -> bool:
    parts = list(walk(statement))
    lanes = [x.variable for x in parts if isinstance(x, For) and x.kind is LoopKind.VECTOR]
    loads = loads_in([value for x in parts if isinstance(x, Store) for value in x.values])
    nodes = postorder([load.args[0] for load in loads])
    return any(clamp_parts(node, lane) for lane in lanes for node in nodes)
