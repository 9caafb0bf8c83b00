"""A recurrence, in blocks of steps that are small enough to bound the memory that it takes."""

import functools
import itertools
import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from metasched.ir.bounds.safety import obligations
from metasched.ir.expr import Expr
from metasched.ir.nodes import Load, loads_in, postorder
from metasched.ir.reference.exact import UFUNCS, Exact
from metasched.ir.reference.kinds import evaluate_stage
from metasched.ir.reference.operations import Array
from metasched.ir.reference.points import Scope
from metasched.ir.reference.semantics import Interval, middle
from metasched.ir.reference.stage import BOX_POINTS, Box, place_in
from metasched.ir.reference.tape import Tape
from metasched.ir.sizes import size_value
from metasched.ir.stage_graph import StageGraph
from metasched.ir.tensor import Axis, Definition, Recurrence, Reduction, Tensor, normalize

_MOST_STEPS_IN_BLOCK = 1 << 14
_STRETCH, _FEWEST_STRETCHES, _MOST_ROUNDS = 128, 4, 6
# A larger reduction is worth the ordinary evaluation, which multiplies matrices.
_MOST_TAPED_TERMS = 1 << 12


def run_steps(
    workload: StageGraph,
    loop: Definition,
    scope: Scope,
    wanted: Collection[Tensor],
    boxes: Mapping[Definition, Box],
) -> Scope:
    """Those of the loop's tensors that are `wanted` or read after it, for the steps that are."""
    read, needed = read_after_steps(workload, loop), boxes[loop][0]
    read |= {
        x: True for stage in (*workload.steps[loop], loop) for x in stage.outputs if x in wanted
    }
    kept = {tensor: needed if every else needed[-1:] for tensor, every in read.items()}
    steps = _Steps(workload, loop, scope, boxes, kept)
    planes = {x: [np.empty((len(kept[x]), *steps.shapes[x]), x.dtype.numpy)] for x in kept}
    for block, results in zip(steps.blocks, scope.semantics.follow(steps), strict=True):
        for tensor, stored in planes.items():
            both = range(max(block.start, kept[tensor].start), min(block.stop, kept[tensor].stop))
            if both and len(results[tensor]) > len(stored):
                stored.append(stored[0].copy())
            for plane, end in zip(stored, (0, -1) if both else (), strict=False):
                plane[place_in(kept[tensor], both)] = results[tensor][end][place_in(block, both)]
    origins = {x: (kept[x].start, *steps.origins[x][1:]) for x in kept}
    return Scope(scope.semantics, scope.dims, {x: tuple(planes[x]) for x in kept}, origins)


def read_after_steps(workload: StageGraph, loop: Definition) -> dict[Tensor, bool]:
    """The loop's tensors that are used, each with whether that is at other steps than the last."""
    last = normalize((Expr(loop.axes[0].stop) - 1).node)
    read = {tensor: True for tensor in loop.outputs if tensor in workload.outputs}
    for stage in workload.definitions:
        for load in loads_in(stage.roots):
            if load.source in loop.outputs and not read.get(load.source):
                read[load.source] = normalize(load.args[0]) is not last
    return read


def taped_axes(stage: Definition, points: int, dims: Mapping[str, int]) -> Box | None:
    """The ranges of the stage's reduction, if it has one. None if it is not for a `Tape`."""
    value = stage.value
    if not points or any(size_value(x, dims) == 0 for y in stage.reads for x in y.extents):
        return None
    if not isinstance(value, Reduction):
        return ()
    is_ragged = any(x.reads or any(isinstance(y, Axis) for y in x.variables) for x in value.bounds)
    has_only_terms = value.axes and value.roots == (*value.values, *value.bounds)
    if not has_only_terms or value.kind not in UFUNCS or is_ragged:
        return None
    bounds = [x.value[0].item() for x in Scope(Exact(), dims, {}).evaluate(value.bounds, {}, 1)]
    ranges = tuple(map(range, bounds[::2], bounds[1::2]))
    is_small = 0 < points * math.prod(map(len, ranges)) <= _MOST_TAPED_TERMS
    return ranges if is_small and value.dtypes == (value.values[0].dtype,) else None


def _blocks(count: int, room: int) -> list[range]:
    """Of whole stretches where there is room for one, but for the last."""
    length = min(max(room, 1), _MOST_STEPS_IN_BLOCK)
    whole = count
    if length >= _STRETCH:
        length, whole = length - length % _STRETCH, count - count % _STRETCH
    return [
        range(*ends)
        for ends in itertools.pairwise(sorted({*range(0, whole, length), whole, count}))
    ]


