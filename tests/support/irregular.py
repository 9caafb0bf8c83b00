"""Workloads that no library has a routine for, each with its NumPy formulation."""

import numpy as np

import metasched as ms


def int8_dense(batch=16, inputs=96, outputs=40):
    x = ms.placeholder((batch, inputs), "int8")
    w = ms.placeholder((outputs, inputs), "int8", constant=True)
    scale = ms.placeholder((outputs,), constant=True)
    k = ms.reduce_axis(inputs)
    y = ms.compute(
        (batch, outputs), lambda i, j: ms.sum(x[i, k].astype("int32") * w[j, k], k) * scale[j]
    )
    return ms.Workload([x, w, scale], [y]), lambda x, w, scale: (x.astype(int) @ w.T) * scale


def four_bit_gemv(inputs=256, outputs=40):
    x = ms.placeholder((inputs,))
    packed = ms.placeholder((outputs, inputs // 2), "uint8", constant=True)
    scale = ms.placeholder((outputs, inputs // 32), constant=True)
    w = ms.compute(
        (outputs, inputs),
        lambda j, k: (((packed[j, k // 2] >> (k % 2 * 4)) & 15) - 8) * scale[j, k // 32],
    )
    k = ms.reduce_axis(inputs)
    y = ms.compute((outputs,), lambda j: ms.sum(x[k] * w[j, k], k))

    def numpy(x, packed, scale):
        nibbles = np.stack([packed & 15, packed >> 4], -1).reshape(outputs, inputs)
        return ((nibbles - 8.0) * np.repeat(scale, 32, 1)) @ x

    return ms.Workload([x, packed, scale], [y]), numpy


def rotary_embedding(tokens=20, heads=3, width=32):
    x, half = ms.placeholder((tokens, heads, width)), width // 2
    angle = ms.compute((tokens, half), lambda t, d: t * ms.pow(10000.0, -d / half))

    def rotated(t, h, d):
        partner = ms.where(d < half, -x[t, h, d + half], x[t, h, d - half])
        return x[t, h, d] * ms.cos(angle[t, d % half]) + partner * ms.sin(angle[t, d % half])

    def numpy(x):
        angles = np.tile(np.outer(np.arange(tokens), 10000 ** (-np.arange(half) / half)), 2)[
            :, None
        ]
        return x * np.cos(angles) + np.concatenate([-x[..., half:], x[..., :half]], -1) * np.sin(
            angles
        )

    return ms.Workload([x], [ms.compute(x.shape, rotated)]), numpy


def clamped_stencil(height=37, width=53):
    def smooth(image):
        def at(y, x):
            return image[ms.clip(y, 0, height - 1), ms.clip(x, 0, width - 1)]

        return ms.compute(
            image.shape,
            lambda y, x: (at(y - 1, x) + at(y + 1, x) + at(y, x - 1) + at(y, x + 1)) / 4,
        )

    def numpy(image):
        for _ in range(3):
            p = np.pad(image, 1, "edge")
            image = (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]) / 4
        return image

    image = ms.placeholder((height, width))
    return ms.Workload([image], [smooth(smooth(smooth(image)))]), numpy


def welford_variance(rows=9, columns=203):
    def merge(a, b):
        count, delta = a[0] + b[0], b[1] - a[1]
        share = b[0] / ms.maximum(count, 1)
        return count, a[1] + delta * share, a[2] + b[2] + delta * delta * a[0] * share

    x, k = ms.placeholder((rows, columns)), ms.reduce_axis(columns)
    welford = ms.reducer(merge, (0, 0, 0))
    count, _, squares = ms.compute((rows,), lambda i: welford((1.0, x[i, k], 0.0), k))
    return ms.Workload(
        [x], [ms.compute((rows,), lambda i: squares[i] / count[i])]
    ), lambda x: x.var(1)


def embedding_bag(words=50, width=24, bags=11, picks=80):
    table = ms.placeholder((words, width), constant=True)
    ids = ms.placeholder((picks,), "int64", values=(0, words))
    offsets = ms.placeholder((bags + 1,), "int64", values=(0, picks + 1), sorted=True)

    def bag(b, d):
        k = ms.reduce_axis((offsets[b], offsets[b + 1]))
        return ms.sum(table[ids[k], d], k)

    def numpy(table, ids, offsets):
        return np.stack([table[part].sum(0) for part in np.split(ids, offsets)[1:-1]])

    return ms.Workload([table, ids, offsets], [ms.compute((bags, width), bag)]), numpy


def sparse_rows(rows=23, columns=31, entries=150):
    values, x = ms.placeholder((entries,)), ms.placeholder((columns,))
    column = ms.placeholder((entries,), "int32", values=(0, columns))
    starts = ms.placeholder((rows + 1,), "int32", values=(0, entries + 1), sorted=True)

    def row(i):
        k = ms.reduce_axis((starts[i], starts[i + 1]))
        return ms.sum(values[k] * x[column[k]], k)

    def numpy(values, column, starts, x):
        return np.array([part.sum() for part in np.split(values * x[column], starts)[1:-1]])

    return ms.Workload([values, column, starts, x], [ms.compute((rows,), row)]), numpy


IRREGULAR = [
    int8_dense,
    four_bit_gemv,
    rotary_embedding,
    clamped_stencil,
    welford_variance,
    embedding_bag,
    sparse_rows,
]
