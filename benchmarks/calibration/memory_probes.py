"""Sums of arrays that outgrow each cache in turn, read in many orders."""

from collections.abc import Iterator

import metasched as ms
from calibration.probes import ITEMSIZE, Probe, lanes_of, power
from metasched.integers import ceil_div

# A virtual machine may claim the third cache of a whole socket.
_LARGEST_BYTES = 384 << 20
_BYTES_PER_CALL = 4 << 20
# With this many totals, only the loads limit a sum.
_VECTORS = 8


def stream_probes(target: ms.Target) -> Iterator[Probe]:
    in_l3 = min(6 * target.l2_bytes, target.l3_bytes // 2)
    in_memory = min(3 * target.l3_bytes, _LARGEST_BYTES)
    for cache, capacity in (("L1", target.l1_bytes), ("L2", target.l2_bytes)):
        for share in (0.55, 0.65, 0.75, 0.85, 0.95, 1.5, 3):
            yield Probe(f"{share} of {cache}", _streams(target, int(share * capacity)), target)
    for level, size in (("L2", target.l2_bytes // 2), ("L3", in_l3), ("memory", in_memory)):
        for name, schedule in _orders(target, size):
            yield Probe(f"{name} in {level}", schedule, target)


def conflict_probes(target: ms.Target) -> Iterator[Probe]:
    # At no pitch do the rows span about the whole cache, where the usable share would decide.
    counts = [int(share * target.l1_bytes / 4096) for share in (0.25, 0.6, 1.25, 2.5)]
    for pitch in (1024, 2048, 4096, 8192, 16384):
        for rows in counts:
            yield Probe(f"{rows} rows, {pitch} bytes apart", _column(target, rows, pitch), target)


def _orders(target: ms.Target, size: int) -> Iterator[tuple[str, ms.Schedule]]:
    for streams in (1, 2, 4, 6, 10, 14, 20, 28, 48):
        yield f"{streams} streams", _streams(target, size, streams)
    for run_bytes in (512, 1024, 4096) if size > target.l2_bytes else ():
        yield f"runs of {run_bytes} bytes", _streams(target, size, 64, run_bytes)
    for exponent in (3, 5, 9, 17):
        yield f"power {exponent}", _streams(target, size, exponent=exponent)
    for streams in (1, 4):
        prefetching = _streams(target, size, streams)
        prefetching.prefetch("Y", 0, 3, 8)
        yield f"{streams} prefetched streams", prefetching


def _streams(
    target: ms.Target, size: int, streams: int = 1, run_bytes: int = 0, exponent: int = 1
) -> ms.Schedule:
    """It reads about `size` bytes, going round the streams and taking a run from each."""
    tile_bytes = _VECTORS * target.vector_bytes
    tiles_per_run = max(run_bytes // tile_bytes, 1)
    # A gap parts the streams, and an odd length keeps them out of each other's cache sets.
    length = size // (streams * tiles_per_run * tile_bytes) | 1
    rounds = length - 1
    shape = streams, length, tiles_per_run, tile_bytes // ITEMSIZE
    # A kernel keeps an aligned copy of a constant. Those of the largest would fill the memory.
    x = ms.placeholder(shape, name="X", constant=size < target.l3_bytes)
    repeats = ceil_div(_BYTES_PER_CALL, size)
    again, stream, turn, tile = map(ms.reduce_axis, (repeats, streams, rounds, tiles_per_run))
    y = ms.compute(
        x.shape[-1:],
        lambda j: ms.sum(power(x[stream, turn, tile, j], exponent), [again, stream, turn, tile]),
        "Y",
    )
    schedule = ms.Schedule(ms.Workload([x], [y]))
    lanes, again_loop, stream_loop, turn_loop, tile_loop = schedule.get_loops("Y")
    schedule.reorder(again_loop, turn_loop, stream_loop, tile_loop, lanes)
    schedule.vectorize(lanes)
    return schedule


def _column(target: ms.Target, rows: int, pitch_bytes: int) -> ms.Schedule:
    """It reads the start of each row again and again. Only their sets could push them out."""
    width = _VECTORS * lanes_of(target)
    x = ms.placeholder((rows, pitch_bytes // ITEMSIZE), name="X", constant=True)
    repeats = _BYTES_PER_CALL // (rows * width * ITEMSIZE)
    again, row = ms.reduce_axis(repeats), ms.reduce_axis(rows)
    y = ms.compute((width,), lambda j: ms.sum(x[row, j], [again, row]), "Y")
    schedule = ms.Schedule(ms.Workload([x], [y]))
    lanes, *reduction = schedule.get_loops("Y")
    schedule.reorder(*reduction, lanes)
    schedule.vectorize(lanes)
    return schedule
