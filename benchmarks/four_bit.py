"""Products with constant weights of 4 bits, in groups of 32 with float32 scales."""

from dataclasses import dataclass

import metasched as ms

GROUP_SIZE = 32


@dataclass(frozen=True, slots=True)
class FourBit:
    """`level` is ONNX Runtime's `accuracy_level`: 0 keeps the rows in floats, and 4 rounds them."""

    rows: int
    columns: int
    depth: int
    level: int
    zero_points: bool = False

    def __call__(self) -> ms.Workload:
        return ms.Workload.from_op(
            "quantized_dense",
            batch=self.rows,
            in_features=self.depth,
            out_features=self.columns,
            group_size=GROUP_SIZE,
            zero_points=self.zero_points,
            int8_activations=self.level == 4,
        )


FOUR_BIT = {
    # 126 MB, which is beyond the caches.
    "four-bit-one-row": FourBit(1, 49152, 4096, level=4),
    "four-bit-one-row-float": FourBit(1, 49152, 4096, level=0),
    "four-bit-64": FourBit(64, 4096, 4096, level=4),
    "four-bit-64-float": FourBit(64, 4096, 4096, level=0),
    "four-bit-256": FourBit(256, 1536, 576, level=4),
    "four-bit-256-float": FourBit(256, 1536, 576, level=0),
    "four-bit-primes": FourBit(67, 1021, 1500, level=4, zero_points=True),
    "four-bit-primes-float": FourBit(67, 1021, 1500, level=0, zero_points=True),
}
