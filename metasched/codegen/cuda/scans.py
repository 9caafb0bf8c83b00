"""A scan in a GPU's threads. Unless one of its loops is bound, each thread scans on its own.

    for chunks:                         the loops along the scan, outside the one that is bound
      for run:                          those inside it: one thread's neighbouring points
        own = combine(own, term)
        held[run] = own
      own = combine(those of the members 1, 2, 4, ... back in the warp, own)
      before = own, of the member before
      pieces[warp] = own                in the team's last thread of each warp
      before = combine(carry, the pieces of earlier warps, before)
      carry = combine(carry, all the pieces)
      for run:
        output = results(combine(before, held[run]))

Earlier terms are always on the left. A reversed scan's bound loop is mirrored like its others, so
its totals too pass from lower threads to higher ones.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from metasched.codegen.cuda.teams import Member
from metasched.codegen.loop_nests.loops import StageLoops
from metasched.codegen.loop_nests.scans import ScanLoops
from metasched.codegen.loop_nests.totals import Totals
from metasched.codegen.statements import (
    Space,
    Statement,
    allocate,
    block,
    branch,
    guarded,
    together,
)
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import fold
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Const, Node
from metasched.ir.operations import Op
from metasched.schedule.analysis.nest import NestLoop
from metasched.schedule.forms.scan import Scan
from metasched.schedule.gpu.teams import Teams, team_loops
from metasched.schedule.state import LoopKind
from metasched.target.gpus import WARP


class ThreadScan(ScanLoops):
    """Only the threads that meet the constraints in `takes_part` have points."""

    def __init__(
        self,
        stage: StageLoops,
        form: Scan,
        lower_attached: Callable[[int], Statement],
        takes_part: Sequence[Node],
        teams: Teams | None,
    ) -> None:
        self._takes_part, self._teams = takes_part, teams
        bound = {each.site for each in team_loops(stage.nest)}
        first = next((n for n, x in enumerate(stage.loops) if x.site in bound), len(stage.loops))
        self._bound, self._run = stage.loops[first : first + 1], stage.loops[first + 1 :]
        super().__init__(stage, form, lower_attached)

    def _scanned_at_once(self) -> list[NestLoop]:
        return [each for each in self._bound + self._run if each in self._along]

    def _start(self, kept: Sequence[Totals]) -> Statement:
        return together(super()._start(kept)) if self._teams else super()._start(kept)

    def _step(self) -> tuple[Statement, list[NestLoop]]:
        if self._teams is None:
            return guarded(self._takes_part, super()._step()[0]), []
        stage, run = self._stage, self._run
        in_thread = [each for each in run if each.kind is not LoopKind.THREAD]
        across = [each for each in in_thread if each not in self._along]
        own, before = (Totals.new(self._combiner, across, Space.TILE) for _ in range(2))
        held = Totals.new(self._combiner, in_thread, Space.TILE)

        def at_points(*steps: Statement) -> Statement:
            return stage.around(run, stage.spatial_guards, guarded(self._takes_part, block(steps)))

        def in_all_threads(step: Statement) -> Statement:
            """A thread with no points in this chunk passes totals on, and may need the carry."""
            return together(stage.around(across, (), step))

        exchange = _Exchange(self._teams, own, before)
        steps = [
            in_all_threads(block([own.start(), before.start()])),
            at_points(own.add(self._terms()), held.store(own.values)),
            in_all_threads(exchange.within_warps()),
        ]
        if self._teams.pieces > 1 or self._along != self._scanned_at_once():
            steps.append(in_all_threads(exchange.offer()))
            steps.append(in_all_threads(exchange.collect(self._carry)))
        steps.append(at_points(held.store(before.combined(held.values)), self._finish(held)))
        return allocate(own.memories + before.memories + held.memories, block(steps)), run


class _Exchange:
    """From each member's `own` total to that of all the terms `before` its own."""

    def __init__(self, teams: Teams, own: Totals, before: Totals) -> None:
        self._teams, self._own, self._before = teams, own, before
        self._member = Member(teams, own)

    def within_warps(self) -> Statement:
        own = self._own
        steps = [
            self._shuffled(distance, lambda earlier: own.store(earlier.combined(own.values)))
            for distance in self._teams.distances
        ]
        if steps:
            steps.append(self._shuffled(1, lambda earlier: self._before.store(earlier.values)))
        return block(steps)

    def offer(self) -> Statement:
        """A piece is whole in the team's last thread, and in its last of each earlier warp."""
        teams, member = self._teams, self._member
        ends_warp = index.shift(member.lane, (teams.stride or WARP) - WARP)
        ends_team = index.shift(member.number, 1 - teams.size)
        is_last = fold(Op.OR, [index.nonnegative(x) for x in (ends_warp, ends_team)], DType.BOOL)
        return branch(is_last, member.piece(member.own_piece).store(self._own.values))

    def collect(self, carry: Totals) -> Statement:
        """Every member adds up all the pieces, so each has the same carry for the next chunk."""
        member, before = self._member, self._before
        earlier_warps, steps = self._own, []  # The member's own total has served.
        for number in map(Const, range(self._teams.pieces)):
            is_own = fold(Op.EQ, (member.own_piece, number), DType.BOOL)
            steps.append(branch(is_own, earlier_warps.store(carry.values)))
            exists = index.subtract(member.last_piece, number)
            steps.append(guarded([exists], carry.add(member.piece(number).values)))
        return block([*steps, before.store(earlier_warps.combined(before.values))])

    def _shuffled(self, distance: int, use: Callable[[Totals], Statement]) -> Statement:
        """With the total of the member so far back, if the team has one in this warp."""
        lanes = distance * (self._teams.stride or 1)
        received = Totals.new(self._own.combiner, (), Space.TILE)
        shuffle = replace(received.store(self._own.values), shuffle=-lanes)
        exists = index.shift(self._member.lane, -lanes), index.shift(self._member.number, -distance)
        return allocate(received.memories, block([shuffle, guarded(exists, use(received))]))
