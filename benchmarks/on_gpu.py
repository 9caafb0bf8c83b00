"""Tune on a GPU, check each kernel against PyTorch, and time the two by the GPU's own clock."""

import argparse
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import metasched as ms
from peers.formulation import Formulations, plain
from peers.in_torch import IN_TORCH
from suite import SUITE, arguments, bound

_ROUNDS = 7
_CALLS = 20
_CYCLES_PER_SECOND = 3e9
_LARGE = {"rows": 8192, "cols": 4096}


class Row(NamedTuple):
    """The goals are the least speed-up over PyTorch, and the least share of copy bandwidth."""

    workload: Callable[[], ms.Workload]
    in_torch: Formulations
    seconds: float
    speed_up: float = 0
    bandwidth: float = 0


def _large(op: str, in_torch: Formulations) -> Row:
    return Row(partial(ms.Workload.from_op, op, **_LARGE), in_torch, 75, 1, 0.85)


def _histogram(bins: int) -> Row:
    """Like `histc`, it leaves out a value beyond the bins, and so waits for no bounds check."""
    x = ms.placeholder(1 << 24, "int32", values=(0, bins))
    k = ms.reduce_axis(x.shape[0])
    add = ms.reducer(lambda a, b: a + b, 0)  # It counts in int32, as `histc` does.
    counts = ms.compute((bins,), lambda b: add(np.int32(1), k, where=x[k] == b))
    return Row(partial(ms.Workload, [x], [counts]), plain(lambda x: x.histc(bins, 0, bins)), 30)


def _scatter_add(*, float_atomics: bool) -> Row:
    """PyTorch uses atomics in both."""
    to, x = ms.placeholder(100_000, "int32", values=(0, 50_000)), ms.placeholder((100_000, 64))
    y = ms.scatter((50_000, 64), x.shape, lambda k, d: ((to[k], d), x[k, d]), ms.sum)
    theirs = plain(lambda to, x: x.new_zeros(50_000, 64).index_add_(0, to, x))
    return Row(partial(ms.Workload, [to, x], [y], float_atomics=float_atomics), theirs, 30)


def _cumsum(shape: tuple[int, ...], axis: int) -> Row:
    def workload() -> ms.Workload:
        # Totals that crossed 0 would lose the digits by which they are compared with PyTorch's.
        x = ms.placeholder(shape, name="x", values=(0, 1))
        return ms.Workload([x], [ms.ops.cumsum(x, axis)], "cumsum")

    return Row(workload, plain(lambda x: x.cumsum(axis)), 30)


def _halves(op: str, in_torch: Formulations, seconds: float, goal: float, **sizes: object) -> Row:
    return Row(partial(ms.Workload.from_op, op, dtype="float16", **sizes), in_torch, seconds, goal)


