"""Top-k and sort along one axis of a tensor. Both are stable, and NaN is greater than all else."""

from metasched.ir.language import ranking
from metasched.ir.tensor import Size, Tensor
from metasched.ops.checks import require_tensors


def top_k(
    x: Tensor, k: Size, axis: int = -1, *, largest: bool = True, name: str = "top_k"
) -> tuple[Tensor, Tensor]:
    """`(values, indices)` of the `k` greatest or least elements, the best first."""
    require_tensors(name, x)
    return ranking.top_k(x.shape, lambda *at: x[at], k, axis, largest, name)


def sort(x: Tensor, axis: int = -1, *, descending: bool = False, name: str = "sort") -> Tensor:
    """The elements in order."""
    return _sorted(x, axis, descending, name)[0]


def argsort(
    x: Tensor, axis: int = -1, *, descending: bool = False, name: str = "argsort"
) -> Tensor:
    """The indices that put the elements in order."""
    return _sorted(x, axis, descending, name)[1]


def _sorted(x: Tensor, axis: int, descending: bool, name: str) -> tuple[Tensor, Tensor]:
    require_tensors(name, x)
    return ranking.top_k(x.shape, lambda *at: x[at], None, axis, descending, name)
