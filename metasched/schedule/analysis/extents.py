"""How often a stage's loops run. It is far cheaper to find than the indices that they give."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache

from metasched.errors import ScheduleError
from metasched.ir.algebra import index
from metasched.ir.nodes import ZERO, Const, Node
from metasched.ir.printing import format_node
from metasched.schedule.state import Fuse, LoopKind, Split, StageState

MAX_UNROLLED_NODES = 1 << 16


def derived_extents(stage: StageState, roots: Mapping[int, Node]) -> dict[int, Node]:
    """These root loops, and all that the stage's splits and fusions make of them."""
    extents, threaded = dict(roots), _threaded_loops(stage)
    for relation in stage.relations:
        if isinstance(relation, Fuse):
            if relation.parts[0] in extents:
                sizes = [extents[part] for part in relation.parts]
                if stage.loops[relation.whole].reduces:  # Two negative lengths make no points.
                    sizes = [index.maximum(size, ZERO) for size in sizes]
                extents[relation.whole] = index.product(sizes)
        elif relation.whole in extents:
            extents.update(_part_extents(relation, extents[relation.whole], threaded))
    return extents


def check_unrolling(stage: StageState, unrolled: Iterable[Node]) -> None:
    """Given the extents of the unrolled loops in and around the stage."""
    copies = 1
    for extent in unrolled:
        if not isinstance(extent, Const):
            raise ScheduleError(
                f"an unrolled loop of stage {stage.name!r} would have no fixed extent; "
                "split it, and unroll the inner part"
            )
        copies *= max(extent.value, 1)
    if copies > 1 and copies * stage.body.size > MAX_UNROLLED_NODES:
        raise ScheduleError(
            f"unrolling would make {copies} copies of stage {stage.name!r}, "
            f"past the limit of {MAX_UNROLLED_NODES} operations"
        )


def _threaded_loops(stage: StageState) -> frozenset[int]:
    """The loops from which one derives that is bound to threads, or that a warp runs together."""
    threaded = {number for number in stage.leaves if stage.loops[number].thread}
    if threaded and stage.instruction:
        threaded.update(n for n in stage.leaves if stage.loops[n].kind is LoopKind.TENSORIZED)
    for relation in reversed(stage.relations) if threaded else ():
        if isinstance(relation, Fuse) and relation.whole in threaded:
            threaded.update(relation.parts)
        elif isinstance(relation, Split) and threaded.intersection(relation.parts):
            threaded.add(relation.whole)
    return frozenset(threaded)


@lru_cache(maxsize=4096)
def _part_extents(split: Split, extent: Node, threaded: frozenset[int]) -> dict[int, Node]:
    """A factor above what is left of the extent is cut to it, unless threads need it whole."""
    fixed = math.prod(factor or 1 for factor in split.factors)
    if None not in split.factors and fixed < extent.hi:
        raise ScheduleError(
            f"the factors {list(split.factors)} do not cover the extent {format_node(extent)}; "
            "let one be None"
        )
    sizes: list[Node] = []
    left = extent
    for position in reversed(range(len(split.parts))):
        factor = split.factors[position]
        if factor is None:
            outer = math.prod(factor or 1 for factor in split.factors[:position])
            size = index.ceildiv(left, Const(outer))
            left = index.ceildiv(left, size) if isinstance(size, Const) else Const(outer)
        else:
            least = 0 if position == 0 else 1  # Of an empty loop, only the outermost part is empty.
            cut = max(min(factor, left.hi), least)
            size = Const(factor if split.parts[position] in threaded else cut)
            left = index.ceildiv(left, size)
        sizes.append(size)
    return dict(zip(split.parts, reversed(sizes), strict=True))