def _fused_dense(rows: int, columns: int, depth: int) -> Row:
    """The peer may take Triton's fused kernels, and times them against cuBLAS itself."""

    def dense(x: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(x, weights, bias).relu()

    theirs = plain(torch.compile(dense, dynamic=False, mode="max-autotune-no-cudagraphs"))
    sizes = {"batch": rows, "in_features": depth, "out_features": columns}
    return _halves("dense", theirs, 40, 1, bias=True, activation="relu", **sizes)


def _attention(tokens: int, width: int, *, causal: bool) -> Row:
    def flash(*operands: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(*operands, is_causal=causal)

    sizes = {"heads": 16, "tokens": tokens, "head_dim": width}
    return _halves("attention", plain(flash), 80, 0.9, causal=causal, **sizes)


_GOALS = {"matmul-1024": 0.9, "SFM": 1, "NRM": 1, "layer-norm": 1, "argmax-exp": 1}
ROWS = {name: Row(make, IN_TORCH[name], 30, _GOALS.get(name, 0)) for name, make in SUITE.items()}
ROWS |= {
    "matmul-4096": Row(
        partial(ms.Workload.from_op, "matmul", m=4096, n=4096, k=4096), IN_TORCH["GMM"], 90, 0.9
    ),
    "softmax-large": _large("softmax", IN_TORCH["SFM"]),
    "layer-norm-large": _large("layer_norm", IN_TORCH["layer-norm"]),
    "argmax-large": _large("argmax", plain(lambda x: tuple(x.max(1))[::-1])),
}
_SCATTERS = {
    "histogram-256": _histogram(256),
    "histogram-65536": _histogram(1 << 16),
    "scatter-add": _scatter_add(float_atomics=True),
    "scatter-add-same-bits": _scatter_add(float_atomics=False),
}
_SCANS = {
    "cumsum-long-row": _cumsum((1 << 24,), 0),
    "cumsum-many-rows": _cumsum((8192, 4096), 1),
    "cumsum-columns": _cumsum((4096, 8192), 0),
}
_PRODUCTS = {
    f"float16-{m}x{n}x{k}": _halves("matmul", plain(torch.matmul), 100, 0.6, m=m, n=n, k=k)
    for m, n, k in [(4096, 4096, 4096), (8192, 8192, 2048), (2000, 3000, 4104)]
}
_SKINNY = {
    "fused-{}x{}x{}".format(*sizes): _fused_dense(*sizes)
    for sizes in [(256, 256, 256), (16, 4096, 4096), (128, 3072, 768), (4096, 64, 1024)]
}
_ATTENTIONS = {
    "attention-causal-64": _attention(4096, 64, causal=True),
    "attention-causal-128": _attention(4096, 128, causal=True),
    "attention-plain-64": _attention(1024, 64, causal=False),
}
PARTS = {
    "suite-1": list(SUITE)[:10],
    "suite-2": list(SUITE)[10:],
    "large": list(ROWS)[len(SUITE) :],
    "products": list(_PRODUCTS),
    "skinny": list(_SKINNY),
    "attentions": list(_ATTENTIONS),
    "scans": list(_SCANS),
    "scatters": list(_SCATTERS),
}
ROWS |= _PRODUCTS | _SKINNY | _ATTENTIONS | _SCANS | _SCATTERS


def race(contenders: Sequence[Callable[[], object]]) -> list[float]:
    """Each one's median seconds on the GPU, over alternating bursts."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(_ROUNDS):
        for contender, own in zip(contenders, times, strict=True):
            own.append(_burst(contender))
    return [statistics.median(own) for own in times]


def _burst(contender: Callable[[], object]) -> float:
    """The calls queue up behind a kernel that only waits, so Python's own time is left out.

    A kernel of ours that checks bounds, as `ragged-sum` does, waits in each call, and so pays it.
    """
    contender()
    torch.cuda.synchronize()
    began = time.perf_counter()
    contender()
    queueing = _CALLS * (time.perf_counter() - began)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(int(2 * queueing * _CYCLES_PER_SECOND))
    start.record()
    for _ in range(_CALLS):
        contender()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / _CALLS


def measure(name: str, seconds: float | None) -> bool:
    """Prints a row of the table, and gives whether the goals are met."""
    row = ROWS[name]
    workload = row.workload()
    tensors = [torch.from_numpy(array).cuda() for array in arguments(workload)]
    theirs, contenders = row.in_torch(*tensors)[0], []
    expected = theirs.in_our_layout(theirs.call())  # If the peer fails, no tuning is wasted.
    result = ms.tune(workload, "cuda", seconds=seconds or row.seconds, database=":memory:")
    failures = [record.error for record in result.records if record.error]
    assert not [each for each in failures if each.kind in ("wrong", "crash")], failures
    rtol, atol = 1e-3, 1e-2
    if tensors[0].dtype is torch.float16:
        # cuBLAS may add the parts of a sum in float16, so a small result has a large one's error.
        rtol, atol = 4e-3, 4e-3 * expected.abs().max().item()
    for kernel in (result.kernel, ms.compile(workload, "cuda", database=":memory:")):
        ready, free = bound(kernel, tensors)
        torch.testing.assert_close(ready(*free), expected, rtol=rtol, atol=atol)
        contenders.append(partial(ready, *free))
    outputs = contenders[0]()
    moved = sum(
        t.nbytes for t in (*tensors, *(outputs if isinstance(outputs, tuple) else [outputs]))
    )
    source = torch.zeros(moved // 2, dtype=torch.uint8, device="cuda")
    tuned, untuned, other, copying = race([*contenders, theirs.call, source.clone])
    met = other / tuned >= row.speed_up and copying / tuned >= row.bandwidth
    cells = [name, len(result.records), len(failures)]
    cells += [f"{each * 1e6:,.1f}" for each in (tuned, untuned, other)]
    cells += [f"{other / tuned:.2f}", f"{copying / tuned:.0%}" if row.bandwidth else ""]
    print(
        "|",
        " | ".join(map(str, cells)),
        "|",
        ("met" if met else "MISSED") * bool(row.speed_up),
        "|",
        flush=True,
    )
    return met


def passes(name: str, seconds: float | None) -> bool:
    """Time on a GPU is scarce, so one workload's failure does not end the part."""
    try:
        return measure(name, seconds)
    except Exception:
        print(f"| {name} | | | | | | | | FAILED |", flush=True)
        traceback.print_exc()
        return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PARTS), help=", ".join([*PARTS, *ROWS]))
    parser.add_argument("--seconds", type=float, help="of tuning for each, in place of its own")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU; this needs one, and a build of PyTorch for CUDA")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    print(f"{ms.Target('cuda')}, PyTorch {torch.__version__}\n")
    print(
        "| Workload | Trials | Failed | Tuned, µs | Untuned, µs | PyTorch, µs "
        "| Speed-up | Of a copy | Goal |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|---|")
    names = [name for given in options.names for name in PARTS.get(given, [given])]
    missed = [name for name in names if not passes(name, options.seconds)]
    print(f"\nFailed, or missed its goal: {', '.join(missed) or 'none'}.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
