"""The part of each stage that one box of an output is computed from, and the work that it takes."""

import math
from collections.abc import Mapping, Sequence

from metasched.ir.nodes import Call, Const, Load, Node, Var, postorder
from metasched.ir.operations import Range, call_range
from metasched.ir.reference.recurrence import taped_axes
from metasched.ir.reference.scans import running_totals
from metasched.ir.reference.scatters import scattered_indices
from metasched.ir.reference.stage import Box, product_factors
from metasched.ir.sizes import tensor_shape
from metasched.ir.stage_graph import StageGraph
from metasched.ir.tensor import Axis, Definition, Reduction, Tensor

# BLAS does about this many multiply-adds while NumPy takes one elementwise step.
_PRODUCTS_PER_STEP = 64
# What it takes to find a running total and its bounds.
_STEPS_PER_PREFIX = 16
# For each term of a stable sort.
_STEPS_TO_SORT = 32
# A recurrence is followed on several trajectories. However small its state, each of its steps also
# pays for every call of NumPy on the tape, and for every stage that is not on it.
_TRAJECTORY_COST = 2
_STEPS_PER_CALL = 400
_STEPS_PER_EVALUATION = 1 << 18


class Slice:
    """`boxes` holds every element of each stage that the output's box can depend on.

    `work` counts the reference's elementwise steps on single numbers, roughly.
    """

    def __init__(
        self, workload: StageGraph, dims: Mapping[str, int], output: Tensor, box: Box
    ) -> None:
        self._workload, self._dims = workload, dims
        self._read: dict[Definition | Tensor, Box] = {output.definition or output: box}
        self.boxes: dict[Definition, Box] = {}
        self.work = 0
        for definition in reversed(workload.definitions):
            needed = self._read.get(definition)
            if needed is not None and definition in workload.steps:
                self._visit_steps(definition, needed)
            elif needed is not None and definition not in self.boxes:
                self.boxes[definition] = needed
                self._visit(definition, needed)
        self.work += sum(map(volume, self._read.values()))

    def _visit_steps(self, loop: Definition, needed: Box) -> None:
        """All earlier steps count, and the whole of each axis along which a step reads further."""
        previous, *inside = self._workload.steps[loop]
        shape = tensor_shape(self._workload, loop.outputs[0], self._dims)
        steps, state = range(needed[0].stop), needed[1:]
        read_before, work_before = self._read, self.work
        while True:
            self._read, self.work = (
                read_before | dict.fromkeys([previous, loop], (steps, *state)),
                0,
            )
            for stage in (loop, *reversed(inside)):
                self._visit(stage, self._read[stage])
            if (wider := self._read[previous][1:]) == state:
                break
            sides = zip(state, wider, shape[1:], strict=True)
            state = tuple(own if own == read else range(size) for own, read, size in sides)
        self.boxes |= {stage: self._read[stage] for stage in (previous, *inside)}
        self.boxes[loop] = (needed[0], *state)
        overhead = sum(map(self._cost_of_calls, (*inside, loop)))
        self.work = work_before + _TRAJECTORY_COST * self.work + len(steps) * overhead

    def _cost_of_calls(self, stage: Definition) -> int:
        if taped_axes(stage, volume(self.boxes[stage][1:]), self._dims) is None:
            return _STEPS_PER_EVALUATION
        return _STEPS_PER_CALL * sum(bool(node.reads) for node in postorder(stage.roots))

    def _visit(self, definition: Definition, box: Box) -> None:
        if running := running_totals(definition):
            shape = tensor_shape(self._workload, definition.outputs[0], self._dims)
            box = running.sources(box, shape)
        ranges: dict[Node, Range] = {
            axis: (part.start, part.stop - 1)
            for axis, part in zip(definition.axes, box, strict=True)
        }
        terms = 1
        for axis in definition.value.axes if isinstance(definition.value, Reduction) else ():
            terms *= self._enter(axis, ranges)
        nodes = self._find_ranges(definition.roots, ranges)
        is_product = product_factors(definition) is not None
        steps = terms / _PRODUCTS_PER_STEP if is_product else terms * len(nodes)
        if running:
            steps = len(nodes) + _STEPS_PER_PREFIX
        if isinstance(definition.value, Reduction) and definition.value.rank_axis is not None:
            # The ranks of a row share its terms, and one sort of them.
            steps = (steps + terms * _STEPS_TO_SORT) / max(len(box[definition.value.rank_axis]), 1)
        elif scattered := scattered_indices(definition):  # A term goes to one point along these.
            sides = zip(definition.axes, box, strict=True)
            steps, box = terms * len(nodes), tuple(x for axis, x in sides if axis not in scattered)
        self.work += math.ceil(volume(box) * steps)
        for load in nodes:
            if isinstance(load, Load):
                self._note_read(load.source, [ranges[index] for index in load.args])

    def _enter(self, axis: Axis, ranges: dict[Node, Range]) -> int:
        """Adds the reduction axis's range, and gives its length."""
        self._find_ranges((axis.start, axis.stop), ranges)
        first, stop = ranges[axis.start][0], ranges[axis.stop][1]
        ranges[axis] = first, max(stop - 1, first)
        length = max(stop - first, 0)
        # Of lengths from data only the limit is known, and ragged rows are seldom near it.
        from_data = axis.start.reads or axis.stop.reads
        return math.isqrt(min(length, 1 << 20)) if from_data else length

    def _find_ranges(self, roots: Sequence[Node], ranges: dict[Node, Range]) -> list[Node]:
        """Gives the nodes that compute something."""
        nodes = postorder(roots)
        for node in nodes:
            match node:
                case _ if node in ranges:
                    pass
                case Var(name):
                    ranges[node] = self._dims[name], self._dims[name]
                case Call(op, args):
                    ranges[node] = call_range(op, node.dtype, [ranges[arg] for arg in args])
                case Const():
                    ranges[node] = node.lo, node.hi
                case _:  # The declared values of an input are not checked, so they prove nothing.
                    ranges[node] = node.dtype.limits
        return [node for node in nodes if isinstance(node, Call | Load)]

    def _note_read(self, tensor: Tensor, indices: Sequence[Range]) -> None:
        shape = tensor_shape(self._workload, tensor, self._dims)
        box = tuple(map(_within, indices, shape))
        source = tensor.definition or tensor
        self._read[source] = tuple(map(_hull, self._read.get(source, box), box))


def volume(box: Box) -> int:
    return math.prod(map(len, box))


def _within(indices: Range, size: int) -> range:
    """At least one element, if there is any, for the reads that a `where` discards."""
    first, last = (max(min(index, size - 1), 0) for index in indices)
    return range(first, min(last + 1, size))


def _hull(a: range, b: range) -> range:
    return range(min(a.start, b.start), max(a.stop, b.stop))
