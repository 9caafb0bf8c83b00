"""What can be computed once, ahead of all calls, because it reads only constant inputs."""

from metasched.schedule.body import Buffer, Role
from metasched.schedule.state import StageState, State
from metasched.schedule.summary import Group


def constant_groups(groups: list[Group]) -> list[Group]:
    found = []
    ready: set[Buffer] = set()
    for group in groups:
        stages = [nest.stage for nest in group.nests.values()]
        own = {buffer for stage in stages for buffer in stage.body.outputs}
        reads = {buffer for stage in stages for buffer in stage.body.reads} - own - ready
        if all(b.role is Role.CONSTANT for b in reads) and all(map(_can_run_early, stages)):
            found.append(group)
            ready |= own
    return found


def is_constant(state: State, buffer: Buffer) -> bool:
    """Whether the buffer is ready ahead of calls, provided that its stages stay at the root."""
    pending, seen = [buffer], {buffer}
    for each in pending:
        if each.role is Role.TEMPORARY:
            stage = state.stages[state.writers[each]]
            if not _can_run_early(stage):
                return False
            pending += [read for read in stage.body.reads if read not in seen]
            seen.update(stage.body.reads)
        elif each.role is not Role.CONSTANT:
            return False
    return True


def _can_run_early(stage: StageState) -> bool:
    return stage.body.is_static and not stage.is_output
