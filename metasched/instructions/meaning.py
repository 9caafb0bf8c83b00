"""An instruction's meaning, taken apart: its axes, its term, and the lanes of its vectors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from metasched.errors import ArgumentError
from metasched.ir.algebra import index
from metasched.ir.bounds.domain import Domain
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ONE, ZERO, Call, Const, Linear, Load, Node, Var, loads_in, postorder
from metasched.ir.operations import Op, Range
from metasched.ir.tensor import Reduction, ReductionKind
from metasched.workload import Workload

_KEEP_ZEROS = {Op.CAST, Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.ABS, Op.MIN, Op.MAX, Op.OR, Op.XOR}
TOTAL = "total"


class Dimension(NamedTuple):
    """It counts through `position // block % size` of an axis, in steps of `stride` lanes."""

    axis: int
    block: int
    size: int
    stride: int


class Vector(NamedTuple):
    """An operand, or the totals. Its `layout` has the slowest dimension first.

    Axes are numbered as in a stage: the totals' first, then those of the sum.
    """

    name: str
    dtype: DType
    lanes: int
    layout: tuple[Dimension, ...]
    value_range: Range

    @property
    def axes(self) -> list[int]:
        """Those along which its lanes differ, the slowest first."""
        return list(dict.fromkeys(each.axis for each in self.layout))

    @property
    def byte_count(self) -> int:
        return self.lanes * self.dtype.itemsize

    def lane_at(self, point: Sequence[Any]) -> Any:
        """The lane that holds a point, which has a number or an expression for each axis."""
        return sum(point[x.axis] // x.block % x.size * x.stride for x in self.layout)

    def position(self, axis: int, lane: Node) -> Node:
        """Where on the axis one of its lanes lies, or 0 if it lacks the axis."""
        own = [each for each in self.layout if each.axis == axis]
        return index.weighted_sum((_digit(lane, x.stride, x.size), x.block) for x in own)


def _digit(number: Node, block: int, size: int) -> Node:
    return index.mod(index.floordiv(number, Const(block)), Const(size))


class Meaning(NamedTuple):
    """`total += sum(term)`. In the `term`, each of the `loads` stands for one of the `operands`."""

    extents: tuple[int, ...]
    total: Vector
    operands: tuple[Vector, ...]
    loads: tuple[Load, ...]
    term: Node

    @property
    def spatial(self) -> range:
        return range(len(self.total.axes))

    @property
    def reduce(self) -> range:
        return range(len(self.total.axes), len(self.extents))

    @property
    def term_count(self) -> int:
        """Of all totals together."""
        return math.prod(self.extents)

    def is_zero_with(self, loads: Iterable[Load]) -> bool:
        """Whether the term is zero if these are. For floats, 0 times a NaN is not."""
        zeros: set[Node] = set(loads)
        for node in postorder((self.term,), lambda node: not isinstance(node, Load)):
            known = [arg in zeros for arg in node.args]
            match node:
                case Const(0) | Linear(offset=0) if all(known):
                    zeros.add(node)
                case Call(Op.MUL | Op.AND) if any(known) and node.dtype.is_integer:
                    zeros.add(node)
                case Call(op) if op in _KEEP_ZEROS and all(known):
                    zeros.add(node)
        return self.term in zeros


def read_meaning(workload: Workload, ranges: Mapping[str, Range], most_lanes: int) -> Meaning:
    """An error's message continues "the meaning of the instruction"."""
    if not isinstance(workload, Workload):
        raise ArgumentError(f"must be a Workload, not {type(workload).__name__}")
    definition, reduction = workload.definitions[0], workload.definitions[0].value
    is_sum = isinstance(reduction, Reduction) and reduction.kind is ReductionKind.SUM
    if (
        len(workload.definitions) > 1
        or not isinstance(reduction, Reduction)
        or not is_sum
        or reduction.scatter
    ):
        raise ArgumentError("must be one stage, which is a sum")
    domain = Domain(definition, workload.dims)
    sizes = domain.extents.values()
    if reduction.conditions or not all(isinstance(x, Const) and x.value > 1 for x in sizes):
        raise ArgumentError("must have axes of fixed sizes above 1, and no `where=`")
    axes = {variable: extent.hi for variable, extent in domain.extents.items()}
    (term,), (output,) = domain.normalize(reduction.values), workload.outputs
    if output.dtype is not term.dtype or not definition.axes:
        raise ArgumentError(f"must give several totals, of the type {term.dtype} that it adds in")

    names = [workload.names[tensor] for tensor in workload.inputs]
    if unknown := ranges.keys() - set(names):
        raise ArgumentError(f"has no input {unknown.pop()!r} to give a range")
    if not all(name.isascii() and name.isidentifier() and name != TOTAL for name in names):
        raise ArgumentError(f"must name its inputs by identifiers other than {TOTAL!r}")
    loads = _load_of_each_input(workload, term)
    operands = tuple(
        _vector(name, load, axes, ranges.get(name)) for name, load in zip(names, loads, strict=True)
    )
    point = tuple(axes)[: len(definition.axes)]
    total = _vector(TOTAL, Load(output, point), axes, None)
    for each in (*operands, total):
        if each.lanes.bit_count() != 1 or not 1 < each.lanes <= most_lanes:
            raise ArgumentError(f"must give {each.name!r} 2, 4, 8 or up to {most_lanes} elements")
    meaning = Meaning(tuple(axes.values()), total, operands, loads, term)
    # Where a sum ends within an instruction, the rest of each operand is filled with zeros.
    is_summed = all(axis in each.axes for each in operands for axis in meaning.reduce)
    if not is_summed or not meaning.is_zero_with(loads):
        raise ArgumentError("must sum over every input, and add nothing where all of them are zero")
    return meaning


