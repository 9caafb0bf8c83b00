"""A schedule as numbers, read from its nest summary. Nothing is lowered."""

from typing import NamedTuple

from metasched.cost_model.estimate import StageCost, stage_cost
from metasched.cost_model.gpu_estimate import KernelCost, kernel_cost
from metasched.ir.workload import Workload
from metasched.schedule.body import Buffer
from metasched.schedule.constants import constant_groups
from metasched.schedule.summary import Group, Storage
from metasched.target.target import Target

_CYCLES_PER_SECOND = 3e9
_CALL_SECONDS = 1e-6
_DESCRIBED_STAGES = 3
_DESCRIBED_KERNELS = 2
_NO_KERNEL = (0.0,) * len(KernelCost._fields)
_NO_STAGE = (0.0,) * len(StageCost._fields)


class Features(NamedTuple):
    """`estimate` is in seconds. `values` describe the whole, then the costliest stages."""

    estimate: float
    values: tuple[float, ...]


def features_of(groups: list[Group], workload: Workload, target: Target) -> Features:
    homes = {
        buffer: storage
        for group in groups
        for id, storage in group.storage.items()
        for buffer in group.nests[id].stage.body.outputs
    }
    prepared = constant_groups(groups)
    if target.kind == "cuda":
        return _on_a_gpu([g for g in groups if g not in prepared], homes, workload, target)
    costs = []
    for nest in (nest for g in groups if g not in prepared for nest in g.nests.values()):
        buffers = (*nest.stage.body.reads, nest.stage.body.outputs[0])
        storages = tuple(homes.get(buffer) or Storage.dense(buffer) for buffer in buffers)
        costs.append(stage_cost(nest, storages, workload, target))
    costs.sort(reverse=True)
    cycles = sum(cost.cycles for cost in costs)
    values = [cycles, len(costs), len(groups), len(prepared), sum(cost.launches for cost in costs)]
    for cost in [*costs, *[_NO_STAGE] * _DESCRIBED_STAGES][:_DESCRIBED_STAGES]:
        values += cost
    return Features(cycles / _CYCLES_PER_SECOND + _CALL_SECONDS, tuple(values))


def _on_a_gpu(
    groups: list[Group], homes: dict[Buffer, Storage], workload: Workload, target: Target
) -> Features:
    costs = sorted((kernel_cost(g, homes, workload, target.gpu) for g in groups), reverse=True)
    microseconds = sum(cost.microseconds for cost in costs)
    values = [microseconds, len(costs)]
    for cost in [*costs, *[_NO_KERNEL] * _DESCRIBED_KERNELS][:_DESCRIBED_KERNELS]:
        values += cost
    return Features(microseconds * 1e-6, tuple(values))
