"""What a scatter's loops may be bound to, and where a block keeps its totals."""

import itertools
import math

from metasched.errors import ScheduleError
from metasched.ir.algebra.simplify import fold
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Node
from metasched.ir.operations import Op
from metasched.ir.tensor import Combiner
from metasched.schedule.analysis.nest import Nest, NestLoop
from metasched.schedule.analysis.scatters import scatter_loops
from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.summary import Group
from metasched.schedule.analysis.tiles import finished_tile
from metasched.schedule.body import is_size
from metasched.schedule.forms.scatter import has_independent_updates, scatter_of
from metasched.schedule.state import LoopKind

_ON_INTEGERS = (Op.ADD, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR)
_ATOMICS = {
    **dict.fromkeys((DType.INT32, DType.UINT32, DType.INT64, DType.UINT64), _ON_INTEGERS),
    **dict.fromkeys((DType.FLOAT32, DType.FLOAT64), (Op.ADD,)),
}


def atomic_operations(combiner: Combiner) -> list[Op] | None:
    """The one that combines each component, if the hardware has them all."""
    found = []
    for left, right, result in zip(combiner.left, combiner.right, combiner.results, strict=True):
        for op in _ATOMICS.get(left.dtype, ()):
            if result in (fold(op, (left, right), left.dtype), fold(op, (right, left), left.dtype)):
                found.append(op)
                break
        else:
            return None
    return found


def check_scatter_bindings(group: Group, nest: Nest) -> None:
    """A scatter has kernels of its own, or else runs in one thread of its consumer's kernel."""
    stage, form, solved = nest.stage, scatter_of(nest.stage.body), scatter_loops(nest).solved
    assert form
    if stage.follows or any(site.stage == stage.id for site in (*group.before, *group.after)):
        raise ScheduleError(
            f"on a GPU, the scatter {stage.name!r} neither follows a stage nor has one in its loops"
        )
    bound = [loop for loop in nest.loops if loop.kind is LoopKind.THREAD]
    if stage.site and (bound or form.atomic):
        raise ScheduleError(
            f"inside another stage's kernel, the scatter {stage.name!r} runs in one thread, so it "
            "can have no bound loop and no atomics"
        )
    for loop in bound:
        where = f"loop {stage.loops[loop.site.loop].name!r} of stage {stage.name!r}"
        if loop.site in solved:
            raise ScheduleError(
                f"{where} is chosen by the indices; to bind it, reorder it outside the updates"
            )
        if loop.reduces and not has_independent_updates(stage.body):
            raise ScheduleError(f"{where} is bound, but two updates may race on one element")
        if not is_size(loop.extent):
            raise ScheduleError(f"{where} is bound, but its length varies")


def loops_around_tile(nest: Nest) -> list[NestLoop]:
    """With shared atomics, a block starts a new tile of totals in each iteration of these."""
    outside = nest.loops[: scatter_loops(nest).outside]
    return list(itertools.takewhile(lambda loop: not loop.on_threads, outside))


def shared_tile(nest: Nest) -> Storage | None:
    """The totals that a block holds in its own memory, if the scatter's atomics are shared."""
    form = scatter_of(nest.stage.body)
    if not form or form.atomic != "shared":
        return None
    windows, around = dict(enumerate(nest.region)), loops_around_tile(nest)
    if around and all(loop.extent.hi > 0 for loop in around):
        windows |= finished_tile(nest, around[-1].site.loop)
    return Storage(None, tuple(windows.values()), None)


def tile_types(nest: Nest) -> list[DType]:
    """Shared memory adds 64 bits by a loop of retries, so a block's sums take 32 if they fit."""
    body = nest.stage.body
    assert body.combiner
    count = math.prod(max(x.extent.hi, 0) for x in nest.loops if x.reduces and not x.on_blocks)

    def type_of(term: Node, op: Op) -> DType:
        is_wide_sum = op is Op.ADD and term.dtype in (DType.INT64, DType.UINT64)
        fits = is_wide_sum and count * max(-term.lo, term.hi) <= DType.INT32.limits[1]
        return DType.INT32 if fits else term.dtype

    return list(map(type_of, body.terms, atomic_operations(body.combiner) or ()))
