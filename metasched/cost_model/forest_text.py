"""A forest as JSON, which holds names and numbers and never code."""

import base64
import json
from typing import Any, NamedTuple

import numpy as np

from metasched.cost_model.forest import INNER_NODES, Forest

FORMAT = 1
MOST_CHARACTERS = 1 << 20

_TREE_BYTES = 2 * INNER_NODES + 4 * INNER_NODES + 4 * (INNER_NODES + 1)
# Of all trees together. Beyond it, a corrected estimate could overflow.
_LARGEST_CORRECTION = 60


class UnreadableModelError(ValueError):
    """Its text says why, and completes the words "the model"."""


class StoredForest(NamedTuple):
    """`base` is the digest of the forest whose errors this one corrects."""

    forest: Forest
    base: str


def to_text(forest: Forest, base: Forest) -> str:
    document = {
        "format": FORMAT,
        "base": base.digest,
        "digest": forest.digest,
        "processors": forest.processors,
        "names": forest.names,
        "trees": base64.b64encode(forest.to_bytes()).decode(),
    }
    return json.dumps(document, indent=1) + "\n"


def from_text(text: str) -> StoredForest:
    if len(text) > MOST_CHARACTERS:
        raise UnreadableModelError(f"has over {MOST_CHARACTERS} characters")
    try:
        document = json.loads(text)
        stored = _decoded(document) if document["format"] == FORMAT else None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise UnreadableModelError("is damaged") from None
    if stored is None:
        raise UnreadableModelError("is in another release's format")
    return stored


def _decoded(document: dict[str, Any]) -> StoredForest:
    packed = base64.b64decode(document["trees"], validate=True)
    trees = len(packed) // _TREE_BYTES
    nodes = trees * INNER_NODES
    forest = Forest(
        tuple(document["names"]),
        np.frombuffer(packed[: 2 * nodes], "<i2").reshape(trees, INNER_NODES),
        np.frombuffer(packed[2 * nodes : 6 * nodes], "<f4").reshape(trees, INNER_NODES),
        np.frombuffer(packed[6 * nodes :], "<f4").reshape(trees, INNER_NODES + 1),
        tuple(document["processors"]),
    )
    reads_its_values = np.all((forest.positions >= 0) & (forest.positions < len(forest.names)))
    largest = np.abs(forest.leaves).max(axis=1).sum(dtype=np.float64)
    if not (forest.digest == document["digest"] and reads_its_values):
        raise ValueError
    if not largest < _LARGEST_CORRECTION:
        raise ValueError
    return StoredForest(forest, document["base"])
