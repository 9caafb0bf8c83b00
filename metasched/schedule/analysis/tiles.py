"""The tile that a stage finishes in one iteration of a loop, and what a follower makes of it."""

from collections.abc import Mapping

from metasched.errors import ScheduleError
from metasched.ir.algebra import index
from metasched.ir.nodes import ONE, ZERO, Const, Node
from metasched.schedule.analysis.nest import Nest, Region, Window, ravel_index, unravel_index
from metasched.schedule.state import Fuse, Split, StageState

Tiled = Mapping[int, int]
"""For the axes of a stage that follow tiles: the axis of the host whose window each takes."""


def finished_tile(host: Nest, loop: int) -> dict[int, Window]:
    """The window on each axis that one iteration does not cover. No two tiles overlap."""
    stage, extents = host.stage, host.extents
    depth = [each.site.loop for each in host.loops].index(loop) + 1
    if any(each.reduces for each in host.loops[:depth]):
        raise ScheduleError(f"the reduction of {stage.name!r} is unfinished inside that loop")
    if any(each.extent is ZERO for each in host.loops[:depth]):
        raise ScheduleError(f"that loop of {stage.name!r} never runs")
    windows = {each.site.loop: Window(each.value, ONE) for each in host.loops[:depth]}
    windows |= {each.site.loop: Window(ZERO, each.extent) for each in host.loops[depth:]}
    for relation in reversed(stage.relations):
        sizes = [extents[part] for part in relation.parts]
        if isinstance(relation, Split):
            parts = [windows[part] for part in relation.parts]
            windows[relation.whole] = _joined(stage, parts, sizes, extents[relation.whole])
        else:
            windows |= _unfused(stage, relation, windows[relation.whole], extents)
    tile = {}
    for axis, (root, own) in enumerate(zip(stage.roots, host.region, strict=False)):
        base, width, limits = windows[root]
        limits = (*own.limits, *(index.add(own.base, limit) for limit in limits))
        window = Window(index.add(own.base, base), width, limits)
        if window != Window(ZERO, stage.body.spatial[axis].extent):
            tile[axis] = window
    return tile


def _not_a_box(stage: StageState) -> ScheduleError:
    return ScheduleError(f"what {stage.name!r} finishes inside that loop is not one solid tile")


def _joined(stage: StageState, parts: list[Window], sizes: list[Node], extent: Node) -> Window:
    covered = [part == Window(ZERO, size) for part, size in zip(parts, sizes, strict=True)]
    if all(covered):
        return Window(ZERO, extent)
    base = ravel_index([part.base for part in parts], sizes)
    varying = next((n for n, part in enumerate(parts) if part.width is not ONE), None)
    if varying is None:  # The guards on a single point enclose the follower too.
        return Window(base, ONE)
    if not all(covered[varying + 1 :]):
        raise _not_a_box(stage)
    part, stride = parts[varying], index.product(sizes[varying + 1 :])
    origin = index.subtract(base, index.multiply(part.base, stride))
    limits = [index.add(origin, index.multiply(limit, stride)) for limit in part.limits]
    if index.product(sizes) is not extent:
        limits.append(extent)
    return Window(base, index.multiply(part.width, stride), tuple(limits))


def _unfused(
    stage: StageState, fuse: Fuse, whole: Window, extents: Mapping[int, Node]
) -> dict[int, Window]:
    sizes = [extents[part] for part in fuse.parts]
    if whole == Window(ZERO, extents[fuse.whole]):
        windows = [Window(ZERO, size) for size in sizes]
    elif whole.width is ONE:
        windows = [Window(position, ONE) for position in unravel_index(whole.base, sizes)]
    else:
        windows = _aligned_windows(stage, whole, sizes)
    return dict(zip(fuse.parts, windows, strict=True))


def _aligned_windows(stage: StageState, whole: Window, sizes: list[Node]) -> list[Window]:
    """A stretch of a fused loop is a box if it is whole rows, or an aligned part of one."""
    *outer, size = sizes
    if all(each is ONE for each in outer):
        return [*(Window(ZERO, ONE) for _ in outer), whole]

    def divides(divisor: Node, *values: Node) -> bool:
        fixed = isinstance(divisor, Const) and divisor.value > 0
        return fixed and all(index.mod(value, divisor) is ZERO for value in values)

    base, width, limits = whole
    if divides(size, base, width, *limits):
        base, width, *rest = (index.floordiv(value, size) for value in (base, width, *limits))
        return [
            *_aligned_windows(stage, Window(base, width, tuple(rest)), outer),
            Window(ZERO, size),
        ]
    if not divides(width, base, size) or limits:
        raise _not_a_box(stage)
    *rows, column = unravel_index(base, sizes)
    return [*(Window(row, ONE) for row in rows), Window(column, width)]


def follow(
    stage: StageState, producers: list[tuple[StageState, Tiled]], tile: dict[int, Window]
) -> Tiled:
    """Which axes of the follower take which windows, so that it reads only finished elements."""
    body = stage.body
    taken: dict[int, int] = {}
    for producer, tiled in producers:
        for load in [load for load in body.loads if load.source in producer.body.outputs]:
            for own, axis in tiled.items():
                if axis not in tile:
                    continue
                subscript = load.args[own]
                position = body.point.index(subscript) if subscript in body.point else None
                if (
                    position is None
                    or body.spatial[position].extent is not load.source.extents[own]
                    or taken.setdefault(position, axis) != axis
                ):
                    raise ScheduleError(
                        f"{stage.name!r} reads elements of {producer.name!r} that lie outside "
                        "the tile which that loop finishes"
                    )
    if body.form and any(body.point[position] in body.form.whole_axes for position in taken):
        raise ScheduleError(f"{stage.name!r} is {body.form.noun}, which the tiles would cut apart")
    if sorted(taken.values()) != sorted(tile):
        raise ScheduleError(f"the points of {stage.name!r} do not match the tiles one to one")
    return taken


def tile_region(stage: StageState, tiled: Tiled, tile: dict[int, Window]) -> Region:
    return tuple(
        tile.get(tiled.get(position, -1), Window(ZERO, axis.extent))
        for position, axis in enumerate(stage.body.spatial)
    )
