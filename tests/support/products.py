"""Workloads that tensor cores serve, and a schedule for them by hand."""

from functools import partial

import metasched as ms


def op(name, **parameters):
    return partial(ms.Workload.from_op, name, **parameters)


def with_tf32(workload):
    return ms.Workload(workload.inputs, workload.outputs, tf32=True)


def _scaled_operand():
    """A prologue and an epilogue, around sizes that are known only in the call."""
    rows, depth = ms.dim("rows", 40), ms.dim("depth", 72)
    x, w = ms.placeholder((rows, depth), "float16"), ms.placeholder((depth, 24), "float16")
    positive = ms.compute(x.shape, lambda i, k: ms.maximum(x[i, k], 0))
    k = ms.reduce_axis(depth)

    def term(i, j):
        return positive[i, k].astype("float32") * w[k, j].astype("float32")

    product = ms.compute((rows, 24), lambda i, j: ms.sum(term(i, j), k))
    return ms.Workload([x, w], [ms.compute(product.shape, lambda i, j: product[i, j] * 2 + j)])


_image = partial(op, "conv2d", height=7, width=9, padding=1, dtype="float16")
_quantized = partial(op, "quantized_dense", batch=24, in_features=128, out_features=40)
_attention = partial(op, "attention", heads=2)
# Each with the instructions of its untuned choice.
PRODUCTS = {
    "ragged": (op("matmul", m=37, n=50, k=41, dtype="bfloat16"), ["mma.bf16"]),
    "bytes": (op("matmul", m=64, n=48, k=128, dtype="int8"), ["mma.s8s8"]),
    "tf32": (lambda: with_tf32(ms.Workload.from_op("matmul", m=64, n=48, k=72)), ["mma.tf32"]),
    "batched": (op("batch_matmul", batch=3, m=32, n=32, k=32, dtype="float16"), ["mma.f16"]),
    "fused, with dims": (_scaled_operand, ["mma.f16"]),
    "a convolution in groups": (_image(in_channels=64, out_channels=48, groups=2), ["mma.f16"]),
    "a convolution of 3 channels": (_image(in_channels=3, out_channels=16, kernel=7), ["mma.f16"]),
    "4 bits": (_quantized(dtype="float16"), ["mma.f16"]),
    "4 bits by bytes": (_quantized(int8_activations=True), ["mma.s8s8"]),
    "causal attention": (
        _attention(tokens=100, head_dim=32, dtype="float16", causal=True),
        ["mma.f16", "mma.f16.weights"],
    ),
    "ragged attention": (
        _attention(tokens=75, head_dim=40, dtype="bfloat16"),
        ["mma.bf16", "mma.bf16.weights"],
    ),
}


def tiled_for_warps(workload, instruction="mma.f16", terms=16):
    """A matmul whose blocks have two warps, with the tiles of its operands in shared memory."""
    schedule = ms.Schedule(workload)
    stage, *followers = schedule.get_stages()
    for follower in followers:
        schedule.reverse_compute_inline(follower)
    i, j, k = schedule.get_loops(stage)
    rows, warps, row = schedule.split(i, [None, 2, 16])
    columns, tile, column = schedule.split(j, [None, 4, 8])
    step, substep, term = schedule.split(k, [None, 64 // terms, terms])
    schedule.reorder(rows, columns, warps, step, substep, tile, row, column, term)
    schedule.tensorize(row, instruction)
    schedule.bind(schedule.fuse(rows, columns), "blockIdx.x")
    schedule.bind(warps, "threadIdx.z")
    schedule.unroll(tile)
    caches = [schedule.cache_read(stage, operand, "shared") for operand in range(2)]
    for cache in caches:
        schedule.compute_at(cache, step)
        _, *threads, lanes = schedule.split(
            schedule.fuse(*schedule.get_loops(cache)), [None, 2, 8, 4, 8]
        )
        for loop, axis in zip(threads, "zyx", strict=True):
            schedule.bind(loop, f"threadIdx.{axis}")
        schedule.vectorize(lanes)
    return schedule, caches


def pipelined_matmul(depth=3, swizzled=True):
    workload = ms.Workload.from_op("matmul", m=32, n=32, k=320, dtype="float16")
    schedule, caches = tiled_for_warps(workload)
    for cache in caches:
        schedule.pipeline(cache, depth)
        if swizzled:
            schedule.swizzle(cache)
    return schedule
