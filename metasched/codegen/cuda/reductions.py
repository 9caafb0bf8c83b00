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
from dataclasses import replace

from metasched.codegen.cuda.threads import thread_numbers, thread_rank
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
from metasched.ir.nodes import ZERO, Const, Load, Node
from metasched.ir.operations import Op
from metasched.schedule.analysis.nest import ravel_index
from metasched.schedule.gpu.launch import first_reduction_loop
from metasched.schedule.gpu.teams import Teams
from metasched.schedule.state import LoopKind
from metasched.target.gpus import WARP

_WARP = Const(WARP)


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
        self._teams, self._totals = teams, totals
        numbers, sizes = thread_numbers(teams.block), list(map(Const, teams.block))

        def number_along(axes: Sequence[int]) -> Node:
            return ravel_index([numbers[n] for n in axes[::-1]], [sizes[n] for n in axes[::-1]])

        self._member = number_along(teams.axes)
        team = number_along([axis for axis in range(3) if axis not in teams.axes])
        self._rank = thread_rank(teams.block)
        total_count = totals.memories[0].size
        self._first_piece = ravel_index(
            [totals.offset, team, ZERO], [total_count, Const(teams.count), Const(teams.pieces)]
        )
        size = index.scale(total_count, teams.count * teams.pieces)
        self._pieces = tuple(replace(m, size=size, space=Space.SHARED) for m in totals.memories)
        self.leads = index.scale(self._member, -1)

    def offer(self) -> Statement:
        teams, held = self._teams, self._totals.values
        steps = [self._shuffled(distance) for distance in teams.distances]
        if teams.pieces > 1:
            piece = self._member if teams.stride is None else self._warps_before(self._member)
            store = Store(self._pieces, index.add(self._first_piece, piece), held)
            # A piece is whole in the team's first thread, and in its first of each later warp.
            early = index.room_below(index.mod(self._rank, _WARP), Const(teams.stride or WARP))
            heads = [index.nonnegative(constraint) for constraint in (early, self.leads)]
            aligned = teams.stride == 1 and teams.size % WARP == 0
            steps.append(branch(heads[0] if aligned else fold(Op.OR, heads, DType.BOOL), store))
        return block(steps)

    def collect(self) -> Statement:
        teams, steps = self._teams, []
        last: Node = Const(teams.size - 1)
        if teams.stride is not None:
            last = self._warps_before(last)
        for piece in range(1, teams.pieces):
            others = [Load(m, (index.shift(self._first_piece, piece),)) for m in self._pieces]
            steps.append(guarded([index.shift(last, -piece)], self._totals.add(others)))
        return block(steps)

    def _warps_before(self, member: Node) -> Node:
        """How many warps lie between the team's first thread and this member."""
        stride = self._teams.stride or 1
        first = index.subtract(self._rank, index.scale(self._member, stride))
        return index.floordiv(
            index.add(index.mod(first, _WARP), index.scale(member, stride)), _WARP
        )

    def _shuffled(self, distance: int) -> Statement:
        teams = self._teams
        lanes, span = distance * (teams.stride or 1), teams.size * (teams.stride or 1)
        received = Totals.new(self._totals.combiner, (), Space.TILE)
        constraints = [
            index.room_below(index.shift(index.mod(self._rank, _WARP), lanes), _WARP),
            index.room_below(index.shift(self._member, distance), Const(teams.size)),
        ]
        # Where teams and warps line up, the lanes that matter take only from their own team.
        lined_up = WARP % span == 0 or (span % WARP == 0 and WARP % lanes == 0)
        shuffle = Store(received.memories, ZERO, self._totals.values, shuffle=lanes)
        merge = guarded([] if lined_up else constraints, self._totals.add(received.values))
        return allocate(received.memories, block([shuffle, merge]))
