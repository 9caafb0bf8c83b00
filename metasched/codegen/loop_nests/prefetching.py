"""Tiles that read the same panel each ask for their share of the next one.

If each asked for all of it, the first would wait for memory, which would idle during the others.
"""

from metasched.integers import ceil_div
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute
from metasched.ir.nodes import ZERO, Load, Node
from metasched.schedule.analysis.nest import ravel_index
from metasched.schedule.analysis.panels import Panel, trips
from metasched.target.processors import LINE_BYTES


def shared_among_tiles(ahead: Node, panel: Panel) -> list[Node]:
    """What to ask for in place of `ahead`, a read of the next panel from flat memory."""
    if not isinstance(ahead, Load) or (step_size := panel.step_size(ahead.args[0])) is None:
        return [ahead]
    inner = panel.steps + panel.unrolled
    start = substitute(ahead.args[0], {loop.variable: ZERO for loop in inner})
    # The read ahead has only passed the first of the panel's strips.
    start = index.shift(start, (step_size - panel.stride(ahead.args[0])) * trips(panel.steps))
    serial = panel.tiles + panel.steps
    step = ravel_index([loop.variable for loop in serial], [loop.extent for loop in serial])
    share = ceil_div(step_size, trips(panel.tiles))
    first = index.add(start, index.scale(step, share))
    line = LINE_BYTES // ahead.dtype.itemsize
    return [Load(ahead.source, (index.shift(first, n),)) for n in range(0, share, line)]
