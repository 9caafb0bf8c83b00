"""A GPU's schedule as numbers: its estimate, and the costs of its kernels."""

from metasched.cost_model.features import Features, homes_of
from metasched.cost_model.gpu_estimate import KernelCost, kernel_cost
from metasched.cost_model.gpu_scatters import scatter_cost
from metasched.schedule.analysis.constants import constant_groups
from metasched.schedule.analysis.summary import Group
from metasched.schedule.forms.scatter import scatter_of
from metasched.target.target import Target
from metasched.workload import Workload

NAMES = KernelCost._fields


def gpu_features(groups: list[Group], workload: Workload, target: Target) -> Features:
    homes, prepared = homes_of(groups), constant_groups(groups, on_gpu=True)
    launched = [group for group in groups if group not in prepared]

    def cost_of(group: Group) -> KernelCost:
        if scatter_of(group.nests[group.root].stage.body):
            return scatter_cost(group, workload, target.gpu)
        return kernel_cost(group, homes, workload, target.gpu)

    parts = [(cost.microseconds * 1e-6, cost) for cost in map(cost_of, launched)]
    return Features.of(sum(seconds for seconds, _ in parts), parts, len(NAMES))
