"""A transposed convolution, written from its formula and scheduled by hand.

The padding is computed inside the reduction, where it needs one row or two in turn.
"""

import numpy as np

import metasched as ms

X = ms.placeholder((1, 4, 4, 512), name="X")
W = ms.placeholder((4, 4, 512, 256), name="W", constant=True)
rh, rw, rc = ms.reduce_axis(4, "rh"), ms.reduce_axis(4, "rw"), ms.reduce_axis(512, "rc")


def padded(n: ms.Expr, h: ms.Expr, w: ms.Expr, c: ms.Expr) -> ms.Expr:
    return ms.where((h >= 1) & (h < 5) & (w >= 1) & (w < 5), X[n, h - 1, w - 1, c], 0)


def output(n: ms.Expr, h: ms.Expr, w: ms.Expr, co: ms.Expr) -> ms.Expr:
    on_grid = ((h + rh) % 2 == 0) & ((w + rw) % 2 == 0)
    pixel = ms.where(on_grid, P[n, (h + rh) // 2, (w + rw) // 2, rc], 0)
    return ms.sum(pixel * W[3 - rh, 3 - rw, rc, co], axis=[rh, rw, rc])


P = ms.compute((1, 6, 6, 512), padded, name="P")
workload = ms.Workload([X, W], [ms.compute((1, 8, 8, 256), output, name="Y")], name="upsample")


def by_hand() -> ms.Schedule:
    sch = ms.Schedule(workload)
    factors = [[1, 1, 1, 1], [1, 4, 1, 2], [1, 4, 1, 2], [32, 4, 1, 2], [4, 1], [2, 2], [32, 16]]
    parts = list(map(sch.split, sch.get_loops("Y"), factors))
    s0, s1, s2, s3 = zip(*parts[:4], strict=True)
    r0, r1 = zip(*parts[4:], strict=True)
    sch.reorder(*s0, *s1, *r0, *s2, *r1, *s3)
    sch.compute_at("P", r0[-1])
    sch.parallel(sch.fuse(*s0, *s1[:2]))
    sch.vectorize(s3[-1])
    sch.vectorize(sch.get_loops("P")[-1])
    for loop in s3[:-1]:
        sch.unroll(loop)
    return sch


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x = rng.integers(-2, 3, (1, 4, 4, 512)).astype("float32")
    w = rng.integers(-2, 3, (4, 4, 512, 256)).astype("float32")
    print(schedule := by_hand())
    assert (ms.build(schedule)(x, w) == workload.reference(x, w)).all()
