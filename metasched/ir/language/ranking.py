"""`top_k`: the greatest or least terms along an axis, in order. A sort keeps them all."""

from collections.abc import Callable
from numbers import Integral

from metasched.errors import WorkloadError
from metasched.ir.algebra import index
from metasched.ir.algebra.proofs import proves_nonnegative
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr, Operand, as_expr, convert, stored
from metasched.ir.language.compute import check_size, output_axes
from metasched.ir.language.hoisting import hoist_inside
from metasched.ir.language.stages import define_stage
from metasched.ir.nodes import ZERO, Call, Const, Node
from metasched.ir.operations import Op
from metasched.ir.tensor import (
    Axis,
    Reduction,
    ReductionKind,
    Shape,
    Size,
    Tensor,
    as_extents,
    normalize,
)


def top_k(
    shape: Shape,
    fn: Callable[..., Operand],
    k: Size | None = None,
    axis: int = -1,
    largest: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """`(values, indices)` of the `k` greatest or least terms along an axis, the best first.

    The terms have this `shape`, and `fn(i, j, ...)` gives each. Equal terms keep their order, and
    NaN is greater than everything. Without `k` all are kept, which is a sort. If a call's dims
    leave fewer than `k` terms, the results are that much shorter.
    """
    axes, label = list(output_axes(shape, fn, name, "top_k")), name or "top_k"
    if not isinstance(axis, Integral) or not -len(axes) <= axis < len(axes):
        raise WorkloadError(f"the terms of {label!r} have rank {len(axes)}, so no axis {axis!r}")
    if not isinstance(largest, bool):
        raise WorkloadError(f"{label!r} takes True or False for its order, not {largest!r:.80}")
    position = int(axis) % len(axes)
    term = as_expr(fn(*map(Expr, axes)))
    # A 16-bit float is rounded first, or values that come out equal might not keep their order.
    value = convert(stored(term), term.dtype.computed_as)
    check_size([value])
    kind = ReductionKind.LARGEST if largest else ReductionKind.SMALLEST
    dtypes = (DType.INT64, term.dtype)
    ranking = Reduction(kind, (axes[position],), (value,), (), dtypes, rank_axis=position)
    axes[position] = Axis.between("rank", ZERO, _kept(k, axes[position].stop, label))
    indices, values = define_stage(name, tuple(axes), hoist_inside(name, tuple(axes), ranking))
    return values, indices


def is_at_most(count: Node, length: Node) -> bool:
    """Of two sizes as the user wrote them, whatever the dims are."""
    return proves_nonnegative(index.subtract(normalize(length), normalize(count)), {})


def _kept(k: Size | None, length: Node, label: str) -> Node:
    if k is None:
        return length
    if isinstance(k, bool) or not isinstance(k, Integral | Expr):
        raise WorkloadError(f"k of {label!r} must be an integer or a dim, not {k!r:.80}")
    (count,) = as_extents([k], label)
    if is_at_most(count, length):
        return count
    if isinstance(count, Const) and isinstance(length, Const):
        raise WorkloadError(f"{label!r} cannot keep {count.value} of {length.value} terms; lower k")
    return Call(Op.MIN, (count, length), DType.INT64)
