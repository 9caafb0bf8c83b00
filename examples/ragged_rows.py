"""Sum the first `R[i]` entries of each row, for any sizes: tuned, and by hand for a GPU."""

import numpy as np

import metasched as ms

n, m = ms.dim("n", typical=1024), ms.dim("m", typical=512)
A = ms.placeholder((n, m), name="A")
R = ms.placeholder((n,), "int32", name="R", values=(0, m + 1))


def row_sum(i: ms.Expr) -> ms.Expr:
    k = ms.reduce_axis(R[i], name="k")
    return ms.sum(A[i, k], axis=k)


workload = ms.Workload([A, R], [ms.compute((n,), row_sum, name="B")], name="ragged_rows")


def across_threads() -> ms.Schedule:
    """Sixteen threads share a row, and a block takes 32 rows."""
    sch = ms.Schedule(workload)
    _, k = sch.get_loops("B")
    partial = sch.rfactor(sch.split(k, [None, 16])[1])
    i, lanes = sch.get_loops("B")
    blocks, rows = sch.split(i, [None, 32])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(rows, "threadIdx.y")
    sch.bind(lanes, "threadIdx.x")
    sch.compute_at(partial, lanes)
    return sch


if __name__ == "__main__":
    ones, lengths = np.ones((4, 100), "float32"), np.array([0, 1, 33, 100], "int32")
    on_cpu = ms.tune(workload, trials=8).kernel
    # With a GPU, this would be ms.build(across_threads(), "cuda").
    emulated = ms.testing.emulate(across_threads(), "cuda/sm_90")
    for kernel in (on_cpu, emulated):
        print(sums := kernel(ones, lengths))
        assert (sums == lengths).all()
