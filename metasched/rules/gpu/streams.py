"""What both kinds of streamed kernel do alike: with plain threads, and with tensor cores."""

import math
from typing import NamedTuple

from metasched.integers import ceil_div
from metasched.rules.chains import merged_sources
from metasched.rules.gpu.traits import near, powers_of_two
from metasched.rules.view import View, is_untouched
from metasched.schedule.analysis.chains import Chain
from metasched.schedule.analysis.masks import idle_constraints
from metasched.schedule.core import state_of
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.schedule import Schedule

_BLOCKS_PER_MULTIPROCESSOR = 2
# In nodes of its expression.
_LARGEST_MASK = 32


class Streamed(NamedTuple):
    """The stages that each tile of keys needs are `inside`. `stream` has made the `own` ones."""

    inside: list[Stage]
    own: list[Stage]


class Blocks(NamedTuple):
    """The loops of a kernel's root. `points` are those inside a block, by the view's axes."""

    stage: Stage
    blocks: Loop
    keys: Loop
    points: dict[int, Loop]


def stream(view: View, chain: Chain, length: int) -> Streamed:
    schedule = view.schedule
    own = schedule.stream(view.stage, length)
    inside = [*_without_single_uses(schedule, merged_sources(view, chain, own)), *own]
    _inline_masks(schedule, inside)
    state = state_of(schedule)
    if idle_constraints(state, state.stages[view.stage.id]):
        schedule.skip_masked(view.stage)
    return Streamed(inside, own)


def tile_blocks(view: View, spans: dict[int, int], length: int, last: list[int]) -> Blocks:
    """A block takes `spans` points on each axis, and goes through its keys in tiles of `length`.

    The points of the `last` axes come innermost.
    """
    schedule, stage = view.schedule, view.stage
    if (parts := _sample_parts(view, spans, ceil_div(view.sizes[-1], length))) > 1:
        outer, _ = schedule.split(schedule.get_loops(stage)[-1], [parts, None])
        stage = schedule.rfactor(outer, 0)
    *spatial, keys = schedule.get_loops(stage)
    of_parts = [spatial.pop(0)] if parts > 1 else []
    pairs = [view.split(loop, span) for loop, span in zip(spatial, spans.values(), strict=True)]
    blocks = [outer for outer, _ in pairs]
    points = {axis: pairs[axis][1] for axis in (*(x for x in spans if x not in last), *last)}
    schedule.reorder(*blocks, keys, *points.values())
    for loop in of_parts:
        schedule.bind(loop, "blockIdx.y")
    block = schedule.fuse(*blocks)
    schedule.bind(block, "blockIdx.x")
    return Blocks(stage, block, keys, points)


def _sample_parts(view: View, spans: dict[int, int], key_tiles: int) -> int:
    """Where the blocks are too few for the GPU, each takes a part of the keys."""
    blocks = math.prod(ceil_div(view.sizes[axis], n) for axis, n in spans.items())
    multiprocessors = view.target.gpu.multiprocessors
    if blocks >= multiprocessors:
        return 1
    wanted = _BLOCKS_PER_MULTIPROCESSOR * multiprocessors / blocks
    counts = powers_of_two(1, min(key_tiles, int(4 * wanted)))
    return view.choose("parts_of_blocks", near(wanted, counts))


def _inline_masks(schedule: Schedule, inside: list[Stage]) -> None:
    """A mask that is a stage would take a flag for each score, and hide the bounds that it sets."""
    state, pending = state_of(schedule), list(inside)
    for reader in pending:
        body = state.stages[reader.id].body
        # What a product's terms read, such as quantized keys, joins their copy instead.
        read = {buffer for result in body.results for buffer in result.reads}
        for id in (state.writers[x] for x in body.reads if x in read and x in state.writers):
            own = state.stages[id]
            is_free = is_untouched(state, own) and not own.is_output
            reads_floats = any(buffer.dtype.is_float for buffer in own.body.reads)
            is_mask = not (own.body.combiner or reads_floats) and own.body.size <= _LARGEST_MASK
            if is_free and is_mask and (stage := schedule.get_stage(own.name)) not in pending:
                pending.append(stage)
    for stage in pending[len(inside) :]:
        schedule.compute_inline(stage)


def _without_single_uses(schedule: Schedule, sources: list[Stage]) -> list[Stage]:
    """An elementwise stage with one reader is inlined. Gives the rest."""
    for stage in reversed(sources):
        reduces = any(loop.reduces for loop in schedule.get_loops(stage))
        if not reduces and len(schedule.get_consumers(stage)) == 1:
            schedule.compute_inline(stage)
    return [stage for stage in schedule.get_stages() if stage in sources]
