"""Reading a tensor at arrays of indices, through a strided view wherever they are affine."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from metasched.ir.reference.operations import Array
from metasched.ir.reference.products import joint_shape
from metasched.ir.reference.semantics import Interval, Semantics


def read(
    semantics: Semantics, source: Interval, indices: Sequence[Interval], ndim: int
) -> tuple[Interval, Array | None]:
    """The elements, and where they lie outside the tensor. Those outside are arbitrary."""
    sizes = source[0].shape
    if not indices:
        return tuple(x.reshape((1,) * ndim) for x in source), None
    if 0 in sizes:
        return (np.zeros((1,) * ndim, source[0].dtype),), np.ones((1,) * ndim, bool)
    spans = [(int(index[0].min()), int(index[-1].max())) for index in indices]
    escapes = [
        (index[-1] < 0) | (index[0] >= size)
        for index, size, (low, high) in zip(indices, sizes, spans, strict=True)
        if low < 0 or high >= size
    ]
    outside = functools.reduce(np.logical_or, escapes) if escapes else None
    shape = joint_shape(*(index[0].shape for index in indices))
    # Padding a copy of the region pays only if that is not much larger than what is read.
    if not escapes or math.prod(high - low + 1 for low, high in spans) <= 8 * math.prod(shape):
        steps = [_steps(index[0]) if len(index) == 1 else None for index in indices]
        if all(step is not None for step in steps):
            first = [int(i[0].flat[0]) - low for i, (low, _) in zip(indices, spans, strict=True)]
            regions = [_region(x, spans) for x in source]
            return tuple(_view(x, first, np.array(steps), shape) for x in regions), outside
    if escapes:
        pairs = zip(indices, sizes, strict=True)
        indices = [tuple(x.clip(0, size - 1) for x in index) for index, size in pairs]
    return semantics.gather(source, indices), outside


def _steps(index: Array) -> list[int] | None:
    """How much the index grows along each axis, if that is the same everywhere."""
    steps = []
    for axis, size in enumerate(index.shape):
        growth = np.diff(index, axis=axis) if size > 1 else np.zeros(1, int)
        steps.append(int(growth.flat[0]))
        if (growth != steps[-1]).any():
            return None
    return steps


def _region(x: Array, spans: Sequence[tuple[int, int]]) -> Array:
    """The inclusive spans of `x`, with zeros where they leave it."""
    inside = x[tuple(slice(max(low, 0), max(high + 1, 0)) for low, high in spans)]
    shape = tuple(high - low + 1 for low, high in spans)
    if inside.shape == shape:
        return inside
    padded = np.zeros(shape, x.dtype)
    margins = [max(-low, 0) for low, _ in spans]
    padded[tuple(slice(m, m + n) for m, n in zip(margins, inside.shape, strict=True))] = inside
    return padded


def _view(x: Array, first: list[int], steps: Array, shape: tuple[int, ...]) -> Array:
    corner = x[tuple(slice(start, None) for start in first)]
    # `as_strided` does not keep bfloat16, so it is handed plain bits.
    bits = corner.view(f"u{x.itemsize}")
    return as_strided(bits, shape, (x.strides @ steps).tolist(), writeable=False).view(x.dtype)
