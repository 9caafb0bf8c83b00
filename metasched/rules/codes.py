"""Which operand of a tile is codes of a few bits, and the words in which its vectors take them."""

import math
from typing import NamedTuple

from metasched.integers import round_up
from metasched.ir.nodes import Node, loads_in
from metasched.rules.view import View
from metasched.schedule.analysis.parts import axes_of, code_bits, code_part
from metasched.schedule.body import Buffer

# From this many points for each code on, repacking at every call pays.
_REUSE_TO_REPACK = 16
# How many times the bytes of their source the words may take, with their padding.
_MOST_GROWTH = 2


class Codes(NamedTuple):
    """The `value` that each term takes from `source`, and how `pack_bits` would store it."""

    source: Buffer
    value: Node
    along: int
    word_bits: int
    step: int

    @property
    def bits(self) -> int:
        return code_bits(self.value) or 0

    @property
    def run(self) -> int:
        """So many terms share one vector of words. Unrolled together, they shift by constants."""
        return self.word_bits // self.bits * self.step


def plain_codes(view: View, vector: int) -> Codes | None:
    """A word fills a lane if the reduction's rows suit that. A byte must first be widened."""
    along = view.reduce[-1]
    lane_bits = min(8 * view.body.itemsize, 32)
    return codes_of(view, vector, along, lane_bits, 1) or codes_of(view, vector, along, 8, 1)


def codes_of(view: View, vector: int, along: int, word_bits: int, step: int) -> Codes | None:
    """Those that change along both axes, if words would serve all reads of their source."""
    if view.body.is_ragged or view.sizes[along] == 1:
        return None
    for load in view.operands:
        value = code_part(view.body, load.source)
        if value is None or not (view.uses(value, vector) and view.uses(value, along)):
            continue
        codes = Codes(load.source, value, along, word_bits, step)
        reads = {each for each in view.body.loads if each.source is load.source}
        serves_all = reads == set(loads_in((value,)))
        pays = load.source.constant or view.reuse(value) >= _REUSE_TO_REPACK
        if serves_all and pays and _stay_small(view, codes):
            return codes
    return None


def _stay_small(view: View, codes: Codes) -> bool:
    """A row that ends within a word is padded, and overlapping windows would be copied apart."""
    sizes = dict(zip(view.body.axes, view.sizes, strict=True))
    sizes[view.body.axes[codes.along]] = round_up(view.sizes[codes.along], codes.run)
    packed_bits = codes.bits * math.prod(sizes[axis] for axis in axes_of(view.body, codes.value))
    source_bits = 8 * codes.source.dtype.itemsize * view.element_count(codes.source)
    return packed_bits < _MOST_GROWTH * source_bits
