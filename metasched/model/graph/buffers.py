"""Operations fill buffers, and each tensor of a model is a strided view of a buffer.

So a reshape, a transpose, a slice or a broadcast is no operation: it only changes how its reader
computes an index. And a layout is only the order in which an operation stores its axes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from metasched.ir.dtypes import DType, as_dtype
from metasched.ir.expr import Expr
from metasched.ir.open_sizes import Size, is_open, nominal
from metasched.ops.formulas.readers import Reader
from metasched.runtime.arrays import Array

Shape = tuple[Size, ...]
Order = tuple[int, ...]
"""Axes, from the outermost in memory to the innermost."""


class Kind(Enum):
    POINTWISE = auto()
    REDUCTION = auto()
    """It reads each element of its operand once."""
    PRODUCT = auto()
    WINDOW = auto()
    """A reduction whose reads overlap, or leave the operand."""
    MOVE = auto()
    """It reads under conditions, or at indices from data."""
    SWEEP = auto()
    """It goes through its operands once, and computes many points together, as a scan does."""


Build = Callable[..., Sequence[Reader]]
"""`build(dtypes, *readers)` makes stages from a reader for each operand, and gives a reader for
each result. `dtypes` holds, by position, the type of each result that the model needs."""


class Built(NamedTuple):
    """One result of an operator that builds its own stages. The others have the same `build`."""

    build: Build
    position: int


class Columns(NamedTuple):
    """Says that each column of a product takes its own part of the operands after the first.

    `axes` has the axis of each that holds those parts. Equal `formula`s compute alike.
    """

    formula: Hashable
    axes: tuple[int, ...]


@dataclass(eq=False)
class Operation:
    """`element(at, *readers)` gives the result at one point of `shape`.

    It gets one reader for each operand. The order of its reads becomes that of the layer's inputs.
    If the result is `built`, those readers go to that function, and `element` gets the result's.

    `decodes` is the quantized tensor whose values it gives, if that is all that it does. One
    that `rescales_sums` turns a product's int32 sums into codes. One that `rounds` must give
    its very type, though that is a 16-bit float. One that `tests_band` stands for a constant mask.
    One that `appends` gives the memory of a state, its first operand, and then the second.
    """

    kind: Kind
    operands: Sequence[TensorView]
    element: Callable[..., Expr]
    shape: Shape
    order: Order
    operator: str = ""
    name: str = ""
    decodes: Quantized | None = None
    rescales_sums: bool = False
    rounds: bool = False
    tests_band: bool = False
    appends: bool = False
    built: Built | None = None
    columns: Columns | None = None
    copies: bool = False
    """Whether it only stores its operand in another order."""
    siblings: Sequence[str] = ()
    """The names of other nodes whose work it does."""


@dataclass(eq=False)
class Buffer:
    """Dense memory: an input, a constant `array`, or what an `operation` stores by looping.

    A constant of one element becomes a literal in its layer, unless it `is_parameter`. One that
    `is_formula` has no memory, since its operation reads none: see `formulas.py`.
    """

    loops: Shape
    dtype: DType
    operation: Operation | None = None
    array: Array | None = None
    is_parameter: bool = False
    is_formula: bool = False
    is_state: bool = False
    serial: int = field(default_factory=itertools.count().__next__)

    @property
    def size(self) -> Size:
        return math.prod(self.loops)


@dataclass(frozen=True, slots=True, eq=False)
class TensorView:
    """`strides` and `offset` count elements. Tuning draws its data from the range `values`.

    A constant's `magnitude` is a limit that its elements keep, and that its layer states.
    """

    buffer: Buffer
    shape: Shape
    strides: tuple[Size, ...]
    offset: Size = 0
    values: tuple[float, float | Size] | None = None
    magnitude: int | None = None

    @classmethod
    def dense(cls, buffer: Buffer, shape: Shape, order: Order | None = None) -> TensorView:
        return cls(buffer, shape, dense_strides(shape, order))

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    @property
    def is_open(self) -> bool:
        """Whether its shape, or its place in its buffer, depends on the call."""
        return is_open(*self.shape, *self.strides, self.offset)

    @property
    def order(self) -> Order:
        """An axis that it does not vary along stays behind the one before it."""
        keys, latest = [], math.inf
        for stride, size in zip(self.strides, self.shape, strict=True):
            if stride and size not in (0, 1):
                latest = abs(nominal(stride))
            keys.append(latest)
        return tuple(sorted(range(self.rank), key=lambda axis: -keys[axis]))

    def is_dense(self, order: Order | None = None) -> bool:
        """Whether it is its whole buffer, with the axes in this order; by default row-major."""
        own = moving_strides(self.strides, self.shape)
        dense = moving_strides(dense_strides(self.shape, order), self.shape)
        return self.size == self.buffer.size and own == dense

    @property
    def array(self) -> Array | None:
        """A constant's contents, unless the view is open."""
        if self.buffer.array is None or self.is_open:
            return None
        shape, strides = fixed(self.shape), fixed(self.strides)
        if not self.size:
            return np.empty(shape, self.dtype.numpy)
        order = self.order
        compact = [1 if strides[axis] == 0 else shape[axis] for axis in order]
        if self.offset or math.prod(compact) != self.buffer.size:  # It was cut while it was open.
            whole = np.ascontiguousarray(self.buffer.array).reshape(-1)
            steps = [each * whole.itemsize for each in strides]
            return as_strided(whole[int(self.offset) :], shape, steps, writeable=False)
        stored = self.buffer.array.reshape(compact)
        return np.broadcast_to(stored.transpose(np.argsort(order)), shape)

    def with_contents(self, rearranged: Array, order: Order | None = None) -> TensorView:
        """Another view of a constant's elements."""
        return replace(constant(rearranged, order=order), magnitude=self.magnitude)

    @property
    def quantized(self) -> Quantized | None:
        """The codes and parameters of a tensor that has them."""
        made = self.buffer.operation
        if made and made.decodes and self.shape == made.shape and self.is_dense(made.order):
            return made.decodes
        return None

    @property
    def is_constant(self) -> bool:
        """A quantized tensor may be constant too, though it has no `array`."""
        parts = [form.codes, *form.parameters] if (form := self.quantized) else [self]
        return all(each.buffer.array is not None for each in parts)


