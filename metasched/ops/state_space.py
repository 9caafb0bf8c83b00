"""The selective scan of state-space models such as Mamba."""

from metasched.ir.expr import Expr, as_expr
from metasched.ir.language import reductions
from metasched.ir.language.compute import compute
from metasched.ir.language.elementwise import exp
from metasched.ir.language.recurrence import recurrence
from metasched.ir.tensor import Tensor
from metasched.ops.checks import require_rank, require_shape
from metasched.ops.formulas.precision import float_type


def selective_scan(
    x: Tensor,
    delta: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    skip: Tensor | None = None,
    *,
    initial: Tensor | None = None,
    name: str = "selective_scan",
) -> tuple[Tensor, Tensor]:
    """The outputs, in the shape of `x`, and the last state, `[batch, channels, width]`.

    Each step is `h = exp(delta * a) * h + delta * x * b`, and gives `sum(h * c) + skip * x`, summed
    over the width. `x` and `delta` are `[batch, length, channels]`, `a` is `[channels, width]`,
    `b` and `c` are `[batch, length, width]`, and `skip` is `[channels]`.

    The state starts from `initial` or 0. With 16-bit inputs it is float32.
    """
    require_rank(name, x, 3)
    require_rank(name, a, 2)
    (batch, length, channels), width = x.shape, a.shape[1]
    state_shape = batch, channels, width
    shapes = [(delta, x.shape), (a, (channels, width)), (b, (batch, length, width)), (c, b.shape)]
    for tensor, shape in [*shapes, (skip, (channels,)), (initial, state_shape)]:
        if tensor is not None:
            require_shape(name, tensor, shape)
    dtype = float_type(x)
    wide = dtype.computed_as

    def step(t: Expr, h: Tensor) -> tuple[Tensor, Tensor]:
        def update(row: Expr, d: Expr, n: Expr) -> Expr:
            rate, kept = delta[row, t, d].astype(wide), h[row, d, n]
            taken = rate * x[row, t, d].astype(wide) * b[row, t, n].astype(wide)
            return exp(rate * a[d, n].astype(wide)) * kept + taken

        def read_out(row: Expr, d: Expr) -> Expr:
            n = reductions.reduce_axis(width, "n")
            return reductions.sum(new[row, d, n] * c[row, t, n].astype(wide), n)

        new = compute(state_shape, update, f"{name}_next")
        return new, compute((batch, channels), read_out, f"{name}_sums")

    def start(*at: Expr) -> Expr:
        return (as_expr(0.0) if initial is None else initial[at]).astype(wide)

    last, sums = recurrence(length, step, compute(state_shape, start), name=f"{name}_state")

    def output(row: Expr, t: Expr, d: Expr) -> Expr:
        total: Expr = sums[t, row, d]
        if skip is not None:
            total += skip[d].astype(wide) * x[row, t, d].astype(wide)
        return total.astype(dtype)

    return compute(x.shape, output, name), last
