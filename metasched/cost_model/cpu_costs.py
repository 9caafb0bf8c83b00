"""What each thing that the estimate counts costs on a processor.

`make calibrate` measures these on the machine at hand, and prints them beside the row in use.
"""

from dataclasses import dataclass

from metasched.target.target import Target


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class CpuCosts:
    """Cycles are throughputs, the time for one of many independent events, unless noted."""

    hertz: float
    call_seconds: float
    """A call from Python of a kernel that does nothing."""

    arithmetic_cycles: float
    """One vector instruction."""
    chained_cycles: float
    """The latency of a step that needs the total of the step before."""
    shuffle_cycles: float
    """One vector that is read with a short stride, or transposed in registers."""
    load_cycles: float
    """One vector or scalar from the first cache."""
    straddle_cycles: float
    """What a load adds by crossing a cache line."""
    prefetch_cycles: float
    gathered_lane_cycles: float
    """One lane of a gather or a scatter."""
    spill_cycles: float
    """One update of a total that has no register."""
    border_load_cycles: float
    """What a load adds by testing its indices, at the edge of inlined padding."""
    store_cycles: float
    tile_end_cycles: float
    """One instruction of those that merge, fold and finish a tile's totals."""
    iteration_cycles: float
    """One iteration of the innermost loop that is not unrolled."""
    loop_entry_cycles: float
    """Entering and leaving that loop."""
    tail_exponent: float
    """Where tiles cover n times the points, tails divide their work by n to this power."""
    issue_interference: float
    """The share of arithmetic, loads and latency that adds to the longest of the three."""

    l1_fill_bytes_per_cycle: float
    """The rate at which misses of the first cache are served, and likewise below."""
    l2_fill_bytes_per_cycle: float
    l3_fill_bytes_per_cycle: float
    unforeseen_bytes_per_cycle: float
    """It adds to the time of those misses of the second cache that no `prefetch` covers."""
    lone_stream_bytes_per_cycle: float
    """It adds to the time of reading memory in one sequence. Several sequences share it."""
    stream_start_cycles: float
    """Until the prefetcher follows a new sequence in the third cache."""
    memory_start_ratio: float
    """How many times that a sequence in memory adds."""
    prefetched_streams: int
    """How many sequences the prefetcher follows at once."""
    way_bytes: int
    """Addresses this far apart compete for one set of a cache."""
    usable_cache_share: float
    """How much of a cache a loop may fill and still find its data in the next iteration."""
    memory_interference: float
    """The share of the shorter of computing and fetching that the longer does not hide."""

    launch_cycles: float
    """Starting the threads of a parallel loop, and waiting for them."""
    straggling_tasks: float
    """How long threads wait for the last one, in tasks."""


# These are rounded, and only partly follow a fit to timings of sampled schedules with AVX2 and
# AVX-512. The closer fit chose worse schedules for the workloads that it had not seen.
_WIDE_X86 = CpuCosts(
    hertz=3e9,
    call_seconds=1e-6,
    arithmetic_cycles=0.5,
    chained_cycles=3,
    shuffle_cycles=3,
    load_cycles=0.5,
    straddle_cycles=0.5,
    prefetch_cycles=0.5,
    gathered_lane_cycles=1.5,
    spill_cycles=1.5,
    border_load_cycles=2.5,
    store_cycles=0.5,
    tile_end_cycles=0.5,
    iteration_cycles=0.3,
    loop_entry_cycles=5,
    tail_exponent=0.8,
    issue_interference=0.15,
    l1_fill_bytes_per_cycle=96,
    l2_fill_bytes_per_cycle=48,
    l3_fill_bytes_per_cycle=8,
    unforeseen_bytes_per_cycle=100,
    lone_stream_bytes_per_cycle=10,
    stream_start_cycles=15,
    memory_start_ratio=3,
    prefetched_streams=12,
    way_bytes=4096,
    usable_cache_share=0.8,
    memory_interference=0.4,
    launch_cycles=3000,
    straggling_tasks=0.1,
)

# A family is the bytes of a vector and the number of vector registers.
_BY_FAMILY = {
    (32, 16): _WIDE_X86,  # AVX and AVX2
    (64, 32): _WIDE_X86,  # AVX-512
    (16, 16): _WIDE_X86,  # SSE, which has no measurements of its own
    (16, 32): _WIDE_X86,  # NEON, which has none either
}


def cpu_costs(target: Target) -> CpuCosts:
    return _BY_FAMILY[target.vector_bytes, target.vector_registers]
