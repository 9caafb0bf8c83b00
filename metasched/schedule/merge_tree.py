"""A long row ranked by many threads: short parts, and then levels of merges."""

from metasched.integers import ceil_div
from metasched.schedule.analysis.typical import typical_value
from metasched.schedule.core import state_of
from metasched.schedule.handles import Stage
from metasched.schedule.schedule import Schedule

# The last merge takes all the runs that are left, in a time that grows as their square. So the
# levels suffice for a row this many times as long as the typical one.
_SPARE_LENGTH = 1024


def merge_tree(schedule: Schedule, stage: Stage, part: int, ways: int) -> list[Stage]:
    """Rank parts of that many terms, and merge `ways` runs at a time. Gives the merges' stages."""
    length = state_of(schedule).stages[stage.id].body.reduce[0].extent
    longest = min(length.hi, max(typical_value(length, schedule.workload), part) * _SPARE_LENGTH)
    schedule.rank_parts(stage, part)
    runs, merges = ceil_div(longest, part), []
    while runs > ways:
        level = schedule.rank_parts(stage, ways)
        merges += [schedule.merge_parts(level), level]
        runs = ceil_div(runs, ways)
    return [*merges, schedule.merge_parts(stage), stage]
