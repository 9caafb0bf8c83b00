"""What a model keeps of its ONNX file, if it may have to be imported again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from metasched.runtime.arrays import Array
from metasched.runtime.engine.weights import kept_on_disk


@dataclass(frozen=True)
class Source:
    """`skeleton` is the `ModelProto`, without the initializers that are among the `weights`."""

    skeleton: bytes
    weights: Mapping[str, Array]
    path: Path | None
    shapes: Mapping[str, Sequence[int] | int]
    winograd: bool

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle brings all the weights into memory."""
        self.__dict__.update(state, weights=kept_on_disk(state["weights"].items()))
