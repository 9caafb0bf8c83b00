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

from metasched.codegen.cuda.threads import thread_numbers, thread_rank
from metasched.codegen.passes.loops import outside_of
from metasched.codegen.passes.reductions import Reduction
from metasched.codegen.statements import (
    Memory,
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
from metasched.ir.nodes import ONE, ZERO, Const, Load, Node
from metasched.ir.operations import Op
from metasched.schedule.analysis.nest import join_digits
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
        totals, slot = self._totals(own, Space.TILE)
        held = [Load(memory, (slot,)) for memory in totals]
        start = stage.around(own, (), Store(totals, slot, self._combiner.identity))

        def add(terms: Sequence[Node]) -> Store:
            return Store(totals, slot, self._combine(held, terms), stage.wary)

        guards = self._reduce_guards if beyond_guards else self._guards
        update = guarded(takes_part, self._update(add))
        update = stage.around(inner, guards, update, (), self._lower_guest)
        update = guarded(outside_of(self._reduce_guards, inner), update)
        steps, finish = [together(start), update], self._finish(held)
        if teams:
            sharing = _Sharing(teams, totals, slot, self)
            steps.append(together(stage.around(own, (), sharing.offer())))
            finish = guarded([sharing.leads], block([sharing.collect(), finish]))
        steps.append(stage.around(points, stage.spatial_guards, guarded(takes_part, finish)))
        body = allocate(totals, block(steps))
        return stage.around(outside, stage.spatial_guards, body, inner, self._lower_guest)

    def merged(self, totals: tuple[Memory, ...], slot: Node, others: Sequence[Node]) -> Store:
        held = [Load(memory, (slot,)) for memory in totals]
        return Store(totals, slot, self._combine(held, others))


class _Sharing:
    """How one total of each member of a team comes to the first."""

    def __init__(
        self, teams: Teams, totals: tuple[Memory, ...], slot: Node, reduction: ThreadReduction
    ) -> None:
        self._teams, self._totals, self._slot, self._reduction = teams, totals, slot, reduction
        numbers, sizes = thread_numbers(teams.block), list(map(Const, teams.block))

        def number_along(axes: Sequence[int]) -> Node:
            return join_digits([numbers[n] for n in axes[::-1]], [sizes[n] for n in axes[::-1]])

        self._member = number_along(teams.axes)
        team = number_along([axis for axis in range(3) if axis not in teams.axes])
        self._rank = thread_rank(teams.block)
        self._first_piece = join_digits(
            [slot, team, ZERO], [totals[0].size, Const(teams.count), Const(teams.pieces)]
        )
        size = index.scale(totals[0].size, teams.count * teams.pieces)
        self._pieces = tuple(Memory(m.name, m.dtype, size, m.order, Space.SHARED) for m in totals)
        self.leads = index.scale(self._member, -1)

    def offer(self) -> Statement:
        teams, held = self._teams, tuple(Load(m, (self._slot,)) for m in self._totals)
        steps = [self._shuffled(held, distance) for distance in teams.distances]
        if teams.pieces > 1:
            piece = self._member if teams.stride is None else self._warps_before(self._member)
            store = Store(self._pieces, index.add(self._first_piece, piece), held)
            # A piece is whole in the team's first thread, and in its first of each later warp.
            early = index.room_below(index.mod(self._rank, _WARP), Const(teams.stride or WARP))
            heads = [index.nonnegative(slack) for slack in (early, self.leads)]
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
            merged = self._reduction.merged(self._totals, self._slot, others)
            steps.append(guarded([index.shift(last, -piece)], merged))
        return block(steps)

    def _warps_before(self, member: Node) -> Node:
        """How many warps lie between the team's first thread and this member."""
        stride = self._teams.stride or 1
        first = index.subtract(self._rank, index.scale(self._member, stride))
        return index.floordiv(
            index.add(index.mod(first, _WARP), index.scale(member, stride)), _WARP
        )

    def _shuffled(self, held: tuple[Load, ...], distance: int) -> Statement:
        teams = self._teams
        lanes, span = distance * (teams.stride or 1), teams.size * (teams.stride or 1)
        received = tuple(Memory(m.name, m.dtype, ONE, m.order, Space.TILE) for m in self._totals)
        others = [Load(memory, (ZERO,)) for memory in received]
        slacks = [
            index.room_below(index.shift(index.mod(self._rank, _WARP), lanes), _WARP),
            index.room_below(index.shift(self._member, distance), Const(teams.size)),
        ]
        # Where teams and warps line up, the lanes that matter take only from their own team.
        lined_up = WARP % span == 0 or (span % WARP == 0 and WARP % lanes == 0)
        merged = self._reduction.merged(self._totals, self._slot, others)
        shuffle = Store(received, ZERO, held, shuffle=lanes)
        return allocate(received, block([shuffle, guarded([] if lined_up else slacks, merged)]))
