"""Take the iterations that reach an image's borders out of the loop over its interior.

Before: a loop chooses between the interior's copy and one that clamps.
After: the interior has a loop of its own. A few iterations at fixed places are written out. Their
clamps depend on the lane alone, so a shuffle can do the work of a gather.
"""

from metasched.codegen.passes.bounds import passing_range
from metasched.codegen.passes.unrolling import unroll_loops
from metasched.codegen.statements import For, If, Statement, Store, block, branch, loop
from metasched.codegen.traversal import map_children, walk
from metasched.ir.algebra import index
from metasched.ir.nodes import Const, Node, loads_in, postorder
from metasched.schedule.analysis.access import clamp_parts
from metasched.schedule.state import LoopKind

_MOST_WRITTEN_OUT = 4


def peel_borders(tree: Statement) -> Statement:
    match tree:
        case For(variable, begin, end, LoopKind.SERIAL, If() as test):
            if _is_worth_cutting(tree, test) and (interior := passing_range(tree, test.condition)):
                start, stop = interior
                before = _border(tree, begin, index.minimum(start, end), test.otherwise)
                inside = peel_borders(loop(variable, start, stop, tree.kind, test.then))
                after = _border(tree, index.maximum(start, stop), end, test.otherwise)
                return block([before, inside, after])
        case _:
            pass
    return map_children(tree, peel_borders)


def _border(whole: For, begin: Node, end: Node, body: Statement) -> Statement:
    if not isinstance(begin, Const) or end.hi - begin.value > _MOST_WRITTEN_OUT:
        return loop(whole.variable, begin, end, whole.kind, body)
    steps = map(Const, range(begin.value, end.hi))
    return block(
        branch(index.nonnegative(index.room_below(n, end)), unroll_loops(body, {whole.variable: n}))
        for n in steps
    )


def _is_worth_cutting(whole: For, test: If) -> bool:
    """A tail at a place that only a call knows is a single iteration, and would triple its code."""
    lanes = {x.variable for x in walk(test) if isinstance(x, For) and x.kind is LoopKind.VECTOR}
    is_masked = any(isinstance(x, If) and x.condition.variables & lanes for x in walk(test.then))
    if is_masked and not isinstance(whole.begin, Const):
        return False
    stores = [x for x in walk(test.otherwise) if isinstance(x, Store)]
    loads = loads_in([value for store in stores for value in store.values])
    nodes = postorder([load.args[0] for load in loads])
    return any(clamp_parts(node, lane) for lane in lanes for node in nodes)
