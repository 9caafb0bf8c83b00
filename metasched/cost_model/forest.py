"""Trees that XGBoost has grown, as arrays.

NumPy walks them, since importing XGBoost takes longer than a whole compile may.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from metasched.cost_model.features import Features, Parts
from metasched.lazy import cached_property

DEPTH = 5
INNER_NODES = 2**DEPTH - 1


@dataclass(frozen=True, eq=False)
class Forest:
    """For a part of a schedule, it gives the logarithm of the estimate's correction.

    A row of the arrays is one complete tree, level by level. A node compares the value at its
    position in `names`, and goes right unless that is below its threshold. `processors` are
    LLVM's names of those on which it was trained.
    """

    names: tuple[str, ...]
    positions: NDArray[np.int16]
    thresholds: NDArray[np.float32]
    leaves: NDArray[np.float32]
    processors: tuple[str, ...] = ()

    @classmethod
    def empty(cls, names: Sequence[str]) -> Self:
        """It leaves the estimate as it is."""
        nodes = np.zeros((0, INNER_NODES), np.float32)
        leaves = np.zeros((0, INNER_NODES + 1), np.float32)
        return cls(tuple(names), nodes.astype(np.int16), nodes, leaves)

    @classmethod
    def of_booster(cls, booster: Any, names: Sequence[str]) -> Self:
        """Its trees are at most `DEPTH` deep."""
        model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
        positions = np.zeros((len(model["trees"]), INNER_NODES), np.int16)
        numbers = np.zeros((len(model["trees"]), 2 * INNER_NODES + 1), np.float32)
        for row, tree in enumerate(model["trees"]):
            # A leaf above the last level is repeated below itself, so both ways lead to its value.
            sources = [0]
            for node in range(INNER_NODES):
                source = sources[node]
                children = tree["left_children"][source], tree["right_children"][source]
                sources += [source] * 2 if children[0] < 0 else children
            positions[row] = [tree["split_indices"][each] for each in sources[:INNER_NODES]]
            numbers[row] = [tree["split_conditions"][each] for each in sources]
        thresholds, leaves = np.split(numbers, [INNER_NODES], axis=1)
        return cls(tuple(names), positions, thresholds.copy(), leaves.copy())

    def predict(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """For each row, the sum of the leaves that it reaches."""
        row_starts = np.arange(len(rows))[:, None] * rows.shape[1]
        tree = np.arange(len(self.leaves))
        node = np.zeros((len(rows), len(tree)), np.intp)
        for _ in range(DEPTH):
            at = tree * INNER_NODES + node
            compared = rows.take(row_starts + self.positions.take(at))
            node = 2 * node + 1 + (compared >= self.thresholds.take(at))
        sums: NDArray[np.float32] = self.leaves[tree, node - INNER_NODES].sum(axis=1)
        return sums

    def seconds_of(self, parts: Parts) -> NDArray[np.float64]:
        seconds: NDArray[np.float64] = parts.seconds * np.exp(self.predict(parts.values))
        return seconds

    def times(self, schedules: Sequence[Features]) -> NDArray[np.float64]:
        """Their corrected estimates."""
        parts = Parts(schedules)
        return parts.times(self.seconds_of(parts))

    def scaled(self, factor: float) -> Self:
        return replace(self, leaves=self.leaves * np.float32(factor))

    def followed_by(self, other: Self) -> Self:
        """Both corrections together."""
        return replace(
            self,
            positions=np.concatenate([self.positions, other.positions]),
            thresholds=np.concatenate([self.thresholds, other.thresholds]),
            leaves=np.concatenate([self.leaves, other.leaves]),
        )

    def to_bytes(self) -> bytes:
        """The arrays, one after the other, in little-endian order."""
        arrays = (
            self.positions.astype("<i2"),
            self.thresholds.astype("<f4"),
            self.leaves.astype("<f4"),
        )
        return b"".join(each.tobytes() for each in arrays)

    @cached_property
    def digest(self) -> str:
        return sha256(repr(self.names).encode() + self.to_bytes()).hexdigest()
