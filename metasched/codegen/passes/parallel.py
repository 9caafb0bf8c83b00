"""Hand the outermost parallel loops to the thread pool.

Before: any loop may be marked as parallel.
After: none is. An outermost one has become a `Parallel` around a serial loop over one part of its
range. Those inside it are serial, and so are all if there is only one thread.
"""

from functools import partial

from metasched.codegen.statements import For, Parallel, Statement
from metasched.codegen.traversal import map_children
from metasched.ir.nodes import Var
from metasched.schedule.state import LoopKind


def share_out_loops(tree: Statement, *, threads: int) -> Statement:
    if not (isinstance(tree, For) and tree.kind is LoopKind.PARALLEL):
        return map_children(tree, partial(share_out_loops, threads=threads))
    body = share_out_loops(tree.body, threads=1)
    if threads == 1:
        return For(tree.variable, tree.begin, tree.end, LoopKind.SERIAL, body)
    first, stop = (Var(name, (tree.begin.lo, tree.end.hi)) for name in ("first", "stop"))
    part = For(tree.variable, first, stop, LoopKind.SERIAL, body)
    return Parallel(tree.begin, tree.end, first, stop, Var("worker", (0, threads - 1)), part)
