"""Keeping the stages of a step inside the tile of the state that their thread carries.

A split that does not divide the tile widens its producers' regions by the overhang. Elsewhere they
just compute those points too. Here they would read another tile's state, so they stop at the end.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress

from metasched.errors import ScheduleError
from metasched.ir.algebra import index
from metasched.ir.nodes import Node
from metasched.schedule.analysis.nest import Nest, NestLoop, Region, Window
from metasched.schedule.analysis.tiles import finished_tile
from metasched.schedule.body import Buffer
from metasched.schedule.state import Site, StageState


class OwnTile:
    """Of a recurrence, whose single steps run at `step`."""

    def __init__(self, loop: Nest, step: Site) -> None:
        self._step = step
        self._windows: dict[int, Window] = {}
        with suppress(ScheduleError):  # `carry_of` says what is wrong with such loops.
            self._windows = finished_tile(loop, step.loop)
        # For each stage, the variables that stay inside the tile, each with the tile's axis.
        point = loop.stage.body.point
        self._inside: dict[int, dict[Node, int]] = {
            loop.stage.id: {point[axis]: axis for axis in self._windows if axis > 0}
        }

    def confined(
        self, stage: StageState, region: Region, outer: Sequence[NestLoop], readers: Sequence[Nest]
    ) -> Region:
        """The region without its overhang. Each of the stage's readers must have had its turn."""
        if stage.is_cooperative or all(loop.site != self._step for loop in outer):
            return region
        body, windows = stage.body, list(region)
        inside = self._inside[stage.id] = {}
        for position, (variable, window) in enumerate(zip(body.point, region, strict=True)):
            axis = self.axis_read(body.outputs, position, readers)
            if axis is None or (body.form and variable in body.form.whole_axes):
                continue
            inside[variable] = axis
            end = index.add(self._windows[axis].base, self._windows[axis].width)
            if index.subtract(end, index.add(window.base, window.width)).lo < 0:
                windows[position] = window._replace(limits=(end,))
        return tuple(windows)

    def axis_read(
        self, buffers: Collection[Buffer], position: int, readers: Sequence[Nest]
    ) -> int | None:
        """The tile's axis, if every subscript at that position is a variable that stays in it."""
        axes = {
            self._inside.get(reader.stage.id, {}).get(load.args[position])
            for reader in readers
            for load in reader.stage.body.loads
            if load.source in buffers
        }
        return axes.pop() if len(axes) == 1 else None
