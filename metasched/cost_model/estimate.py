"""The analytic estimate of one stage's cycles.

The weights are rounded, and only partly follow a fit to timings of sampled schedules with AVX2 and
AVX-512. The closer fit chose worse schedules for the workloads that it had not seen.
"""

from metasched.cost_model.counts import Counts


def cycles_of(c: Counts) -> float:
    """Arithmetic, loads, waiting and memory overlap, but not fully. The rest adds to them."""
    arithmetic = 0.5 * c.arithmetic + 3 * c.shuffled
    loads = 0.5 * (c.vector_loads + c.scalar_loads + c.straddling + c.prefetches) + 1.5 * c.spills
    issue = (arithmetic, loads + 1.5 * c.gathered_lanes, 3 * c.chained)
    compute = max(issue) + 0.15 * sum(issue) + 0.5 * (c.stores + c.tile_ends)
    compute += 2.5 * c.border_loads + 0.3 * c.iterations + 5 * c.loop_entries
    memory = c.l1_bytes / 96 + c.l2_bytes / 48 + c.l3_bytes / 8 + 15 * c.stream_starts
    memory += c.unforeseen_bytes / 100 + c.lone_stream_bytes / 10
    waiting = 1 + 0.1 / max(c.tasks * c.thread_share, 1) * (c.launches > 0)
    return (max(compute, memory) + 0.4 * min(compute, memory)) * waiting + 3000 * c.launches + 1
