"""Top-k and sorts. Each gives values and indices, the best first."""

from dataclasses import dataclass

import metasched as ms


@dataclass(frozen=True)
class TopK:
    """Along the last axis. Without `k`, it is a stable sort, in ascending order."""

    shape: tuple[int, ...]
    k: int | None = None
    dtype: str = "float32"

    def __call__(self) -> ms.Workload:
        x, largest = ms.placeholder(self.shape, self.dtype), self.k is not None
        return ms.Workload([x], ms.top_k(self.shape, lambda *at: x[at], self.k, largest=largest))


RANKINGS = {
    "top-50": TopK((50_000,), 50),
    "top-300": TopK((8400 * 80,), 300),
    # NumPy and PyTorch give ties in any order, and these data have none among the best.
    "top-2000": TopK((500_009,), 2000, "int32"),
    "top-10-rows": TopK((67, 20_011), 10),
    "top-2-of-8": TopK((10_000, 8), 2),
    "top-4-of-32": TopK((10_000, 32), 4),
    "sort-long": TopK((1_000_000,)),
    "sort-rows": TopK((127, 4001)),
    "sort-short-rows": TopK((10_000, 32)),
    "sort-int64": TopK((200_003,), dtype="int64"),
}
