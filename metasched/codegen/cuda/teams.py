"""A thread's place in its team, and the shared memory in which the team's warps meet."""

from collections.abc import Sequence
from dataclasses import replace

from metasched.codegen.cuda.threads import thread_numbers, thread_rank
from metasched.codegen.loop_nests.totals import Totals
from metasched.codegen.statements import Space
from metasched.ir.algebra import index
from metasched.ir.nodes import ZERO, Const, Node
from metasched.schedule.analysis.nest import ravel_index
from metasched.schedule.gpu.teams import Teams
from metasched.target.gpus import WARP

_WARP = Const(WARP)


class Member:
    """`number` is the thread's within its team, and `lane` within its warp.

    For each of the `totals`, the team has one piece in shared memory for each of its warps.
    """

    def __init__(self, teams: Teams, totals: Totals) -> None:
        self._teams = teams
        numbers, sizes = thread_numbers(teams.block), list(map(Const, teams.block))

        def number_along(axes: Sequence[int]) -> Node:
            return ravel_index([numbers[n] for n in axes[::-1]], [sizes[n] for n in axes[::-1]])

        self.number = number_along(teams.axes)
        self._rank = thread_rank(teams.block)
        self.lane = index.mod(self._rank, _WARP)
        team = number_along([axis for axis in range(3) if axis not in teams.axes])
        total_count = totals.memories[0].size
        first_piece = ravel_index(
            [totals.offset, team, ZERO], [total_count, Const(teams.count), Const(teams.pieces)]
        )
        size = index.scale(total_count, teams.count * teams.pieces)
        memories = tuple(replace(m, size=size, space=Space.SHARED) for m in totals.memories)
        self._pieces = replace(totals, memories=memories, offset=first_piece)

    def piece(self, number: Node) -> Totals:
        return self._pieces.at(index.add(self._pieces.offset, number))

    @property
    def own_piece(self) -> Node:
        return self._piece_of(self.number)

    @property
    def last_piece(self) -> Node:
        """A team that starts late in a warp may span one more than others."""
        return self._piece_of(Const(self._teams.size - 1))

    def _piece_of(self, member: Node) -> Node:
        """How many warps lie between the team's first thread and this member."""
        if (stride := self._teams.stride) is None:
            return member
        first = index.subtract(self._rank, index.scale(self.number, stride))
        return index.floordiv(
            index.add(index.mod(first, _WARP), index.scale(member, stride)), _WARP
        )
