"""Reshapes, transposes and slices. They change strides, and move nothing.

A quantized tensor stays one wherever its parameters can follow its codes.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, TypeVar

from metasched.errors import ModelError
from metasched.ir.open_sizes import Size, is_open, nominal
from metasched.model.builder.axes import axis_of, distinct_axes_of
from metasched.model.builder.operations import broadcast, copy, decoded, dequantized, settled
from metasched.model.builder.runs import run_of
from metasched.model.graph.assumptions import equal, may_be_equal, proves
from metasched.model.graph.buffers import Quantized, Shape, TensorView, constant, empty, fixed

_S = TypeVar("_S")


def transpose(x: TensorView, axes: Sequence[int]) -> TensorView:
    if sorted(axes) != list(range(x.rank)):
        raise ModelError(f"{list(axes)} is no order of {x.rank} axes")
    if form := x.quantized:
        return dequantized(_transposed_parts(form, axes), x.dtype)
    if x.array is not None:
        return x.with_contents(x.array.transpose(axes))
    shape, strides = (tuple(each[axis] for axis in axes) for each in (x.shape, x.strides))
    return replace(x, shape=shape, strides=strides)


def matrix_transpose(x: TensorView) -> TensorView:
    """With its last two axes swapped."""
    axes = list(range(x.rank))
    return transpose(x, [*axes[:-2], *reversed(axes[-2:])])


def sliced(x: TensorView, parts: Mapping[int, slice]) -> TensorView:
    """As Python slices, by axis."""
    if x.quantized and not x.quantized.blocks:
        return dequantized(_sliced_parts(x.quantized, parts), x.dtype)
    x = decoded(x)
    cuts: list[Any] = [parts.get(axis, slice(None)) for axis in range(x.rank)]
    if x.array is not None and not any(is_open(cut.start, cut.stop) for cut in cuts):
        return constant(x.array[(*cuts, ...)])
    runs = list(map(run_of, x.shape, cuts))
    shape = tuple(each.length for each in runs)
    if 0 in shape:
        return empty(shape, x.dtype)
    pairs = list(zip(runs, x.strides, strict=True))
    strides = tuple(0 if each.length == 1 else each.step * stride for each, stride in pairs)
    offset = x.offset + sum(each.start * stride for each, stride in pairs)
    return settled(replace(x, shape=shape, strides=strides, offset=offset))


def split(x: TensorView, axis: int, lengths: Sequence[Size]) -> list[TensorView]:
    axis = axis_of(axis, x.rank)
    if not may_be_equal(sum(lengths), x.shape[axis]) or _has_negative(lengths):
        raise ModelError(f"the parts {lengths} do not make up an axis of {x.shape[axis]}")
    equal(sum(lengths), x.shape[axis])
    bounds = pairwise(accumulate(lengths, initial=0))
    return [sliced(x, {axis: slice(start, stop)}) for start, stop in bounds]


def reshape(x: TensorView, sizes: Iterable[Size]) -> TensorView:
    """Axes that merge must be neighbours in memory. If they are not, they are stored anew."""
    shape = tuple(sizes)
    if not may_be_equal(math.prod(shape), x.size) or _has_negative(shape):
        raise ModelError(f"the shape {x.shape} cannot become {shape}")
    equal(x.size, math.prod(shape))
    if not x.size and is_open(*x.shape, *shape):
        return empty(shape, x.dtype)
    if x.quantized and (form := _reshaped_parts(x.quantized, shape)):
        return dequantized(form, x.dtype)
    x = decoded(x)
    if x.array is not None and not is_open(*shape):
        return x.with_contents(x.array.reshape(fixed(shape)))
    groups = list(_groups(x.shape, shape))
    if not reshapes_freely(x, shape):
        x = _stored_side_by_side(x, [old for old, _ in groups])
    strides: list[Size] = [0] * len(shape)
    for old, new in groups:
        step = x.strides[old[-1]] if old else 0
        for axis in reversed(new):
            strides[axis], step = step, step * shape[axis]
    return replace(x, shape=shape, strides=tuple(strides))


def _has_negative(sizes: Iterable[Size]) -> bool:
    return any(proves(-size - 1) for size in sizes)


def reshapes_freely(x: TensorView, shape: Shape) -> bool:
    return not x.size or all(_are_neighbours(x, old) for old, _ in _groups(x.shape, shape))


def with_size_inferred(sizes: Sequence[Size], count: Size) -> list[Size]:
    """A single -1 becomes the size that makes `count` elements, if there is one."""
    others = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) != 1 or not others or (not is_open(count, others) and count % others):
        return list(sizes)
    return [count // others if size == -1 else size for size in sizes]


def with_new_axes(x: TensorView, axes: Sequence[int]) -> TensorView:
    """These axes of the result are new, and have size 1."""
    shape = list(x.shape)
    for axis in sorted(distinct_axes_of(axes, x.rank + len(axes))):
        shape.insert(axis, 1)
    return reshape(x, shape)


def without(x: TensorView, axes: Iterable[int]) -> TensorView:
    """These axes have size 1."""
    dropped = set(axes)
    return reshape(x, (size for axis, size in enumerate(x.shape) if axis not in dropped))


def along(x: TensorView, axis: int, rank: int) -> TensorView:
    """So that its first axis broadcasts against that axis of a tensor of this rank."""
    return reshape(x, (*x.shape, *[1] * (rank - axis - x.rank)))


def tile(x: TensorView, repeats: Sequence[Size]) -> TensorView:
    """Each axis gets a broadcast one before it, and the two merge."""
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = reshape(x, (each for size in x.shape for each in (1, size)))
    repeated = broadcast(spaced, tuple(each for pair in pairs for each in pair))
    return reshape(repeated, map(math.prod, pairs))


def _with_rank(shape: tuple[_S, ...], rank: int) -> tuple[_S | int, ...]:
    return (*[1] * (rank - len(shape)), *shape)


def _transposed_parts(form: Quantized, axes: Sequence[int]) -> Quantized:
    def view(x: TensorView) -> TensorView:
        return transpose(reshape(x, _with_rank(x.shape, len(axes))), axes)

    blocks = form.blocks and tuple(_with_rank(form.blocks, len(axes))[axis] for axis in axes)
    return replace(form.viewed(view(form.codes), view), blocks=blocks)


def _sliced_parts(form: Quantized, parts: Mapping[int, slice]) -> Quantized:
    def view(x: TensorView) -> TensorView:
        x = reshape(x, _with_rank(x.shape, form.codes.rank))
        return sliced(x, {axis: cut for axis, cut in parts.items() if x.shape[axis] != 1})

    return form.viewed(sliced(form.codes, parts), view)


def _reshaped_parts(form: Quantized, shape: Shape) -> Quantized | None:
    """None if an axis along which a parameter varies merges with another, or splits its blocks."""
    old = form.codes.shape
    old_blocks, blocks = _with_rank(form.blocks, len(old)), [1] * len(shape)
    shapes: dict[TensorView, list[Size]] = {x: [1] * len(shape) for x in form.parameters}
    for old_run, new_run in _groups(old, shape):
        if not (old_run and new_run):
            return None
        block = max(old_blocks[axis] for axis in old_run)
        if block > 1 and len(old_run) + len(new_run) > 2:
            return None
        blocks[new_run[0]] = block
        for parameter, sizes in shapes.items():
            own = _with_rank(parameter.shape, len(old))
            if any(own[axis] not in (0, 1) for axis in old_run):
                for axis in new_run:
                    sizes[axis] = (shape[axis] + block - 1) // block
    if any(math.prod(sizes) != parameter.size for parameter, sizes in shapes.items()):
        return None
    reshaped = form.viewed(reshape(form.codes, shape), lambda x: reshape(x, shapes[x]))
    return replace(reshaped, blocks=form.blocks and tuple(blocks))


def _stored_side_by_side(x: TensorView, runs: list[list[int]]) -> TensorView:
    """A copy in which the axes of each run are neighbours. The runs keep their order in memory."""

    def least_stride(run: list[int]) -> float:
        return min((abs(nominal(x.strides[axis])) or math.inf for axis in run), default=0)

    ordered = sorted(runs, key=least_stride, reverse=True)
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    return copy(x, (*ones, *(axis for run in ordered for axis in run)))


def _groups(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of old and new axes that hold the same elements."""
    old_axes = [axis for axis, size in enumerate(old) if size != 1]
    new_axes = [axis for axis, size in enumerate(new) if size != 1]
    while old_axes or new_axes:
        old_run: list[int] = []
        new_run: list[int] = []
        # Open sizes may be equal only by a condition. The last runs then take all that is left.
        while old_axes or new_axes:
            gap = math.prod(old[n] for n in old_run) - math.prod(new[n] for n in new_run)
            if old_run and new_run and gap == 0:
                break
            if old_axes and (not (old_run and new_axes) or (new_run and nominal(gap) < 0)):
                old_run.append(old_axes.pop(0))
            else:
                new_run.append(new_axes.pop(0))
        yield old_run, new_run


def _are_neighbours(x: TensorView, axes: list[int]) -> bool:
    pairs = pairwise(axes)
    return all(x.strides[outer] == x.strides[inner] * x.shape[inner] for outer, inner in pairs)
