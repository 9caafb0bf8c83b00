"""Shapes that must be the same, though their open sizes may have other names."""

from collections.abc import Sequence

from metasched.ir.open_sizes import Size
from metasched.model.graph.assumptions import equal, may_be_equal


def fits(shape: Sequence[Size], wanted: Sequence[Size]) -> bool:
    """False if they never are. Otherwise the graph takes only the sizes at which they are."""
    if len(shape) != len(wanted) or not all(map(may_be_equal, shape, wanted)):
        return False
    for given, size in zip(shape, wanted, strict=True):
        equal(given, size)
    return True
