"""NumPy's broadcasting, and the arithmetic on whole tensors that uses it."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

from metasched.errors import WorkloadError
from metasched.ir.expr import Expr
from metasched.ir.language.compute import compute
from metasched.ir.tensor import Size, Tensor, same_size
from metasched.ops.checks import require_tensors


def broadcast_shape(name: str, a: Sequence[Size], b: Sequence[Size]) -> tuple[Size, ...]:
    """Only a literal 1 stretches: a dim never does, whatever its value in a call."""
    sizes = []
    for x, y in zip_longest(reversed(a), reversed(b), fillvalue=1):
        if not (same_size(x, y) or same_size(x, 1) or same_size(y, 1)):
            raise WorkloadError(f"{name}: the shapes {tuple(a)} and {tuple(b)} do not broadcast")
        sizes.append(y if same_size(x, 1) else x)
    return tuple(reversed(sizes))


def broadcast_indices(shape: Sequence[Size], indices: Sequence[Expr]) -> list[Size]:
    """Where a tensor of this shape is read for an element of a broadcast result."""
    trailing = indices[len(indices) - len(shape) :]
    return [0 if same_size(size, 1) else i for size, i in zip(shape, trailing, strict=True)]


def _combine(name: str, a: Tensor, b: Tensor, fn: Callable[[Expr, Expr], Expr]) -> Tensor:
    require_tensors(name, a, b)
    return compute(
        broadcast_shape(name, a.shape, b.shape),
        lambda *i: fn(a[broadcast_indices(a.shape, i)], b[broadcast_indices(b.shape, i)]),
        name,
    )


def add(a: Tensor, b: Tensor, *, name: str = "add") -> Tensor:
    """`a + b`, broadcast as in NumPy."""
    return _combine(name, a, b, lambda x, y: x + y)


def multiply(a: Tensor, b: Tensor, *, name: str = "multiply") -> Tensor:
    """`a * b`, broadcast as in NumPy."""
    return _combine(name, a, b, lambda x, y: x * y)
