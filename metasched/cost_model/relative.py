"""A processor's counts in units that carry over between workloads and machines.

Events are counted per estimated cycle, so a workload's size drops out. Footprints are shares of the
target's caches, and tiles of its registers.
"""

from collections.abc import Sequence

from metasched.cost_model.counts import Counts
from metasched.target.target import Target

_EVENTS = Counts._fields[: Counts._fields.index("thread_share")]
_WHOLE = (
    *("cycles", "stages", "groups", "prepared_groups", "data_of_l1", "data_of_l2", "data_of_l3"),
    *("threads", "vector_bytes", "registers"),
)
_TILES = (
    *("share_of_cycles", "tasks_per_thread", "thread_balance", "overshoot", "lane_use", "vectors"),
    *("rows", "totals_of_registers", "tile_of_registers", "unrolled_terms", "unrolled_vectors"),
    *("run_length", "inner_extent", "tiles_per_block", "reduce_blocks", "cycles_per_entry"),
    *("local_of_l1", "local_of_l2", "tile_of_l1", "block_of_l1", "block_of_l2", "task_of_l2"),
    *("packed_operands", "prefetch_distance"),
)
_DESCRIBED_STAGES = 2
_NO_STAGE = [0.0] * (len(_EVENTS) + len(_TILES))

NAMES = (
    *_WHOLE,
    *_EVENTS,
    *(f"stage{n}.{name}" for n in range(_DESCRIBED_STAGES) for name in (*_EVENTS, *_TILES)),
)
"""Of the values, in order. A stored model serves only the names that it was trained on."""


def relative_values(
    stages: Sequence[tuple[float, Counts]],
    groups: int,
    prepared_groups: int,
    data_bytes: float,
    target: Target,
) -> tuple[float, ...]:
    """The whole, its events, and then its costliest stages. Each stage comes with its cycles."""
    cycles = sum([own for own, _ in stages])
    capacities = target.l1_bytes * target.threads, target.l2_bytes * target.threads, target.l3_bytes
    values = [cycles, len(stages), groups, prepared_groups]
    values += [data_bytes / max(capacity, 1) for capacity in capacities]
    values += [target.threads, target.vector_bytes, target.vector_registers]
    events = zip(*[counts[: len(_EVENTS)] for _, counts in stages], strict=True)
    values += [sum(each) / cycles for each in events] or [0.0] * len(_EVENTS)
    costliest = sorted(stages, reverse=True)[:_DESCRIBED_STAGES]
    for own, counts in costliest:
        values += [count / own for count in counts[: len(_EVENTS)]]
        values += _tiles(counts, own, cycles, target)
    return (*values, *_NO_STAGE * (_DESCRIBED_STAGES - len(costliest)))


def _tiles(counts: Counts, own_cycles: float, all_cycles: float, target: Target) -> list[float]:
    l1, l2, registers = target.l1_bytes, target.l2_bytes, target.vector_registers
    totals = counts.rows * counts.vectors
    return [
        own_cycles / all_cycles,
        counts.tasks / target.threads,
        counts.thread_share * target.threads,
        counts.overshoot,
        counts.lane_use,
        counts.vectors,
        counts.rows,
        totals / registers,
        (totals + min(counts.rows, counts.vectors) + 1) / registers,
        counts.unrolled_terms,
        totals * counts.unrolled_terms,
        counts.run_length,
        counts.inner_extent,
        counts.tiles_per_block,
        counts.reduce_blocks,
        own_cycles / max(counts.entries * counts.thread_share, 1),
        counts.local_bytes / l1,
        counts.local_bytes / l2,
        counts.tile_footprint / l1,
        counts.block_footprint / l1,
        counts.block_footprint / l2,
        counts.task_footprint / l2,
        counts.packed_operands,
        counts.prefetch_distance,
    ]
