"""Rotary embeddings: pairs of a head's columns turn by angles that follow the token's position."""

from metasched.errors import ModelError
from metasched.model.builder.fitting import fits
from metasched.model.builder.indexing import rows_at
from metasched.model.builder.joining import concatenate
from metasched.model.builder.operations import pointwise
from metasched.model.builder.views import along, reshape, sliced, split, with_new_axes
from metasched.model.graph.buffers import TensorView, constant


def rotated(
    x: TensorView,
    positions: TensorView,
    cosines: TensorView,
    sines: TensorView,
    width: int,
    *,
    interleaved: bool,
) -> TensorView:
    """`x` is `[batch, heads, tokens, columns]`, and its first `width` columns turn.

    `positions` is `[batch or 1, tokens]`, and the tables have a row for each. A pair is two
    neighbours if `interleaved`, and else the same column in the two halves.
    """
    pairs = width // 2
    if width % 2 or not all(fits(x.shape, (*cosines.shape[:1], pairs)) for x in (cosines, sines)):
        shapes = f"{cosines.shape} and {sines.shape}"
        raise ModelError(f"its tables of {shapes} do not suit {width} columns that turn")
    turning, rest = split(x, 3, [width, x.shape[3] - width])
    partners = 4 if interleaved else 3
    paired = reshape(turning, (*x.shape[:3], *((pairs, 2) if interleaved else (2, pairs))))
    swapped = sliced(paired, {partners: slice(None, None, -1)})
    angles = [with_new_axes(rows_at(each, positions), [1, partners]) for each in (cosines, sines)]
    signs = along(constant([-1, 1], x.dtype), partners, paired.rank)
    turned = pointwise(
        lambda own, other, cosine, sine, sign: own * cosine + sign * other * sine,
        paired,
        swapped,
        *angles,
        signs,
    )
    return concatenate([reshape(turned, turning.shape), rest], 3)
