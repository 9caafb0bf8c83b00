"""What can be computed once, ahead of all calls, because it reads only constant inputs."""

from metasched.schedule.analysis.summary import Group
from metasched.schedule.body import Buffer, Role
from metasched.schedule.forms.scatter import scatter_of


def constant_groups(groups: list[Group], *, on_gpu: bool = False) -> list[Group]:
    """A GPU has no scratch ahead of the calls, and a scatter may need some."""
    found = []
    ready: set[Buffer] = set()
    for group in groups:
        stages = [nest.stage for nest in group.nests.values()]
        own = {buffer for stage in stages for buffer in stage.body.outputs}
        reads = {buffer for stage in stages for buffer in stage.body.reads} - own - ready
        early = all(stage.body.is_static and not stage.is_output for stage in stages)
        early = early and not group.carried
        early &= not (on_gpu and any(scatter_of(stage.body) for stage in stages))
        if all(b.role is Role.INPUT and b.constant for b in reads) and early:
            found.append(group)
            ready |= own
    return found