def _load_of_each_input(workload: Workload, term: Node) -> tuple[Load, ...]:
    reads = [[x for x in loads_in((term,)) if x.source is tensor] for tensor in workload.inputs]
    outside_loads = postorder((term,), lambda node: not isinstance(node, Load))
    if any(len(each) != 1 for each in reads) or any(isinstance(x, Var) for x in outside_loads):
        raise ArgumentError("must read each input at one place, and use its axes only there")
    return tuple(load for (load,) in reads)


def _vector(name: str, load: Load, axes: Mapping[Var, int], values: Range | None) -> Vector:
    offset, lanes = ZERO, ONE
    for subscript, extent in zip(load.args, load.source.extents, strict=True):
        offset = index.add(index.multiply(offset, extent), subscript)
        lanes = index.multiply(lanes, extent)
    layout, covered = _layout(offset, axes), lanes.hi
    if layout is None or lanes is not Const(math.prod(each.size for each in layout)):
        raise ArgumentError(
            f"must use each element of {name!r}, by subscripts such as [i, k] or [k // 4, i, k % 4]"
        )
    low, high = load.dtype.limits
    if values is not None and not low <= values[0] <= 0 <= values[1] <= high:
        raise ArgumentError(f"needs a range for {name!r} that holds 0 and fits {load.dtype}")
    return Vector(name, load.dtype, covered, layout, values or (low, high))


def _layout(offset: Node, axes: Mapping[Var, int]) -> tuple[Dimension, ...] | None:
    """If the offset counts through whole axes, each in one or several dimensions."""
    first, steps = index.terms_of(offset)
    layout: list[Dimension] = []
    blocks: dict[Var, int] = {}
    stride = 1
    for atom in sorted(steps, key=steps.__getitem__):
        variable = next((each for each in axes if atom.variables == {each}), None)
        if variable is None or steps[atom] != stride:
            return None
        block, size = blocks.get(variable, 1), atom.hi + 1
        if atom is not _digit(variable, block, size):
            return None
        layout.insert(0, Dimension(list(axes).index(variable), block, size, stride))
        blocks[variable], stride = block * size, stride * size
    is_whole = all(covered == axes[variable] for variable, covered in blocks.items())
    return tuple(layout) if is_whole and first == 0 else None
