"""The analytic estimate of one stage's cycles."""

from metasched.cost_model.counts import Counts


def cycles_of(c: Counts) -> float:
    """Arithmetic, loads, waiting and memory overlap, but not fully. The rest adds to them."""
    arithmetic = 0.5 * c.arithmetic + 2 * c.shuffled
    loads = 0.5 * (c.vector_loads + c.scalar_loads + c.straddling + c.prefetches) + 1.5 * c.spills
    issue = (arithmetic, loads + 1.5 * c.gathered_lanes, 4 * c.chained)
    compute = max(issue) + 0.1 * sum(issue) + 0.5 * (c.stores + c.tile_ends)
    compute += 0.3 * c.iterations + 6 * c.loop_entries
    memory = c.l1_bytes / 48 + c.l2_bytes / 24 + c.l3_bytes / 8 + 50 * c.stream_starts
    memory += c.unforeseen_bytes / 100 + c.lone_stream_bytes / 8
    waiting = 1 + 0.1 / max(c.tasks * c.thread_share, 1) * (c.launches > 0)
    return (max(compute, memory) + 0.3 * min(compute, memory)) * waiting + 3000 * c.launches + 1
