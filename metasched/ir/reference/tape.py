"""A recurrence's step as a list of NumPy calls, which costs little however often it is repeated.

Each array has a first axis of trajectories, where the stage itself has that of the steps. What
reads no state is computed beforehand, for a block of steps at once.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from metasched.ir.nodes import Call, Load, Node, Var, postorder
from metasched.ir.reference.exact import UFUNCS, accumulated_as
from metasched.ir.reference.operations import Array, function_for
from metasched.ir.reference.points import Scope
from metasched.ir.reference.stage import Box
from metasched.ir.tensor import Definition, Reduction, Tensor

Slot = int
"""Where the tape keeps a value."""


class Tape:
    """`buffers` hold the tensors of the current step. The `scope` has all else that it reads.

    The tape checks no index. One that `ms.where` discards may be anything, and is clipped.
    With several `stretches`, the steps are cut into so many equal parts, which run side by side.
    The first rows of the buffers are then the first part's trajectories, and so on.
    """

    def __init__(
        self, scope: Scope, steps: range, buffers: Mapping[Tensor, Array], stretches: int = 1
    ) -> None:
        self._scope, self._steps, self._buffers = scope, steps, buffers
        self._stretches, self._rows = stretches, len(next(iter(buffers.values())))
        self._values: list[Any] = []
        self._fixed: set[Slot] = set()
        self._tables: list[tuple[Slot, Array]] = []
        self._calls: list[tuple[Slot, Callable[..., Any], Sequence[Slot]]] = []

    def play(self) -> None:
        values = self._values
        fetch = values.__getitem__
        for position in range(len(self._steps) // self._stretches):
            for slot, table in self._tables:
                values[slot] = table[position]
            for slot, function, operands in self._calls:
                values[slot] = function(*map(fetch, operands))

    def slot(self, value: object = None) -> Slot:
        """For a value that the calls overwrite, or change in place."""
        self._values.append(value)
        return len(self._values) - 1

    def for_each_step(self, table: Array) -> Slot:
        """Its first two axes are the step and the trajectory. Either may have one entry for all."""
        if len(table) == 1:
            return self._constant(table[0])
        if self._stretches > 1:
            parts = table.reshape(self._stretches, -1, *table.shape[1:]).swapaxes(0, 1)
            parts = parts.repeat(self._rows // self._stretches // table.shape[1], 2)
            table = parts.reshape(len(parts), self._rows, *table.shape[2:])
        self._tables.append((slot := self.slot(), table))
        return slot

    def record(self, buffer: Array) -> Array:
        """It gets what the buffer holds by now, for each stretch, step and trajectory."""
        length, count = len(self._steps) // self._stretches, self._rows // self._stretches
        taken = np.empty((self._stretches, length, count, *buffer.shape[1:]), buffer.dtype)
        self._tables.append((position := self.slot(), np.arange(length)))
        parts = buffer.reshape(self._stretches, count, *buffer.shape[1:])
        self.call(taken.swapaxes(0, 1).__setitem__, position, self.slot(parts))
        return taken

    def call(self, function: Callable[..., Any], *operands: Slot) -> Slot:
        self._calls.append((slot := self.slot(), function, operands))
        return slot

    def store(self, buffer: Array, value: Slot) -> None:
        self.call(functools.partial(buffer.__setitem__, ...), value)

    def add_stage(self, stage: Definition, box: Box) -> None:
        """One without a reduction, or with a plain one. The box has the reduction's axes too."""
        buffers, reduction = [self._buffers[tensor] for tensor in stage.outputs], stage.value
        if not isinstance(reduction, Reduction):
            results = self._add_roots(stage.roots[: len(buffers)], stage.axes, box)
        else:
            (term,) = self._add_roots(reduction.values, (*stage.axes, *reduction.axes), box)
            terms = np.empty((self._rows, *map(len, box)), buffers[0].dtype)
            self.store(terms, term)
            rows, fold = terms.reshape(*buffers[0].shape, -1), UFUNCS[reduction.kind].reduce
            results = [self.call(functools.partial(fold, rows, -1, accumulated_as(reduction)))]
        for buffer, result in zip(buffers, results, strict=True):
            self.store(buffer, result)

    def _add_roots(self, roots: Sequence[Node], variables: Sequence[Var], box: Box) -> list[Slot]:
        grid = np.ix_(*(np.arange(side.start, side.stop) for side in (self._steps, *box)))
        axes = dict(zip(variables, grid, strict=True))
        of_state = postorder(roots, lambda node: _reads_any(node, self._buffers))
        used = dict.fromkeys([*roots, *(arg for node in of_state for arg in node.args)])
        of_inputs = [node for node in used if not _reads_any(node, self._buffers)]
        tables = self._scope.evaluate(of_inputs, axes, len(grid))
        pairs = zip(of_inputs, tables, strict=True)
        slots = {node: self.for_each_step(table.value[0][:, None]) for node, table in pairs}
        for node in of_state:
            operands = [slots[arg] for arg in node.args]
            if isinstance(node, Load):
                slots[node] = self._load(node, operands, variables, box)
            else:
                assert isinstance(node, Call)
                slots[node] = self.call(function_for(node.op, node.dtype), *operands)
        return [slots[root] for root in roots]

    def _load(self, load: Load, indices: list[Slot], variables: Sequence[Var], box: Box) -> Slot:
        origin = self._scope.origins.get(load.source, (0,) * len(indices))
        if load.source not in self._buffers:
            source = self._scope.tensors[load.source][0]
        else:
            source, origin = self._buffers[load.source], (0, *origin[1:])
            if load.args == tuple(variables) and source.shape[1:] == tuple(map(len, box)):
                return self.slot(source)
            numbers = np.arange(self._rows).reshape(-1, *[1] * len(box))
            indices = [self._constant(numbers), *indices[1:]]

        def positions(*at: Array) -> Array:
            shifted = tuple(map(np.subtract, at, origin)) if any(origin) else at
            return np.asarray(np.ravel_multi_index(shifted, source.shape, mode="clip"))

        if self._fixed.issuperset(indices):
            places = self._constant(positions(*(self._values[slot] for slot in indices)))
        else:
            places = self.call(positions, *indices)
        return self.call(source.ravel().take, places)

    def _constant(self, value: Array) -> Slot:
        self._fixed.add(slot := self.slot(value))
        return slot


def _reads_any(node: Node, tensors: Collection[Tensor]) -> bool:
    return not node.reads.isdisjoint(tensors)
