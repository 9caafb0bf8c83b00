"""Threads for the plain loops of bounds checks, which no schedule binds."""

from metasched.codegen.cuda.threads import Grid, thread_numbers
from metasched.codegen.statements import NOTHING, For, If, Statement, branch, guarded
from metasched.codegen.traversal import map_nodes
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import ONE, ZERO, Const, Node, Var
from metasched.schedule.analysis.nest import unravel_index
from metasched.schedule.body import is_size
from metasched.schedule.gpu.teams import Block

_THREADS = 128


def spread(statement: Statement) -> tuple[Statement, Grid, Block]:
    """Each thread takes one point of the outer loops, whose iterations must be independent."""
    extents: dict[Var, Node] = {}

    def without_loops(inner: Statement) -> Statement:
        match inner:
            case For(variable, begin, end, _, body) if begin is ZERO and is_size(end):
                extents[variable] = index.maximum(end, ZERO)
                return without_loops(body)
            case If(condition, then, otherwise) if otherwise is NOTHING:
                return branch(condition, without_loops(then))
        return inner

    body, sizes = without_loops(statement), list(extents.values())
    if not sizes:
        return statement, Grid((ONE, ONE, ONE)), (1, 1, 1)
    count, block = index.product(sizes), (_THREADS, 1, 1)
    grid = Grid((index.ceildiv(count, Const(_THREADS)), ONE, ONE))
    point = index.add(index.scale(grid.number(0), _THREADS), thread_numbers(block)[0])
    values = dict(zip(extents, unravel_index(point, sizes), strict=True))
    body = map_nodes(body, lambda roots: substitute_all(roots, values))
    return grid.with_stride_loops(guarded([index.room_below(point, count)], body)), grid, block
