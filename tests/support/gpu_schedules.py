"""A hand-written schedule for a GPU."""

import metasched as ms
from support.workloads import opened


def tiled_matmul(m=32, n=64, k=24, double_buffered=False):
    """Blocks of 16 × 32 points, in 32 threads with two virtual threads each."""
    schedule, stage, (i, j, r) = opened(ms.Workload.from_op("matmul", m=m, n=n, k=k), "C")
    row_block, row_thread, row = schedule.split(i, [None, 8, 2])
    column_block, virtual, column_thread, column = schedule.split(j, [None, 2, 4, 4])
    step, term = schedule.split(r, [None, 8])
    schedule.reorder(
        row_block, column_block, virtual, row_thread, column_thread, step, term, row, column
    )
    schedule.bind(row_block, "blockIdx.y")
    schedule.bind(column_block, "blockIdx.x")
    schedule.bind(virtual, "vthread.x")
    schedule.bind(schedule.fuse(row_thread, column_thread), "threadIdx.x")
    schedule.unroll(row)
    schedule.vectorize(column)
    for operand in (0, 1):
        cache = schedule.cache_read(stage, operand, "shared")
        schedule.compute_at(cache, step)
        if operand == 0:
            schedule.set_layout(cache, [(1, 1), (0, 1)])
            schedule.storage_align(cache, 0, 0, 8, 4)
        turns, threads, lanes = schedule.split(
            schedule.fuse(*schedule.get_loops(cache)), [None, 32, 4]
        )
        schedule.unroll(turns)
        schedule.bind(threads, "threadIdx.x")
        schedule.vectorize(lanes)
        if double_buffered:
            schedule.double_buffer(cache)
    return schedule
