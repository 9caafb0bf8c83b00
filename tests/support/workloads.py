"""Small workloads that several tests use."""

import metasched as ms


def over_rows(reduce, shape, dtype="float32"):
    """`B[i] = reduce(A[i, k], k)`. A tuple reduction gives all its results."""
    a, k = ms.placeholder(shape, dtype, "A"), ms.reduce_axis(shape[1], "k")
    return ms.Workload([a], ms.compute(shape[:1], lambda i: reduce(a[i, k], k), "B"))


def elementwise(fn, shape, *dtypes):
    inputs = [ms.placeholder(shape, dtype) for dtype in dtypes or ["float32"]]
    return ms.Workload(inputs, ms.compute(shape, lambda *i: fn(*(x[i] for x in inputs)), "B"))


def two_stages(size, read=lambda b, i: b[i]):
    """`B = 2 * A`, then `C[i] = read(B, i) + 1`."""
    a = ms.placeholder((size,), name="A")
    b = ms.compute((size,), lambda i: a[i] * 2, "B")
    return ms.Workload([a], [ms.compute((size,), lambda i: read(b, i) + 1, "C")])


def dense_relu(m=13, n=37, k=11):
    a = ms.placeholder((m, k), name="A")
    w = ms.placeholder((k, n), name="W", constant=True)
    r = ms.reduce_axis(k, "k")
    c = ms.compute((m, n), lambda i, j: ms.sum(a[i, r] * w[r, j], r), "C")
    y = ms.compute((m, n), lambda i, j: ms.maximum(c[i, j], 0), "Y")
    return ms.Workload([a, w], [y], "dense_relu")


def dividing_softmax(rows, columns, axis=1):
    """The textbook's four stages."""
    x = ms.placeholder((rows, columns), name="X")
    peak = ms.ops.max(x, axis, name="softmax_max")
    powers = ms.compute(x.shape, lambda *i: ms.exp(x[i] - peak[i[1 - axis]]), "softmax_exp")
    total = ms.ops.sum(powers, axis, name="softmax_sum")
    y = ms.compute(x.shape, lambda *i: powers[i] / total[i[1 - axis]], "softmax")
    return ms.Workload([x], [y], "softmax")


def ragged_rows():
    n, m = ms.dim("n", 64), ms.dim("m", 100)
    a = ms.placeholder((n, m), name="A")
    lengths = ms.placeholder((n,), "int32", "R", values=(0, m + 1))

    def row(i):
        k = ms.reduce_axis(lengths[i], "k")
        return ms.sum(a[i, k], k)

    return ms.Workload([a, lengths], [ms.compute((n,), row, "B")])


def gather(rows=10, count=6, values=None):
    table = ms.placeholder((rows, 3), name="table")
    picks = ms.placeholder((count,), "int64", "picks", values=values)
    return ms.Workload([table, picks], [ms.compute((count, 3), lambda i, j: table[picks[i], j])])


def opened(workload, name):
    """A fresh schedule, one of its stages, and that stage's loops."""
    schedule = ms.Schedule(workload)
    stage = schedule.get_stage(name)
    return schedule, stage, schedule.get_loops(stage)


def momentum_step(size):
    """Weights and their velocity are updated in place. The last output is new."""
    weights, gradient, velocity = (ms.placeholder((size,), name=name) for name in "wgv")
    decayed = ms.compute((size,), lambda i: gradient[i] + weights[i] / 4, "decayed")
    faster = ms.compute((size,), lambda i: velocity[i] / 2 + decayed[i], "faster")
    moved = ms.compute((size,), lambda i: weights[i] - faster[i], "moved")
    k = ms.reduce_axis(size)
    before = ms.compute((), lambda: ms.sum(weights[k], k), "before")
    in_place = {moved: weights, faster: velocity}
    return ms.Workload([weights, gradient, velocity], [moved, faster, before], in_place=in_place)


def scattered_rows(count, rows, width, reducer, *, in_place=False, float_atomics=False):
    to = ms.placeholder(count, "int32", "to", values=(0, rows))
    x, table = ms.placeholder((count, width), name="x"), ms.placeholder((rows, width), name="table")
    y = ms.scatter(table, x.shape, lambda k, d: ((to[k], d), x[k, d]), reducer, name="y")
    updates = {y: table} if in_place else None
    return ms.Workload([to, x, table], [y], in_place=updates, float_atomics=float_atomics)


def cache_write(rows, tokens, dtype="float32", heads=2, width=8):
    at = ms.placeholder((), "int32", "at", values=(0, rows - tokens + 1))
    new = ms.placeholder((heads, tokens, width), dtype, "new")
    cache = ms.placeholder((heads, rows, width), dtype, "cache")
    y = ms.scatter(cache, new.shape, lambda h, t, d: ((h, at[()] + t, d), new[h, t, d]), name="y")
    return ms.Workload([at, new, cache], [y], in_place={y: cache})


def linear_recurrence(shape, axis=-1, **options):
    """`h = a * h + b` in wrapping integers: any grouping is exact, and any other order shows."""
    then = ms.reducer(lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1]), (1, 0), commutative=False)
    x = ms.placeholder(shape, "int32")
    _, h = ms.scan(shape, lambda *i: (x[i] * 2 + 3, x[i] // 2), axis, then, name="h", **options)
    return ms.Workload([x], [h])


def weighted_rows(typical, depth, width, dtype="float32"):
    """Any number of rows, times constant weights."""
    rows, k = ms.dim("rows", typical), ms.reduce_axis(depth)
    x = ms.placeholder((rows, depth), dtype, "x")
    w = ms.placeholder((depth, width), dtype, "w", constant=True)
    y = ms.compute((rows, width), lambda i, j: ms.sum(x[i, k] * w[k, j], k), "y")
    return ms.Workload([x, w], [y])