class _Steps:
    """The `Steps` of the protocol. Its methods give the `kept` tensors too."""

    def __init__(
        self,
        workload: StageGraph,
        loop: Definition,
        scope: Scope,
        boxes: Mapping[Definition, Box],
        kept: Collection[Tensor],
    ) -> None:
        previous, *inside = workload.steps[loop]
        self._workload, self._loop, self._scope, self._stages = (
            workload,
            loop,
            scope,
            [*inside, loop],
        )
        self._boxes = {stage: boxes[stage][1:] for stage in (previous, *self._stages)}
        self.previous, self.results = previous.outputs, loop.outputs
        self._given = list(dict.fromkeys([*self.previous, *self.results, *kept]))
        self.shapes: dict[Tensor, tuple[int, ...]] = {}
        self.origins = dict(scope.origins)
        for stage, box in self._boxes.items():
            self.shapes |= dict.fromkeys(stage.outputs, tuple(map(len, box)))
            self.origins |= dict.fromkeys(stage.outputs, (0, *(side.start for side in box)))
        outside = {tensor for stage in self._stages for tensor in stage.reads} - set(self.shapes)
        self._numbers = {tensor: (middle(scope.tensors[tensor]),) for tensor in outside}
        self._taped: dict[Definition, Box] = {}
        for stage in self._stages:
            points = math.prod(self.shapes[stage.outputs[0]])
            reduced = taped_axes(stage, points, scope.dims)
            if reduced is not None and not obligations(stage):
                self._taped[stage] = (*self._boxes[stage], *reduced)
        largest = max(math.prod(map(len, box)) for box in (self._boxes | self._taped).values())
        self.blocks = _blocks(boxes[loop][0].stop, BOX_POINTS // max(largest, 1))
        self._may_forget = len(self._taped) == len(self._stages)

    def initial(self) -> list[Interval]:
        loop = self._loop
        assert isinstance(loop.value, Recurrence)
        value = Recurrence(loop.value.previous, (), loop.value.initial)
        start = Definition(loop.name, loop.axes, value, self.previous)
        return evaluate_stage(self._workload, self._scope, start, (range(1), *self._boxes[loop]))

    def at_once(self, block: range, states: Sequence[Array]) -> Mapping[Tensor, Interval]:
        tensors = dict(self._scope.tensors)
        tensors.update(zip(self.previous, ((state,) for state in states), strict=True))
        scope = Scope(self._scope.semantics, self._scope.dims, tensors, self._from(block.start))
        for stage in self._stages:
            results = evaluate_stage(self._workload, scope, stage, (block, *self._boxes[stage]))
            tensors.update(zip(stage.outputs, results, strict=True))
        return {tensor: tensors[tensor] for tensor in self._given}

    def in_order(
        self, block: range, start: Sequence[Array], nudges: Mapping[Tensor, Array] | None = None
    ) -> Mapping[Tensor, Array]:
        stretches, rest = divmod(len(block), _STRETCH)
        if self._may_forget and stretches >= _FEWEST_STRETCHES and not rest:
            if taken := self._side_by_side(block, start, nudges or {}, stretches):
                return taken
            self._may_forget = False
        return {x: each[0] for x, each in self._played(block, start, nudges or {}, 1).items()}

    def _side_by_side(
        self, block: range, start: Sequence[Array], nudges: Mapping[Tensor, Array], stretches: int
    ) -> dict[Tensor, Array] | None:
        """Most recurrences forget their start, so stretches of steps can run from a guessed one.

        They run again from each other's ends, until each ends with the very bits from which the
        next one started. That is the true trajectory. None if it takes too many rounds.
        """
        starts = [np.concatenate([each] * stretches) for each in start]
        for _ in range(min(stretches // 2, _MOST_ROUNDS)):
            taken, guesses = self._played(block, starts, nudges, stretches), starts
            pairs = zip(start, self.results, strict=False)
            starts = [np.concatenate([first, *taken[x][:-1, -1]]) for first, x in pairs]
            if all(a.tobytes() == b.tobytes() for a, b in zip(starts, guesses, strict=True)):
                return {x: each.reshape(len(block), *each.shape[2:]) for x, each in taken.items()}
        return None

    def _played(
        self, block: range, start: Sequence[Array], nudges: Mapping[Tensor, Array], stretches: int
    ) -> dict[Tensor, Array]:
        rows = len(start[0])
        buffers = {x: np.empty((rows, *shape), x.dtype.numpy) for x, shape in self.shapes.items()}
        for tensor, state in zip(self.previous, start, strict=True):
            buffers[tensor][...] = state
        scope = Scope(Exact(), self._scope.dims, self._numbers, self.origins)
        tape = Tape(scope, block, buffers, stretches)
        for stage in self._stages:
            if stage in self._taped:
                tape.add_stage(stage, self._taped[stage])
            else:
                step = tape.for_each_step(np.array(block)[:, None])
                together = rows > 1 and not self._uses_step(stage)
                tape.call(functools.partial(self._evaluate, stage, buffers, together), step)
        for tensor, table in nudges.items():
            tape.call(buffers[tensor].__iadd__, tape.for_each_step(table))
        taken = {tensor: tape.record(buffers[tensor]) for tensor in self._given}
        for old, new in zip(self.previous, self.results, strict=False):
            tape.store(buffers[old], tape.slot(buffers[new]))
        tape.play()
        return taken

    def _evaluate(
        self, stage: Definition, buffers: Mapping[Tensor, Array], together: bool, step: Array
    ) -> None:
        """If they go `together`, the trajectories pose as so many steps."""
        count = len(buffers[stage.outputs[0]])
        parts = [slice(None)] if together else [slice(n, n + 1) for n in range(count)]
        steps = range(count) if together else range(step.item(), step.item() + 1)
        for part in parts:
            tensors = self._numbers | {x: (buffer[part],) for x, buffer in buffers.items()}
            scope = Scope(Exact(), self._scope.dims, tensors, self._from(steps.start))
            results = evaluate_stage(self._workload, scope, stage, (steps, *self._boxes[stage]))
            for tensor, (result,) in zip(stage.outputs, results, strict=True):
                buffers[tensor][part] = result

    def _uses_step(self, stage: Definition) -> bool:
        """Other than to read the step's own tensors."""
        used = set(stage.roots)
        for node in postorder(stage.roots):
            is_own = isinstance(node, Load) and node.source in self.shapes
            used.update(node.args[1:] if is_own else node.args)
        return stage.axes[0] in used

    def _from(self, step: int) -> dict[Tensor, tuple[int, ...]]:
        """The origins, while the step's tensors are held from that step on."""
        return self.origins | {tensor: (step, *self.origins[tensor][1:]) for tensor in self.shapes}