@dataclass(frozen=True, slots=True)
class Quantized:
    """The values `(codes - zero) * scale`. A missing scale is 1, and a missing zero point 0.

    The two parameters broadcast against the codes. If there are `blocks`, they give for each axis,
    counted from the end, how many neighbouring codes share one of their elements. `bits` is
    given if the codes need fewer than their type has. Codes without parameters may also be 16-bit
    floats.
    """

    codes: TensorView
    scale: TensorView | None = None
    zero: TensorView | None = None
    blocks: tuple[int, ...] = ()
    bits: int | None = None

    @property
    def parameters(self) -> list[TensorView]:
        return [each for each in (self.scale, self.zero) if each]

    @property
    def constant_scale(self) -> Array | None:
        """None if it depends on the model's data, as with the next."""
        return self.scale.array if self.scale else np.ones((), np.float32)

    @property
    def constant_zero(self) -> Array | None:
        return self.zero.array if self.zero else np.zeros((), self.codes.dtype.numpy)

    def is_uniform_along(self, axes: Iterable[int]) -> bool:
        """Whether it has no blocks, and the same parameters along these axes from the end."""
        sizes = [x.shape[axis] for axis in axes for x in self.parameters if -axis <= x.rank]
        return not self.blocks and all(size == 1 for size in sizes)

    def viewed(self, codes: TensorView, view: Callable[[TensorView], TensorView]) -> Quantized:
        """With other codes, and with the view of each parameter that is more than one number."""
        scale, zero = (view(x) if x and x.rank else x for x in (self.scale, self.zero))
        return replace(self, codes=codes, scale=scale, zero=zero)


def computed_behind(outputs: Collection[Buffer]) -> Iterator[Buffer]:
    seen, waiting = set(outputs), list(set(outputs))
    while waiting:
        buffer = waiting.pop()
        if buffer.operation and not buffer.is_formula:
            yield buffer
            fresh = {each.buffer for each in buffer.operation.operands} - seen
            seen |= fresh
            waiting += fresh


def fixed(sizes: Iterable[Size]) -> tuple[int, ...]:
    """For work that needs numbers. An open size raises a `ModelError` that names it."""
    return tuple(map(int, sizes))


def dense_strides(shape: Shape, order: Order | None = None) -> tuple[Size, ...]:
    strides: list[Size] = [0] * len(shape)
    step: Size = 1
    for axis in reversed(order or range(len(shape))):
        strides[axis], step = step, step * (shape[axis] or 1)
    return tuple(strides)


def moving_strides(strides: Sequence[Size], shape: Shape) -> tuple[Size, ...]:
    """With 0 for each axis of size 1, along which no step is ever taken."""
    return tuple(0 if size == 1 else stride for stride, size in zip(strides, shape, strict=True))


def loops_over(shape: Shape, order: Order | None = None) -> Shape:
    return tuple(shape[axis] for axis in order or range(len(shape)) if shape[axis] != 1)


def constant(contents: Any, dtype: DType | None = None, order: Order | None = None) -> TensorView:
    """It copies nothing, and stores a broadcast axis once. `order` is how kernels will get it."""
    with np.errstate(over="ignore"):  # A limit that is beyond a 16-bit float is infinite there.
        array = np.asarray(contents, dtype and dtype.numpy)
    is_broadcast = [stride == 0 and array.size > 0 for stride in array.strides]
    parts = [slice(0, 1) if each else slice(None) for each in is_broadcast]
    compact = array[(*parts, ...)]
    stored = compact.transpose(order or range(array.ndim)).squeeze()
    strides = moving_strides(dense_strides(compact.shape, order), compact.shape)
    return TensorView(
        Buffer(stored.shape, as_dtype(array.dtype), array=stored), array.shape, strides
    )


def empty(shape: Shape, dtype: DType) -> TensorView:
    """A tensor with no elements is a constant, so no layer ever has to make one."""
    nothing = constant(np.empty([0 if is_open(size) else size for size in shape], dtype.numpy))
    return replace(nothing, shape=shape)
