"""A schedule as numbers, read from its nest summary. Nothing is lowered."""

from typing import NamedTuple

from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.summary import Group
from metasched.schedule.body import Buffer


class Features(NamedTuple):
    """`estimate` is in seconds. `values` describe the whole, then the costliest stages."""

    estimate: float
    values: tuple[float, ...]


def homes_of(groups: list[Group]) -> dict[Buffer, Storage]:
    """Where each computed buffer is stored."""
    carried = {buffer: storage for group in groups for buffer, storage in group.carried.items()}
    return carried | {
        buffer: storage
        for group in groups
        for id, storage in group.storage.items()
        for buffer in group.nests[id].stage.body.outputs
    }
