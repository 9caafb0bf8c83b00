"""The analytic estimate of one stage's cycles on a CPU: its counts, weighed by their costs."""

from metasched.cost_model.counts import Counts
from metasched.cost_model.cpu_costs import CpuCosts


def cycles_of(counts: Counts, costs: CpuCosts) -> float:
    """Computing and fetching overlap, but not fully. No stage takes less than a cycle."""
    computing, fetching = _computing(counts, costs), _fetching(counts, costs)
    cycles = max(computing, fetching) + costs.memory_interference * min(computing, fetching)
    if counts.launches:
        own_tasks = max(counts.tasks * counts.thread_share, 1)
        cycles *= 1 + costs.straggling_tasks / own_tasks
    return cycles + costs.launch_cycles * counts.launches + 1


def seconds_of(cycles: float, costs: CpuCosts) -> float:
    """Of a call whose stages take these cycles together."""
    return cycles / costs.hertz + costs.call_seconds


def _computing(counts: Counts, costs: CpuCosts) -> float:
    """Arithmetic, loads and latency overlap, but not fully. The rest adds to them."""
    arithmetic = (
        costs.arithmetic_cycles * counts.arithmetic + costs.shuffle_cycles * counts.shuffled
    )
    loads = (
        costs.load_cycles * (counts.vector_loads + counts.scalar_loads)
        + costs.straddle_cycles * counts.straddling
        + costs.prefetch_cycles * counts.prefetches
        + costs.spill_cycles * counts.spills
        + costs.gathered_lane_cycles * counts.gathered_lanes
    )
    latency = costs.chained_cycles * counts.chained
    return (
        max(arithmetic, loads, latency)
        + costs.issue_interference * (arithmetic + loads + latency)
        + costs.store_cycles * counts.stores
        + costs.tile_end_cycles * counts.tile_ends
        + costs.border_load_cycles * counts.border_loads
        + costs.iteration_cycles * counts.iterations
        + costs.loop_entry_cycles * counts.loop_entries
    )


def _fetching(counts: Counts, costs: CpuCosts) -> float:
    return (
        counts.l1_bytes / costs.l1_fill_bytes_per_cycle
        + counts.l2_bytes / costs.l2_fill_bytes_per_cycle
        + counts.l3_bytes / costs.l3_fill_bytes_per_cycle
        + counts.stream_starts * costs.stream_start_cycles
        + counts.unforeseen_bytes / costs.unforeseen_bytes_per_cycle
        + counts.lone_stream_bytes / costs.lone_stream_bytes_per_cycle
    )
