"""A processor's schedule as numbers: its estimate, and the counts of its stages."""

from metasched.cost_model.counts import Counts, counts_of
from metasched.cost_model.cpu_costs import CpuCosts, cpu_costs
from metasched.cost_model.estimate import cycles_of, seconds_of
from metasched.cost_model.features import Features, homes_of
from metasched.cost_model.rankings import first_rank_only, with_method
from metasched.cost_model.relative import NAMES, relative_rows
from metasched.cost_model.scatters import phases_of, with_partitions
from metasched.cost_model.skipping import bounding_constraints
from metasched.cost_model.windows import running_shares, shares_around
from metasched.schedule.analysis.constants import constant_groups
from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.summary import Group
from metasched.schedule.analysis.work import buffer_bytes
from metasched.schedule.body import Body, Buffer
from metasched.schedule.forms.ranking import Ranking
from metasched.schedule.forms.scatter import ScatterForm, starts_in_place
from metasched.target.target import Target
from metasched.workload import Workload


def cpu_features(groups: list[Group], workload: Workload, target: Target) -> Features:
    costs = cpu_costs(target)
    counts, data_bytes = _counts_and_bytes(groups, workload, target, costs)
    stages = [(cycles_of(each, costs), each) for each in counts]
    rows = relative_rows(stages, len(groups), data_bytes, target)
    parts = [(cycles / costs.hertz, row) for (cycles, _), row in zip(stages, rows, strict=True)]
    estimate = seconds_of(sum([cycles for cycles, _ in stages]), costs)
    return Features.of(estimate, parts, len(NAMES))


def stage_counts(
    groups: list[Group], workload: Workload, target: Target, costs: CpuCosts
) -> list[Counts]:
    """Of the stages that run at each call. Those that read only constants run once, before."""
    return _counts_and_bytes(groups, workload, target, costs)[0]


def _counts_and_bytes(
    groups: list[Group], workload: Workload, target: Target, costs: CpuCosts
) -> tuple[list[Counts], float]:
    """With the size of the whole arrays that those stages use."""
    homes, prepared = homes_of(groups), constant_groups(groups)
    nests = [nest for group in groups if group not in prepared for nest in group.nests.values()]
    used = {nest: _storages(nest.stage.body, homes) for nest in nests}
    whole = {buffer for each in used.values() for buffer, home in each.items() if not home.site}
    size = sum(buffer_bytes(buffer, workload) for buffer in whole)
    capacities = target.l1_bytes * target.threads, target.l2_bytes * target.threads, target.l3_bytes
    warm_from = sum(size > capacity for capacity in capacities)
    shares = {k: v for group in groups for k, v in running_shares(group, workload).items()}
    masks, counts = bounding_constraints(nests), []
    for nest, storages in used.items():
        stored, running = tuple(storages.values()), shares_around(nest, shares)
        mask = masks[nest.stage.id]
        form = nest.stage.body.form
        if isinstance(form, ScatterForm):
            for phase in phases_of(nest)[starts_in_place(nest.stage.body) :]:
                stored = tuple(_storages(phase.stage.body, homes).values())
                own = counts_of(phase, stored, workload, target, costs, warm_from, running, ())
                counts.append(own)
            counts[-1] = with_partitions(own, nest, workload)
            continue
        counted = first_rank_only(nest, form) if isinstance(form, Ranking) else nest
        own = counts_of(counted, stored, workload, target, costs, warm_from, running, mask)
        if isinstance(form, Ranking):
            own = with_method(own, nest, workload, target, costs, running)
        counts.append(own)
    return counts, size


def _storages(body: Body, homes: dict[Buffer, Storage]) -> dict[Buffer, Storage]:
    buffers = (*body.reads, body.outputs[0])
    return {buffer: homes.get(buffer) or Storage.dense(buffer) for buffer in buffers}
