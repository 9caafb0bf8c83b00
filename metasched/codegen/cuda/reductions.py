"""A reduction in a GPU's threads.

for outside:                    spatial loops around the first reduction loop
  totals = identity             in every thread, so that an idle one changes nothing
  for inner:
    totals = combine(totals, term)
  totals = combine(totals, those of the lanes 1, 2, 4, ... members on)
  pieces[team, warp] = totals   only if a team spans warps
  output = results(the team's pieces, combined)     in the team's first thread
"""

from collections.abc import Callable, Sequence

from metasched.codegen.cuda.products import warp_step
from metasched.codegen.cuda.ptx import EXCHANGE
from metasched.codegen.cuda.rows import once_for_each_row
from metasched.codegen.cuda.teams import Member
from metasched.codegen.loop_nests.levels import in_levels
from metasched.codegen.loop_nests.loops import StageLoops, outside_of
from metasched.codegen.loop_nests.reductions import Reduction
from metasched.codegen.loop_nests.totals import Totals
from metasched.codegen.memories import Memories
from metasched.codegen.statements import (
    Invoke,
    Space,
    Statement,
    Store,
    allocate,
    block,
    branch,
    guarded,
    together,
)
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import fold
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ZERO, Const, Node
from metasched.ir.operations import Op
from metasched.ir.tensor import Combiner
from metasched.schedule.analysis.summary import Group
from metasched.schedule.gpu.fragments import warp_tile
from metasched.schedule.gpu.launch import first_reduction_loop
from metasched.schedule.gpu.rows import uniform_row
from metasched.schedule.gpu.teams import Teams
from metasched.schedule.state import LoopKind
from metasched.target.gpus import WARP


class ThreadReduction(Reduction):
    def __init__(
        self,
        stage: StageLoops,
        combiner: Combiner,
        lower_attached: Callable[[int], Statement],
        group: Group,
        memories: Memories,
    ) -> None:
        super().__init__(stage, combiner, lower_attached)
        self._memories, self._tile = memories, warp_tile(group, stage.nest.stage.id)
        self._stays_in_threads = group.storage[stage.nest.stage.id].in_threads is not None

    def in_threads(
        self, takes_part: Sequence[Node], teams: Teams | None, beyond_guards: bool
    ) -> Statement:
        """With `beyond_guards`, totals are also computed for the points that are not stored."""
        stage = self._stage
        first = first_reduction_loop(stage.loops)
        outside, inner = stage.loops[:first], stage.loops[first:]
        points = [each for each in inner if not each.reduces]
        own = [each for each in points if each.kind is not LoopKind.THREAD]
        totals = Totals.new(self._combiner, own, Space.TILE)
        start = stage.around(own, (), totals.start())
        guards = self._reduce_guards if beyond_guards else self._guards
        if self._tile:
            step = together(
                guarded(takes_part, warp_step(self._tile, stage, totals, self._memories))
            )
            cut = len(inner) - len(self._tile.loops) - len(self._tile.product.loops)
        else:
            add = self._update(lambda terms: totals.add(terms, may_overrun=stage.may_overrun))
            step, cut = guarded(takes_part, add), len(inner)
        update = stage.around(inner[:cut], guards, step, inner[cut:], self._lower_attached)
        steps = [each for each in inner[:cut] if each.reduces and each.kind is not LoopKind.THREAD]
        update = in_levels(update, totals, steps, stage)
        update = guarded(outside_of(self._reduce_guards, inner), update)
        parts, finish = [together(start), update], self._finish(totals.values)
        if teams and self._stays_in_threads:
            parts.append(together(stage.around(own, (), _exchanged(teams, totals))))
        elif teams:
            sharing = _Sharing(teams, totals)
            parts.append(together(stage.around(own, (), sharing.offer())))
            finish = guarded([sharing.leads], block([sharing.collect(), finish]))
        parts.append(stage.around(points, stage.spatial_guards, guarded(takes_part, finish)))
        row = uniform_row(stage.nest, own)
        body = allocate(totals.memories, once_for_each_row(block(parts), totals, row))
        return stage.around(outside, stage.spatial_guards, body, inner, self._lower_attached)


def _exchanged(teams: Teams, totals: Totals) -> Statement:
    """Each member of a team then has the team's total."""
    received, steps = Totals.new(totals.combiner, (), Space.TILE), list[Statement]()
    for distance in teams.distances:
        lanes = Const(distance * (teams.stride or 1))
        pairs = zip(received.values, totals.values, strict=True)
        steps += [
            *(Invoke(EXCHANGE, pair, (lanes,)) for pair in pairs),
            totals.add(received.values),
        ]
    return allocate(received.memories, block(steps))


class _Sharing:
    """How one total of each member of a team comes to the first."""

    def __init__(self, teams: Teams, totals: Totals) -> None:
        self._teams, self._totals, self._member = teams, totals, Member(teams, totals)
        self.leads = index.scale(self._member.number, -1)

    def offer(self) -> Statement:
        teams, member = self._teams, self._member
        steps = [self._shuffled(distance) for distance in teams.distances]
        if teams.pieces > 1:
            store = member.piece(member.own_piece).store(self._totals.values)
            # A piece is whole in the team's first thread, and in its first of each later warp.
            early = index.room_below(member.lane, Const(teams.stride or WARP))
            heads = [index.nonnegative(constraint) for constraint in (early, self.leads)]
            aligned = teams.stride == 1 and teams.size % WARP == 0
            steps.append(branch(heads[0] if aligned else fold(Op.OR, heads, DType.BOOL), store))
        return block(steps)

    def collect(self) -> Statement:
        member, steps = self._member, []
        for number in range(1, self._teams.pieces):
            add = self._totals.add(member.piece(Const(number)).values)
            steps.append(guarded([index.shift(member.last_piece, -number)], add))
        return block(steps)

    def _shuffled(self, distance: int) -> Statement:
        teams = self._teams
        lanes, span = distance * (teams.stride or 1), teams.size * (teams.stride or 1)
        received = Totals.new(self._totals.combiner, (), Space.TILE)
        constraints = [
            index.room_below(index.shift(self._member.lane, lanes), Const(WARP)),
            index.room_below(index.shift(self._member.number, distance), Const(teams.size)),
        ]
        # Where teams and warps line up, the lanes that matter take only from their own team.
        lined_up = WARP % span == 0 or (span % WARP == 0 and WARP % lanes == 0)
        shuffle = Store(received.memories, ZERO, self._totals.values, shuffle=lanes)
        merge = guarded([] if lined_up else constraints, self._totals.add(received.values))
        return allocate(received.memories, block([shuffle, merge]))
