"""Spending one slice of a model's budget on one workload, for `tune_model` or for a worker."""

from metasched.planning.plan import Findings, Task
from metasched.record import ALONE, IN_MODEL, Conditions
from metasched.search.budget import Budget
from metasched.search.inherited import ranked_or_inherited
from metasched.search.progress import Progress
from metasched.search.slices import Report, Slices
from metasched.workload import Workload


def search_slice(
    slices: Slices, task: Task, workload: Workload, budget: Budget, report: Report
) -> Findings:
    """Its reports count from its own start. For `Task.DIRECT`, pass the form without Winograd."""
    if task is Task.OTHER_SIZES:
        return _at_other_sizes(slices, workload, budget, report)
    search = slices.search(slices.space_of(workload), budget, report)
    first = next((each.latency for each in search.records if each.latency), None)
    return Findings(len(search.records), stored_best(slices, workload), first, search.is_exhausted)


def stored_best(slices: Slices, workload: Workload, conditions: Conditions = ALONE) -> float | None:
    ranked = ranked_or_inherited(slices.store, workload, slices.hardware.target.key, 1, conditions)
    return ranked[0].latency if ranked else None


def _at_other_sizes(slices: Slices, workload: Workload, budget: Budget, report: Report) -> Findings:
    """Its latencies say nothing of the typical sizes."""
    trials = 0

    def count(progress: Progress) -> None:
        nonlocal trials
        if progress.trials:  # Each trial has one report.
            trials += 1
            report(Progress(trials, 0, None, budget.elapsed, 0, progress.target))

    slices.at_other_sizes(workload, IN_MODEL, budget, count)
    return Findings(trials, None)
