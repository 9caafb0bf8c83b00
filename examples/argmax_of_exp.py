"""The index and value of each row's largest `exp`, by `argmax` and by a reducer of our own."""

import math

import numpy as np

import metasched as ms

Pair = tuple[ms.Expr, ms.Expr]

n, m = ms.dim("n", typical=256), ms.dim("m", typical=1000)
A, k = ms.placeholder((n, m), name="A"), ms.reduce_axis(m, name="k")
E = ms.compute((n, m), lambda i, j: ms.exp(A[i, j]), name="E")


def larger(a: Pair, b: Pair) -> Pair:
    keep = a[1] >= b[1]
    return ms.where(keep, a[0], b[0]), ms.where(keep, a[1], b[1])


largest = ms.reducer(larger, (-1, -math.inf))
built_in = ms.Workload([A], ms.compute((n,), lambda i: ms.argmax(E[i, k], k), name="best"))
our_own = ms.Workload([A], ms.compute((n,), lambda i: largest((k, E[i, k]), k), name="best"))

if __name__ == "__main__":
    a = np.zeros((3, 1000), "float32")
    a[:, [5, 256, 999]] = 1
    # Among ties, `argmax` gives the first. A reducer that does not look at positions may give any.
    for workload, allowed in ((built_in, {5}), (our_own, {5, 256, 999})):
        sch = ms.Schedule(workload)
        sch.compute_inline("E")
        sch.rfactor(sch.split(sch.get_loops("best")[1], [None, 16])[1])
        indices, values = ms.build(sch)(a)
        print(indices, values)
        assert set(indices) <= allowed and np.allclose(values, math.e)
