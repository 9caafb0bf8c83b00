"""Trees that XGBoost has grown, as arrays.

NumPy walks them, since importing XGBoost takes longer than a whole compile may.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True, eq=False)
class Forest:
    """A row of the arrays is one complete tree, level by level.

    A node compares the value at its position in `names`, and goes right unless that is below its
    threshold.
    """

    names: NDArray[np.str_]
    positions: NDArray[np.int16]
    thresholds: NDArray[np.float32]
    leaves: NDArray[np.float32]

    def predict(self, rows: Sequence[Sequence[float]] | NDArray[Any]) -> NDArray[np.float32]:
        """For each row, the sum of the leaves that it reaches."""
        trees, inner = self.positions.shape
        values = np.asarray(rows, np.float32).reshape(-1, len(self.names))
        row_starts = np.arange(len(values))[:, None] * len(self.names)
        tree = np.arange(trees)
        node = np.zeros((len(values), trees), np.intp)
        for _ in range(inner.bit_length()):
            at = tree * inner + node
            compared = values.take(row_starts + self.positions.take(at))
            node = 2 * node + 1 + (compared >= self.thresholds.take(at))
        sums: NDArray[np.float32] = self.leaves[tree, node - inner].sum(axis=1)
        return sums

    @classmethod
    def of_booster(cls, booster: Any, names: Sequence[str], depth: int, scale: float = 1) -> Self:
        """Its trees are at most `depth` deep. Each leaf is multiplied by `scale`."""
        trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"][
            "trees"
        ]
        inner = 2**depth - 1
        positions = np.zeros((len(trees), inner), np.int16)
        numbers = np.zeros((len(trees), 2 * inner + 1), np.float32)
        for row, tree in enumerate(trees):
            # A leaf above the last level is repeated below itself, so both ways lead to its value.
            sources = [0]
            for node in range(inner):
                children = (
                    tree["left_children"][sources[node]],
                    tree["right_children"][sources[node]],
                )
                sources += [sources[node]] * 2 if children[0] < 0 else children
            positions[row] = [tree["split_indices"][each] for each in sources[:inner]]
            numbers[row] = [tree["split_conditions"][each] for each in sources]
        leaves = numbers[:, inner:] * np.float32(scale)
        return cls(np.array(names), positions, numbers[:, :inner].copy(), leaves)

    def save(self, path: Path) -> None:
        np.savez_compressed(path, **{each.name: getattr(self, each.name) for each in fields(self)})

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path, allow_pickle=False) as arrays:
            return cls(**arrays)
