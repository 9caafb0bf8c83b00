"""Telling apart schedules by the loops that they run, not by the steps that made them."""

from collections.abc import Hashable

from metasched.ir import index
from metasched.ir.nodes import ONE
from metasched.schedule.nest import Nest
from metasched.schedule.summary import Group


def fingerprint(groups: list[Group]) -> Hashable:
    """Equal for schedules that differ only in loops of one iteration. It holds within a process."""
    return tuple(_of_nest(nest) for group in groups for nest in group.nests.values())


def _of_nest(nest: Nest) -> Hashable:
    stage = nest.stage
    loops = [
        (
            loop.extent,
            loop.thread or loop.kind,
            *(index.stride_of(v, loop.variable) for v in nest.values.values()),
        )
        for loop in nest.loops
        if loop.extent is not ONE
    ]
    around = [loop.extent for loop in nest.outer if loop.extent is not ONE]
    buffers = [buffer.name for buffer in stage.body.outputs + stage.body.reads]
    notes = [note[1:] for note in stage.annotations]
    notes += [(each.buffer.name, (each.axis, each.distance)) for each in stage.prefetches]
    storage = stage.layout, stage.alignment, stage.double_buffered, stage.is_cooperative
    return tuple(buffers), stage.body.size, tuple(around), tuple(loops), storage, tuple(notes)
