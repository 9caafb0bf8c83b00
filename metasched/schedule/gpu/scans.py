"""What a scan needs of a GPU, and the bindings that it cannot have."""

import math
from dataclasses import replace

from metasched.errors import ScheduleError
from metasched.ir.nodes import ONE
from metasched.schedule.analysis.nest import Nest, NestLoop
from metasched.schedule.analysis.scans import carrying_loops, runs_backwards
from metasched.schedule.analysis.summary import Group
from metasched.schedule.forms.scan import Scan
from metasched.schedule.gpu.teams import Teams, team_loops
from metasched.schedule.state import LoopKind

# A thread holds a total for each, and adds them up with no levels.
_MOST_POINTS_IN_A_RUN = 256
_MOST_CARRIES = 1024


def with_few_carries(group: Group, nest: Nest) -> Nest:
    """A thread has no room for a carry for each of many columns, so it takes them one by one.

    That is for a scan which no team shares and no stage is computed in. Other nests stay the same.
    """
    if not isinstance(nest.stage.body.form, Scan) or team_loops(nest):
        return nest
    hosts = any(loop.site in group.before or loop.site in group.after for loop in nest.loops)
    if hosts or math.prod(loop.extent.hi for loop in held_points(nest)) <= _MOST_CARRIES:
        return nest
    along = carrying_loops(nest)
    return replace(nest, loops=(*(loop for loop in nest.loops if loop not in along), *along))


def run_loops(nest: Nest) -> list[NestLoop]:
    """The loops of one thread's points in each chunk: those inside the loop that a team shares."""
    bound = team_loops(nest)
    inside = nest.loops[nest.loops.index(bound[0]) + 1 :] if bound else ()
    return [loop for loop in inside if loop.kind is not LoopKind.THREAD]


def held_points(nest: Nest) -> list[NestLoop]:
    """The loops over the totals that a thread holds at once: its carries, and those of its run."""
    along, run = carrying_loops(nest), run_loops(nest)
    running = (n for n, loop in enumerate(nest.loops) if loop in along and loop.extent is not ONE)
    inside = nest.loops[next(running, len(nest.loops)) :]
    return [x for x in inside if x in run or not (x in along or x.kind is LoopKind.THREAD)]


def shared_totals(nest: Nest, teams: Teams) -> int:
    """How many totals of each team meet in shared memory. A single warp in one chunk needs none."""
    along, run = carrying_loops(nest), run_loops(nest)
    chunks = along[: along.index(team_loops(nest)[0])]
    if teams.pieces == 1 and all(loop.extent is ONE for loop in chunks):
        return 0
    return math.prod(max(loop.extent.hi, 0) for loop in run if loop not in along)


def check_scan_bindings(group: Group, nest: Nest) -> None:
    name, bound = nest.stage.name, team_loops(nest)
    for loop in (each for each in nest.loops if runs_backwards(nest, each)):
        if any(group.storage[id].rotation for id in group.before.get(loop.site, ())):
            raise ScheduleError(f"the scan {name!r} runs backwards, which no double buffer does")
    if not bound:
        return
    if bound[1:]:
        raise ScheduleError(f"only one loop along the scan {name!r} can be bound; fuse them first")
    if math.prod(loop.extent.hi for loop in run_loops(nest)) > _MOST_POINTS_IN_A_RUN:
        raise ScheduleError(
            f"a thread may take at most {_MOST_POINTS_IN_A_RUN} points of the scan {name!r} at a "
            "time; split its axis by [None, threads, points], and bind the middle loop"
        )
    inside = nest.loops[nest.loops.index(bound[0]) + 1 :]
    if any(loop.site in group.before or loop.site in group.after for loop in inside):
        raise ScheduleError(
            f"the loops inside the one that threads share in the scan {name!r} run twice, so no "
            "stage can be computed at them"
        )
