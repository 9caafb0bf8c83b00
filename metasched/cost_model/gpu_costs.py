"""What each thing that the estimate counts costs on a GPU.

None of these has been measured, and `make calibrate` does not measure them. What is wrong with
them, the learned model makes up for. Clocks, sizes and bandwidths are in `target/gpus.py`.
"""

from dataclasses import dataclass

from metasched.target.gpus import Gpu


@dataclass(frozen=True, slots=True, kw_only=True)
class GpuCosts:
    """Rates and sizes are those of one multiprocessor. Waits are those of one warp."""

    launch_microseconds: float
    block_start_cycles: float
    instructions_per_cycle: float
    """Each is one warp's."""
    wide_arithmetic_ratio: float
    """The instructions that arithmetic on 8 bytes counts as."""

    instruction_wait_cycles: float
    global_wait_cycles: float
    shared_wait_cycles: float
    barrier_wait_cycles: float
    shuffle_wait_cycles: float
    piece_wait_cycles: float
    """Fetching another warp's part of a shared reduction."""
    double_buffer_wait_share: float
    """What is left of the wait for a copy that is fetched one step ahead."""

    atomic_cycles: float
    """How long an atomic update keeps its sector of the L2 cache from the next one."""

    l1_bytes: int
    l2_bytes_per_cycle: float
    usable_l2_share: float
    """How much of the L2 cache data may fill and still be found again."""

    unit_interference: float
    """The share of all units' time that adds to the busiest one's."""
    wait_interference: float
    """The share of the shorter of working and waiting that the longer does not hide."""
    memory_interference: float
    """The same, for computing and for reading the device's memory."""


# A family is known by its first compute capability, times ten, and lasts until the next one.
_BY_FAMILY = {
    0: GpuCosts(
        launch_microseconds=2,
        block_start_cycles=40,
        instructions_per_cycle=4,
        wide_arithmetic_ratio=2,
        instruction_wait_cycles=2,
        global_wait_cycles=400,
        shared_wait_cycles=25,
        barrier_wait_cycles=30,
        shuffle_wait_cycles=30,
        piece_wait_cycles=4,
        double_buffer_wait_share=0.25,
        atomic_cycles=4,
        l1_bytes=128 << 10,
        l2_bytes_per_cycle=24,
        usable_l2_share=0.5,
        unit_interference=0.15,
        wait_interference=0.3,
        memory_interference=0.1,
    ),
}


def gpu_costs(gpu: Gpu) -> GpuCosts:
    return _BY_FAMILY[max(first for first in _BY_FAMILY if first <= gpu.sm)]
