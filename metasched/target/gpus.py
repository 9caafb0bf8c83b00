"""What the compiler knows of an NVIDIA GPU, and those that can be named without being here."""

from dataclasses import dataclass
from typing import ClassVar

from metasched.target.processors import KIB, MIB

# The same on every GPU from sm_75 on.
WARP = 32
MAX_BLOCK_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_THREAD_REGISTERS = 255
SM_REGISTERS = 1 << 16
VECTOR_BYTES = 16
"""The widest load, and so the alignment of every buffer."""


@dataclass(frozen=True, slots=True)
class Gpu:
    """`name` goes into stored keys. `sm` is the compute capability times ten.

    `shared_bytes` is the most that one block may have. `bandwidth` is in bytes a second.
    `ordinal` is the device's number on this machine, if it was detected there.
    """

    kind: ClassVar[str] = "cuda"

    name: str
    sm: int
    multiprocessors: int
    sm_threads: int
    sm_blocks: int
    shared_bytes: int
    l2_bytes: int
    hertz: float
    bandwidth: float
    ordinal: int | None = None

    @property
    def vector_bytes(self) -> int:
        return VECTOR_BYTES

    @property
    def float_lanes(self) -> int:
        """The float32 multiply-adds that one multiprocessor starts in a cycle."""
        return 64 if self.sm <= 80 else 128

    @property
    def warp_product_cycles(self) -> float:
        """How long one `mma.sync` takes a multiprocessor's tensor cores, by the product's peak."""
        if self.sm in (86, 89, 120):
            return 8
        return 2 if self.sm < 90 else 1.6


# Limits are the architecture's. Counts and rates are those of the product in the comment.
DESCRIBED_GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("sm_75", 75, 40, 1024, 16, 64 * KIB, 4 * MIB, 1.59e9, 0.32e12),  # T4
        Gpu("sm_80", 80, 108, 2048, 32, 163 * KIB, 40 * MIB, 1.41e9, 1.56e12),  # A100
        Gpu("sm_86", 86, 82, 1536, 16, 99 * KIB, 6 * MIB, 1.7e9, 0.94e12),  # RTX 3090
        Gpu("sm_87", 87, 16, 1536, 16, 163 * KIB, 4 * MIB, 1.3e9, 0.2e12),  # Jetson AGX Orin
        Gpu("sm_89", 89, 128, 1536, 24, 99 * KIB, 72 * MIB, 2.52e9, 1.01e12),  # RTX 4090
        Gpu("sm_90", 90, 132, 2048, 32, 227 * KIB, 50 * MIB, 1.98e9, 3.35e12),  # H100
        Gpu("sm_100", 100, 148, 2048, 32, 227 * KIB, 126 * MIB, 1.96e9, 8e12),  # B200
        Gpu("sm_103", 103, 148, 2048, 32, 227 * KIB, 126 * MIB, 2.03e9, 8e12),  # B300
        Gpu("sm_110", 110, 20, 1536, 24, 227 * KIB, 32 * MIB, 1.57e9, 0.27e12),  # Jetson Thor
        Gpu("sm_120", 120, 170, 1536, 24, 99 * KIB, 96 * MIB, 2.41e9, 1.79e12),  # RTX 5090
    )
}
