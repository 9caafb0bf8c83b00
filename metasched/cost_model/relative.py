"""A CPU's stage as a row of values, in units that carry over between workloads and machines.

Events are counted per estimated cycle, so the workload's size drops out.
"""

from collections.abc import Sequence

from metasched.cost_model import traits
from metasched.cost_model.counts import Counts
from metasched.target.target import Target

_EVENTS = Counts._fields[: Counts._fields.index("thread_share")]
_WHOLE = (
    *("stages", "groups", "data_of_l1", "data_of_l2", "data_of_l3"),
    *("threads", "vector_bytes", "registers"),
)

NAMES = ("cycles", "share_of_cycles", *_EVENTS, *traits.NAMES, *_WHOLE)
"""Of the values, in order. A stored model serves only the names that it was trained on."""


def relative_rows(
    stages: Sequence[tuple[float, Counts]], groups: int, data_bytes: float, target: Target
) -> list[list[float]]:
    """Each stage comes with its cycles."""
    all_cycles = sum([cycles for cycles, _ in stages])
    capacities = target.l1_bytes * target.threads, target.l2_bytes * target.threads, target.l3_bytes
    whole = [len(stages), groups, *[data_bytes / max(capacity, 1) for capacity in capacities]]
    whole += [target.threads, target.vector_bytes, target.vector_registers]
    rows = []
    for cycles, counts in stages:
        events = [getattr(counts, name) / cycles for name in _EVENTS]
        rows.append([cycles, cycles / all_cycles, *events, *counts.traits, *whole])
    return rows
