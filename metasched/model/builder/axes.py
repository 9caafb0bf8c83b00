"""Axes that may count from the end."""

from collections.abc import Iterable

from metasched.errors import ModelError


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> list[int]:
    return [axis_of(each, rank) for each in axes]


def distinct_axes_of(axes: Iterable[int], rank: int) -> list[int]:
    listed = axes_of(axes, rank)
    if len(set(listed)) < len(listed):
        raise ModelError(f"its axes {listed} name one twice")
    return listed
