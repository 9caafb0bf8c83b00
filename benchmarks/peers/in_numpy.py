"""The workloads that NumPy, with its OpenBLAS, can do in a few calls."""

from typing import Any

import numpy as np

from peers.formulation import Formulations, plain


def _by_segments(x: Any, lengths: Any) -> Any:
    starts = np.arange(len(x)) * x.shape[1]
    edges = np.stack([starts, starts + lengths], 1).ravel()
    sums = np.add.reduceat(x.ravel(), edges[edges < x.size])[::2]
    return np.where(lengths > 0, sums, 0)


def _largest_exp(x: Any) -> Any:
    """Taking `argmax` first is another computation: it misses the ties that `exp` makes."""
    powers = np.exp(x)
    index = powers.argmax(1)
    return index, powers[np.arange(len(x)), index]


def _norm(x: Any) -> Any:
    return np.sqrt(np.vdot(x, x))


_MATMUL = plain(np.matmul)

IN_NUMPY: dict[str, Formulations] = {
    "GMM": _MATMUL,
    "TBG": plain(lambda q, k: q.transpose(0, 2, 1, 3) @ k.transpose(0, 2, 3, 1)),
    "NRM": plain(_norm),
    "matmul-1024": _MATMUL,
    "matmul-primes": _MATMUL,
    "gemv": _MATMUL,
    "argmax-exp": plain(_largest_exp),
    "ragged-sum": plain(_by_segments),
    "matmul-skinny": plain(lambda a, b: a @ b.T),
    "matmul-tiny": _MATMUL,
    "symmetric-part": plain(lambda x: (x + x.T) * 0.5),
}
