"""Where a recurrence keeps its state on a GPU.

Threads that are bound outside the steps each take their own tile through all of them, in registers.
Threads that are bound inside the steps share one tile, with barriers between the steps.
"""

from metasched.errors import ScheduleError
from metasched.schedule.analysis.nest import Nest, NestLoop
from metasched.schedule.analysis.recurrences import step_loops
from metasched.schedule.analysis.summary import Group


def loops_in_tile(nest: Nest) -> list[NestLoop]:
    """Those that run with one tile of the state, from the first that counts steps."""
    numbers = [each.site.loop for each in nest.loops]
    return list(nest.loops[numbers.index(step_loops(nest.stage)[0]) :])


def shares_state(group: Group) -> bool:
    """Raises a `ScheduleError` if the kernel is a recurrence's, and its threads do not suit it."""
    if not group.carried:
        return False
    nest = group.nests[group.root]
    inside, name = loops_in_tile(nest), nest.stage.name
    if any(each.on_blocks for each in inside):
        raise ScheduleError(f"blocks cannot wait for each other, so they share no step of {name!r}")
    threads = [each for each in nest.loops if each.on_threads]
    if not any(each in inside for each in threads):
        return False
    if not all(each in inside for each in threads):
        raise ScheduleError(
            f"the loops of {name!r} that are bound to threads must all be outside its steps, or "
            "all inside"
        )
    followers = [each for each in group.nests.values() if each.stage.follows]
    if any(threads[0] in each.outer for each in followers):
        raise ScheduleError(
            f"threads share each step of {name!r}, so what follows it must stay outside their loops"
        )
    return True


def step_barriers(group: Group) -> tuple[bool, bool]:
    """Whether threads that share the state wait before a step overwrites it, and after that.

    A thread that reads only the points that it writes need never wait.
    """
    has_one_copy = next(iter(group.carried.values())).region[0].width.hi < 2
    others = [nest.stage for id, nest in group.nests.items() if id != group.root]
    others_read = any(buffer in group.carried for each in others for buffer in each.body.reads)
    return has_one_copy and others_read, others_read or not has_one_copy
