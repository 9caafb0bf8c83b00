"""What the compiler knows of a processor, and those that can be named without being here."""

from dataclasses import dataclass
from typing import ClassVar

KIB, MIB = 1 << 10, 1 << 20
LINE_BYTES = 64
"""Of a cache line."""


@dataclass(frozen=True, slots=True)
class Processor:
    """`name` goes into stored keys. L1 and L2 are one core's; L3 is all that one core can reach.

    `missing` lists features to turn off, because LLVM would infer them from `cpu_name` although a
    hypervisor or the operating system hides them.
    """

    kind: ClassVar[str] = "cpu"

    name: str
    architecture: str
    cpu_name: str
    features: frozenset[str]
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int
    missing: frozenset[str] = frozenset()

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16


_V2 = frozenset({"cx16", "popcnt", "sse", "sse2", "sse3", "ssse3", "sse4.1", "sse4.2"})
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_AVX_VNNI = _V3 | {"avxvnni"}
_VNNI = _V4 | {"avx512vnni"}
_BF16 = _VNNI | {"avx512bf16"}
_ALL_VNNI = _BF16 | {"avxvnni"}
_N1 = frozenset({"neon", "fp-armv8", "crc", "lse", "dotprod", "fullfp16"})
_V1 = _N1 | {"bf16", "i8mm", "sve"}

DESCRIBED = {
    processor.name: processor
    for processor in (
        Processor("x86-64-v2", "x86_64", "x86-64-v2", _V2, 32 * KIB, 256 * KIB, 8 * MIB),
        Processor("x86-64-v3", "x86_64", "x86-64-v3", _V3, 32 * KIB, 512 * KIB, 16 * MIB),
        Processor("x86-64-v4", "x86_64", "x86-64-v4", _V4, 32 * KIB, MIB, 32 * MIB),
        # Given these chips' own names, LLVM would use more than the features that are listed.
        Processor("alderlake", "x86_64", "x86-64-v3", _AVX_VNNI, 48 * KIB, 1280 * KIB, 24 * MIB),
        Processor("cascadelake", "x86_64", "x86-64-v4", _VNNI, 32 * KIB, MIB, 32 * MIB),
        Processor("icelake-server", "x86_64", "x86-64-v4", _VNNI, 48 * KIB, 1280 * KIB, 32 * MIB),
        Processor("sapphirerapids", "x86_64", "x86-64-v4", _ALL_VNNI, 48 * KIB, 2 * MIB, 32 * MIB),
        Processor("znver4", "x86_64", "x86-64-v4", _BF16, 32 * KIB, MIB, 32 * MIB),
        Processor("znver5", "x86_64", "x86-64-v4", _ALL_VNNI, 48 * KIB, MIB, 32 * MIB),
        Processor("neoverse-n1", "aarch64", "neoverse-n1", _N1, 64 * KIB, MIB, 32 * MIB),
        Processor("neoverse-v1", "aarch64", "neoverse-v1", _V1, 64 * KIB, MIB, 32 * MIB),
        Processor("neoverse-v2", "aarch64", "neoverse-v2", _V1 | {"sve2"}, 64 * KIB, MIB, 32 * MIB),
    )
}
