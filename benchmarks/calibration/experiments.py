"""Which probes find which costs. Each experiment builds on the findings of those before it."""

from collections.abc import Sequence
from itertools import islice

import metasched as ms
from calibration.fitting import Experiment, Finding, fit, with_values
from calibration.memory_probes import conflict_probes, stream_probes
from calibration.probes import core_probes, thread_probes
from metasched.cost_model.cpu_costs import CpuCosts

_OF_THE_CORE = (
    "arithmetic_cycles",
    "chained_cycles",
    "shuffle_cycles",
    "load_cycles",
    "straddle_cycles",
    "prefetch_cycles",
    "gathered_lane_cycles",
    "spill_cycles",
    "border_load_cycles",
    "store_cycles",
    "tile_end_cycles",
    "iteration_cycles",
    "loop_entry_cycles",
    "issue_interference",
)
_OF_MEMORY = (
    "l1_fill_bytes_per_cycle",
    "l2_fill_bytes_per_cycle",
    "l3_fill_bytes_per_cycle",
    "unforeseen_bytes_per_cycle",
    "lone_stream_bytes_per_cycle",
    "stream_start_cycles",
    "memory_interference",
)
_TRIED_FOR_MEMORY: dict[str, Sequence[float]] = {
    "prefetched_streams": (3, 5, 8, 12, 16, 24, 32, 56),
    "usable_cache_share": (0.5, 0.6, 0.7, 0.8, 0.9, 1.0),
    "memory_start_ratio": (0, 1, 2, 3, 5, 8, 12, 20, 32),
}


def experiments_for(target: ms.Target) -> list[Experiment]:
    """Those on threads are left out if the target has only one."""
    alone = ms.Target(target.hardware_key, threads=1)
    experiments = [
        Experiment(
            list(core_probes(alone)), _OF_THE_CORE, {"tail_exponent": (0, 0.2, 0.4, 0.6, 0.8, 1)}
        ),
        Experiment(
            list(conflict_probes(alone)),
            weights=(),
            tried={"way_bytes": (1024, 2048, 4096, 8192, 16384)},
            adjusted=("load_cycles", "l1_fill_bytes_per_cycle"),
        ),
        Experiment(list(stream_probes(alone)), _OF_MEMORY, _TRIED_FOR_MEMORY),
    ]
    if target.threads > 1:
        probes = list(thread_probes(target, alone))
        weights = "launch_cycles", "straggling_tasks"
        experiments.append(Experiment(probes, weights, adjusted=("chained_cycles",)))
    return experiments


def fit_all(
    experiments: Sequence[Experiment], seconds: Sequence[float], costs: CpuCosts
) -> tuple[CpuCosts, dict[str, Finding]]:
    """`seconds` are those of all probes, in order. `costs` has the right clock and call."""
    findings: dict[str, Finding] = {}
    remaining = iter(seconds)
    for experiment in experiments:
        findings |= fit(experiment, list(islice(remaining, len(experiment.probes))), costs)
        costs = with_values(costs, {name: finding.value for name, finding in findings.items()})
    return costs, findings
