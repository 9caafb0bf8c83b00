"""Small products of the same rows with different weights, such as q, k and v, become one.

With few rows, each would be over almost before the threads have started on it. Only products that
have no arithmetic fused behind them are joined, since that would need a layer of its own.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

import numpy as np

from metasched.ir.open_sizes import Size, exact_quotient, is_open
from metasched.model.graph.buffers import Buffer, Operation, TensorView, constant, loops_over
from metasched.model.graph.layers import Fused
from metasched.runtime.arrays import address_of

# Reading more takes so long that a launch no longer counts.
_MOST_WEIGHT_BYTES = 4 << 20

_Readers = defaultdict[Buffer, list[Operation]]


def join_siblings(layers: Sequence[Fused], outputs: Collection[Buffer]) -> bool:
    """Change the graph behind these layers, and tell whether it must be fused anew."""
    readers: _Readers = defaultdict(list)
    for made in (each.operation for layer in layers for each in layer.members if each.operation):
        for buffer in {operand.buffer for operand in made.operands}:
            readers[buffer].append(made)
    # Each view of a constant has a buffer of its own.
    uses = Counter[int]()
    for buffer, own_readers in readers.items():
        if buffer.array is not None:
            uses[address_of(buffer.array)] += len(own_readers)
    families: defaultdict[Hashable, list[Buffer]] = defaultdict(list)
    for product, *others in (layer.members for layer in layers):
        is_alone = all(_made(each).copies for each in others)
        if is_alone and product not in outputs and _may_join(product, readers[product], uses):
            families[_kinship(product)].append(product)
    joined = [each for each in families.values() if len(each) > 1]
    for family in joined:
        _join(family, readers)
    return bool(joined)


def _made(buffer: Buffer) -> Operation:
    assert buffer.operation
    return buffer.operation


def _may_join(product: Buffer, readers: list[Operation], uses: Counter[int]) -> bool:
    """At fixed sizes, layers keep the keys that they have in every release."""
    made = _made(product)
    if not (made.columns and len(made.shape) == 2 and is_open(made.shape[0])):
        return False
    weights = [x.array for x in made.operands[1:] if x.array is not None and not x.magnitude]
    unshared = [each.nbytes for each in weights if uses[address_of(each)] <= 1]
    if len(unshared) < len(made.operands) - 1 or sum(unshared) > _MOST_WEIGHT_BYTES:
        return False
    views = [x for reader in readers for x in reader.operands if x.buffer is product]
    is_decoded = any(reader.decodes for reader in readers)
    return not is_decoded and all(_stays_in_rows(view, int(made.shape[1])) for view in views)


def _kinship(product: Buffer) -> Hashable:
    made = _made(product)
    rows, *weights = made.operands
    types = (product.dtype, *(each.dtype for each in weights))
    return made.columns, types, rows.buffer, rows.shape, rows.strides, rows.offset


def _stays_in_rows(view: TensorView, width: int) -> bool:
    """Whether each of its axes either steps over whole rows, or moves within one."""
    first = last = view.offset % width
    for stride, size in zip(view.strides, view.shape, strict=True):
        if exact_quotient(stride, width) is None:
            reach = stride * (size - 1)
            if not isinstance(reach, int):
                return False
            first, last = first + min(reach, 0), last + max(reach, 0)
    return isinstance(first, int) and isinstance(last, int) and first >= 0 and last < width


def _join(family: list[Buffer], readers: _Readers) -> None:
    """The result stands where the earliest one stood."""
    lead = min(family, key=lambda each: each.serial)
    made, widths = _made(lead), [int(_made(each).shape[1]) for each in family]
    assert made.columns
    weights = [
        constant(np.concatenate([_made(each).operands[n].array for each in family], axis))
        for n, axis in enumerate(made.columns.axes, 1)
    ]
    shape = (made.shape[0], sum(widths))
    whole = replace(made, operands=[made.operands[0], *weights], shape=shape)
    whole.siblings = [_made(each).name for each in family if each is not lead]
    result = Buffer(loops_over(shape), lead.dtype, whole, serial=lead.serial)
    for n, product in enumerate(family):
        for reader in readers[product]:
            reader.operands = [
                _moved(x, widths[n], result, sum(widths[:n])) if x.buffer is product else x
                for x in reader.operands
            ]


def _moved(view: TensorView, width: int, result: Buffer, first_column: int) -> TensorView:
    """The same elements, in the wider rows of the result."""
    pitch = result.loops[-1]

    def widened(stride: Size) -> Size:
        rows = exact_quotient(stride, width)
        return stride if rows is None else rows * pitch

    offset = view.offset // width * pitch + view.offset % width + first_column
    return replace(view, buffer=result, strides=tuple(map(widened, view.strides)), offset=offset)
