"""A reduction in a GPU's threads.

for outside:                    spatial loops around the first reduction loop
  totals = identity             in every thread, so that an idle one changes nothing
  for inner:
    totals = combine(totals, term)
  totals = combine(totals, those of the lanes 1, 2, 4, ... members on)
  pieces[team, warp] = totals   only if a team spans warps
  output = results(the team's pieces, combined)     in the team's first thread
"""

from collections.abc import Sequence

from metasched.codegen.cuda.teams import Member
from metasched.codegen.loop_nests.levels import in_levels
from metasched.codegen.loop_nests.loops import outside_of
from metasched.codegen.loop_nests.reductions import Reduction
from metasched.codegen.loop_nests.totals import Totals
from metasched.codegen.statements import (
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
from metasched.schedule.gpu.launch import first_reduction_loop
from metasched.schedule.gpu.teams import Teams
from metasched.schedule.state import LoopKind
from metasched.target.gpus import WARP


class ThreadReduction(Reduction):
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
        update = guarded(
            takes_part, self._update(lambda terms: totals.add(terms, may_overrun=stage.may_overrun))
        )
        update = stage.around(inner, guards, update, (), self._lower_attached)
        steps = [each for each in inner if each.reduces and each.kind is not LoopKind.THREAD]
        update = in_levels(update, totals, steps, stage)
        update = guarded(outside_of(self._reduce_guards, inner), update)
        parts, finish = [together(start), update], self._finish(totals.values)
        if teams:
            sharing = _Sharing(teams, totals)
            parts.append(together(stage.around(own, (), sharing.offer())))
            finish = guarded([sharing.leads], block([sharing.collect(), finish]))
        parts.append(stage.around(points, stage.spatial_guards, guarded(takes_part, finish)))
        body = allocate(totals.memories, block(parts))
        return stage.around(outside, stage.spatial_guards, body, inner, self._lower_attached)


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
