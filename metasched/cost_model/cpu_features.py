"""A processor's schedule as numbers: its estimate, and the counts of its costliest stages."""

import math

from metasched.cost_model.counts import Counts, counts_of
from metasched.cost_model.estimate import cycles_of
from metasched.cost_model.features import Features, homes_of
from metasched.schedule.analysis.constants import constant_groups
from metasched.schedule.analysis.summary import Group, Storage
from metasched.schedule.analysis.typical import typical_value
from metasched.schedule.body import Buffer
from metasched.target.target import Target
from metasched.workload import Workload

_CYCLES_PER_SECOND = 3e9
_CALL_SECONDS = 1e-6
_DESCRIBED_STAGES = 3
_NO_STAGE = (0.0,) * (1 + len(Counts._fields))


def cpu_features(groups: list[Group], workload: Workload, target: Target) -> Features:
    homes, prepared = homes_of(groups), constant_groups(groups)
    stages = stage_counts([g for g in groups if g not in prepared], homes, workload, target)
    costs = sorted([(cycles_of(each), *each) for each in stages], reverse=True)
    cycles = sum(cost[0] for cost in costs)
    values = [cycles, len(costs), len(groups), len(prepared), sum(x.launches for x in stages)]
    for cost in [*costs, *[_NO_STAGE] * _DESCRIBED_STAGES][:_DESCRIBED_STAGES]:
        values += cost
    return Features(cycles / _CYCLES_PER_SECOND + _CALL_SECONDS, tuple(values))


def stage_counts(
    groups: list[Group], homes: dict[Buffer, Storage], workload: Workload, target: Target
) -> list[Counts]:
    used = {
        nest: {b: homes.get(b) or Storage.dense(b) for b in (*body.reads, body.outputs[0])}
        for group in groups
        for nest in group.nests.values()
        if (body := nest.stage.body)
    }
    whole = {buffer for each in used.values() for buffer, home in each.items() if not home.site}
    size = sum(_bytes(buffer, workload) for buffer in whole)
    capacities = target.l1_bytes * target.threads, target.l2_bytes * target.threads, target.l3_bytes
    warm_from = sum(size > capacity for capacity in capacities)
    return [
        counts_of(nest, tuple(each.values()), workload, target, warm_from)
        for nest, each in used.items()
    ]


def _bytes(buffer: Buffer, workload: Workload) -> int:
    return math.prod([typical_value(x, workload) for x in buffer.extents]) * buffer.dtype.itemsize
