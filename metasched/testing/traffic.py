"""What a warp's accesses would cost a GPU, counted from those that the emulator has noted.

The n-th access that each lane makes at one place of the code counts as one request. That is exact
as long as a warp's lanes pass the same tests.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_WARP = _BANKS = 32
_WORD_BYTES, _SECTOR_BYTES = 4, 32


class Access(NamedTuple):
    """In shared memory, the `address` counts from its start."""

    thread: int
    site: int
    address: int
    size: int
    is_shared: int


class Traffic(NamedTuple):
    """Of the first block of each kernel.

    `bank_conflicts` counts the passes over shared memory beyond the least that its requests need.
    `wasted_sectors` counts those of 32 bytes that requests to global memory take beyond the least
    that would hold their bytes. It is 0 if all are coalesced.
    """

    warps: int = 0
    shared_requests: int = 0
    bank_conflicts: int = 0
    global_requests: int = 0
    sectors: int = 0
    wasted_sectors: int = 0


def traffic_of(accesses: Iterable[Access], threads: int) -> Traffic:
    seen: Counter[tuple[int, int, int]] = Counter()
    requests: defaultdict[tuple[int, ...], list[Access]] = defaultdict(list)
    for each in accesses:
        seen[place := (each.thread, each.site, each.is_shared)] += 1
        if each.size:
            requests[each.thread // _WARP, each.site, each.is_shared, seen[place]].append(each)
    shared = [lanes for lanes in requests.values() if lanes[0].is_shared]
    others = [_sectors(lanes) for lanes in requests.values() if not lanes[0].is_shared]
    return Traffic(
        warps=-(-threads // _WARP),
        shared_requests=len(shared),
        bank_conflicts=sum(map(_conflicts, shared)),
        global_requests=len(others),
        sectors=sum(taken for taken, _ in others),
        wasted_sectors=sum(taken - least for taken, least in others),
    )


def _conflicts(lanes: Sequence[Access]) -> int:
    """A pass serves as many lanes as read 128 bytes, and each bank gives one word in it."""
    lanes_in_a_pass = _BANKS * _WORD_BYTES // max(lanes[0].size, _WORD_BYTES)
    words: defaultdict[int, set[int]] = defaultdict(set)
    for each in lanes:
        own = range(each.address // _WORD_BYTES, -(-(each.address + each.size) // _WORD_BYTES))
        words[each.thread % _WARP // lanes_in_a_pass].update(own)
    return sum(max(Counter(x % _BANKS for x in wanted).values()) - 1 for wanted in words.values())


def _sectors(lanes: Sequence[Access]) -> tuple[int, int]:
    """Those that are taken, and the least that could hold the bytes."""
    touched = {each.address + n for each in lanes for n in range(each.size)}
    return len({byte // _SECTOR_BYTES for byte in touched}), -(-len(touched) // _SECTOR_BYTES)
