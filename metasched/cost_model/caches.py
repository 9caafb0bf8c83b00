"""The bytes that each of a CPU's caches must fetch for a stage, and how much of that is late."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from metasched.cost_model.cpu_costs import CpuCosts
from metasched.cost_model.loops import Loops
from metasched.cost_model.traffic import Access, Region
from metasched.ir.algebra import index
from metasched.ir.nodes import Const, Load
from metasched.target.processors import LINE_BYTES
from metasched.target.target import Target

# Subscripts that differ by much more than this lead to other parts of a buffer.
_NEAR = 32
# So many lines fit one set of any cache, and leave it as many ways again.
_FEW_RUNS = 4


class Fetches(NamedTuple):
    """As in `Counts`."""

    l1_bytes: float
    l2_bytes: float
    l3_bytes: float
    stream_starts: float
    unforeseen_bytes: float
    lone_stream_bytes: float


def fetches_of(
    loops: Loops,
    reads: Mapping[Load, Access],
    write: Access,
    target: Target,
    costs: CpuCosts,
    warm_from: int,
) -> Fetches:
    """Caches from level `warm_from` on, counted from 0, keep the data from one call to the next."""
    reads = _without_neighbours(reads)
    accesses, extents = [*reads.values(), write], list(loops.extents.values())
    pressures = _pressures(loops, accesses, costs.way_bytes)
    own_l3_bytes = max(target.l3_bytes * loops.threading.share, target.l2_bytes)
    misses = []
    for level, capacity in enumerate((target.l1_bytes, target.l2_bytes, own_l3_bytes)):
        depth = _fitting_depth(pressures, costs.usable_cache_share * capacity)
        if depth == 0 and level >= warm_from:
            misses.append([0.0] * len(accesses))
        else:
            misses.append(_missed_bytes(accesses, extents, depth, capacity))
    l1_misses, l2_misses, l3_misses = misses

    prefetched = {each.buffer for each in loops.nest.stage.prefetches}
    starts = unforeseen = lone = 0.0
    for (load, access), near, far in zip(reads.items(), l2_misses, l3_misses, strict=False):
        # A prefetch looks far enough ahead for the third cache, but not for memory.
        if far or (near and load.source not in prefetched):
            stream = _longest_stream(access, costs.prefetched_streams)
            unforeseen += near
            starts += (near + costs.memory_start_ratio * far) / max(stream.run_bytes, LINE_BYTES)
            lone += far / stream.pieces
    whole_tiles = sum(l1_misses), sum(l2_misses), sum(l3_misses), starts, unforeseen, lone
    return Fetches(*[amount / loops.overshoot for amount in whole_tiles])


def _without_neighbours(reads: Mapping[Load, Access]) -> dict[Load, Access]:
    """A stencil's reads follow each other through the same lines, so only one of them misses."""
    firsts: dict[tuple[object, ...], Load] = {}
    for load in reads:
        # A constant subscript picks a plane of its own, unless it is the last: a pixel's channel.
        planes = [subscript for subscript in load.args[:-1] if isinstance(subscript, Const)]
        walks = [(x.variables, round(index.terms_of(x)[0] / _NEAR)) for x in load.args]
        own = load if any(subscript.reads for subscript in load.args) else None
        firsts.setdefault((load.source, own, *planes, *walks), load)
    return {load: reads[load] for load in firsts.values()}


def _pressures(loops: Loops, accesses: Sequence[Access], way_bytes: int) -> list[float]:
    """For each depth, how much of a cache the loops from there inwards fill.

    The last access is the store. While totals are in registers, they take no room in a cache.
    """
    pressures = [0.0] * (len(loops.extents) + 1)
    for access in accesses:
        regions = access.regions
        if access is accesses[-1] and loops.nest.stage.body.is_plain_reduction:
            regions = regions[: loops.depth_of(loops.tile) + 1]
        for depth, (footprint, pieces, run_bytes, pitch_bytes) in enumerate(regions):
            # Runs that lie a large power of two apart crowd into a few sets, and waste the rest.
            period = math.gcd(pitch_bytes, way_bytes) if pitch_bytes and pieces > _FEW_RUNS else 0
            crowding = max(period / max(run_bytes, LINE_BYTES), 1)
            pressures[depth] += footprint * crowding
    return pressures


def _fitting_depth(pressures: Sequence[float], room: float) -> int:
    """The outermost depth whose data fits, or else the innermost."""
    for depth, pressure in enumerate(pressures):
        if pressure <= room:
            return depth
    return len(pressures) - 1


def _missed_bytes(
    accesses: Sequence[Access], extents: Sequence[int], fitting_depth: int, capacity: float
) -> list[float]:
    """By each access. Data stays from one iteration of a loop to the next if all of it fits."""
    depth = max(fitting_depth - 1, 0)
    repeats = math.prod(extents[:depth])
    # A small buffer that an outer loop reuses is touched so often that it never leaves.
    return [
        access.regions[depth].footprint * repeats if access.local_bytes > capacity / 2 else 0
        for access in accesses
    ]


def _longest_stream(access: Access, most_streams: int) -> Region:
    """The region with the longest runs that are still few enough for the prefetcher to follow."""
    longest = access.regions[-1]
    for region in reversed(access.regions):
        if region.pieces > most_streams:
            break
        if region.run_bytes > longest.run_bytes:
            longest = region
    return longest
