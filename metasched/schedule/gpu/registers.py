"""A block's results in the scope "registers": each stays in the thread that has computed it.

That is right if a thread reads only its own. So on each axis, the part of a position that the
thread's numbers give must be the same in the writer and in every reader, and the rest must be one
that the writer's other loops reach.
"""

import itertools
from collections.abc import Iterator, Sequence

from metasched.errors import ScheduleError
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import evaluate, substitute_all
from metasched.ir.nodes import Const, Node, Var, loads_in
from metasched.schedule.analysis.nest import Nest, NestLoop, Window
from metasched.schedule.analysis.summary import Group
from metasched.schedule.gpu.fragments import warp_tile
from metasched.schedule.gpu.teams import Block, Teams, axis_of
from metasched.schedule.state import WRITTEN_OUT
from metasched.target.gpus import WARP


def check_registers(group: Group, id: int, block: Block) -> None:
    writer, storage = group.nests[id], group.storage[id]
    stage, refusal = writer.stage, f"{writer.stage.name!r} cannot stay in registers"
    assert storage.in_threads
    if stage.body.form or stage.slides or stage.copies > 1 or group.carried:
        raise ScheduleError(f"{refusal}, since it is no plain stage")
    if (teams := Teams.of(writer, block)) and not _exchange_totals(writer, teams):
        raise ScheduleError(
            f"{refusal}: the threads that share a reduction must be a power of two in one warp"
        )
    written = _parts(writer, writer.loops, writer.point, storage.region)
    if written is None or any(
        x.extent.hi != block[axis_of(x)] for x in writer.loops if x.on_threads
    ):
        raise ScheduleError(f"{refusal}: its loops must be unrolled, or fill a thread axis")
    if any(x.kind in WRITTEN_OUT and not _is_a_digit(x, writer) for x in writer.loops):
        raise ScheduleError(f"{refusal}: a thread's loops must step evenly along the axes")
    for axis, (_, values) in enumerate(written):
        digits = [each for each in storage.in_threads.digits if each.axis == axis]
        if any(sum(x.step * (at // x.step % x.turns) for x in digits) != at for at in values):
            raise ScheduleError(f"{refusal}: a thread's points must lie evenly on each axis")
    if len({each.loop for each in storage.in_threads.digits}) < len(storage.in_threads.digits):
        raise ScheduleError(f"{refusal}: each of a thread's loops must keep to one axis")
    for reader, loops, subscripts in _reads(group, writer):
        read = _parts(reader, loops, subscripts, storage.region)
        if read is None or not all(map(_are_own, written, read, storage.region)):
            raise ScheduleError(f"{refusal}: in {reader.stage.name!r}, other threads read it")


def _is_a_digit(loop: NestLoop, writer: Nest) -> bool:
    return all(index.stride_of(at, loop.variable) is not None for at in writer.point)


def _exchange_totals(writer: Nest, teams: Teams) -> bool:
    """Whether shuffles can give each member the total."""
    is_in_a_warp = teams.stride and WARP % (teams.size * teams.stride) == 0
    return bool(is_in_a_warp) and not writer.stage.body.is_ordered


_Part = tuple[Node, set[int]]
"""Of the positions on one axis: what the thread's numbers give, and the values of the rest."""


def _are_own(written: _Part, read: _Part, window: Window) -> bool:
    """A position past the window is read only for a point or a term that does not exist."""
    return written[0] is read[0] and all(x in written[1] or x >= window.width.hi for x in read[1])


def _reads(group: Group, writer: Nest) -> Iterator[tuple[Nest, Sequence[NestLoop], Sequence[Node]]]:
    outputs = writer.stage.body.outputs
    for id, nest in group.nests.items():
        body = nest.stage.body
        tile = warp_tile(group, id)
        for fragment in tile.fragments if tile else ():
            for load in (x for x in loads_in((fragment.value,)) if x.source in outputs):
                yield nest, (*nest.loops, fragment.loops[-1]), load.args
        for load in loads_in(body.outside_reduction) if tile else body.loads:
            if load.source in outputs:
                yield nest, nest.loops, nest.accesses[load]


def _parts(
    nest: Nest,
    loops: Sequence[NestLoop],
    subscripts: Sequence[Node],
    region: Sequence[Window],
) -> list[_Part] | None:
    """None unless only loops that are written out give the rest."""
    around = (*nest.outer, *loops)
    numbers: dict[Var, Node] = {
        each.variable: Var(str(each.thread), (0, each.variable.hi))
        for each in around
        if each.on_threads
    }
    flat = {each.variable for each in around if each.kind in WRITTEN_OUT}
    positions = [index.subtract(at, x.base) for at, x in zip(subscripts, region, strict=True)]
    parts = []
    for position, window in zip(substitute_all(positions, numbers), region, strict=True):
        own, rest = index.partition(position, lambda x: x.variables <= set(numbers.values()))
        is_fixed = isinstance(window.width, Const) and not position.reads
        if not is_fixed or own.lo < 0 or not flat.issuperset(rest.variables):
            return None
        variables = list(rest.variables)
        points = itertools.product(*(range(each.hi + 1) for each in variables))
        parts.append((own, {evaluate(rest, dict(zip(variables, x, strict=True))) for x in points}))
    return parts
