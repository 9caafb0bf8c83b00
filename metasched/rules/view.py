"""A stage that no rule has scheduled yet, as the built-in rules see it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import NoneType
from typing import TypeVar

from metasched.integers import round_up
from metasched.ir.algebra import index
from metasched.ir.nodes import Const, Load, Node, SizeVar, Var
from metasched.lazy import cached_property
from metasched.schedule.analysis.access import (
    AccessKind,
    Broadcast,
    Contiguous,
    Gather,
    Permuted,
    Strided,
    interior_read_kind,
    write_kind,
)
from metasched.schedule.analysis.nest import Nest, ravel_index
from metasched.schedule.analysis.parts import code_part
from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.summary import nest_of
from metasched.schedule.analysis.typical import typical_extents, typical_value
from metasched.schedule.analysis.work import PIECE_BYTES, buffer_bytes, step_cost
from metasched.schedule.body import Body, Buffer, Form, Role
from metasched.schedule.core import state_of
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.primitives.arguments import Scalar
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import LoopKind, StageState, State
from metasched.target.target import Target
from metasched.workload import Workload

_Option = TypeVar("_Option", bound=Scalar)

# In vector instructions. Starting threads costs about as much as a few thousand.
_NEVER_PARALLEL, _LIKELY_PARALLEL, _ALWAYS_PARALLEL = 1 << 11, 1 << 13, 1 << 17


def is_unscheduled(stage: StageState) -> bool:
    if stage.layout is not None or stage.leaves != stage.fresh_leaves:
        return False
    return all(stage.loops[number].kind is LoopKind.SERIAL for number in stage.leaves)


def is_untouched(state: State, stage: StageState) -> bool:
    """Whether it is unscheduled, and shares its loops with no other stage."""
    return stage.site is None and stage.id not in state.attached and is_unscheduled(stage)


def choose(schedule: Schedule, name: str, weights: Mapping[_Option, float]) -> _Option:
    """Sample among weighted options. A single one leaves no step in the trace."""
    if len(weights) == 1:
        return next(iter(weights))
    top = max(weights.values()) or 1
    probs = [max(round(weight / top, 3), 0.001) for weight in weights.values()]
    return schedule.sample_categorical(list(weights), probs, name=name)


class View:
    """Axes are numbered as in the body: spatial ones first. `sizes` are their loops' extents.

    Only a `NestedView` has `groups`.
    """

    def __init__(self, schedule: Schedule, stage: Stage, target: Target) -> None:
        self.schedule, self.stage, self.target = schedule, stage, target
        state = state_of(schedule)
        own = state.stages[stage.id]
        nest = nest_of(state, own)
        loops, sizes = _loops_and_sizes(nest, schedule.workload)
        self.body = own.body
        self.loops, self.sizes = list(loops), list(sizes)
        self.spatial: Sequence[int] = range(len(self.body.spatial))
        self.reduce: Sequence[int] = range(len(self.body.spatial), len(self.sizes))
        self.groups: Sequence[int] = ()
        self.operands = self.body.operands
        self.output = Load(self.body.outputs[0], self.body.point)
        self._variables = [axis.variable for axis in self.body.axes]
        self.is_padded = own.alignment is not None
        self.is_attached = own.site is not None
        self.is_inside_reduction = any(loop.reduces for loop in nest.outer)
        self.in_parallel = any(loop.kind is LoopKind.PARALLEL for loop in nest.outer)

    @classmethod
    def of(
        cls, schedule: Schedule, stage: Stage, target: Target, form: type[Form] | None = None
    ) -> View | None:
        """None if the stage is scheduled already, computes nothing, or has another `form`."""
        own = state_of(schedule).stages[stage.id]
        if not is_unscheduled(own) or type(own.body.form) is not (form or NoneType):
            return None
        view = cls(schedule, stage, target)
        return view if 0 not in view.sizes else None

    @cached_property
    def lanes(self) -> int:
        """How many of the stage's numbers fill a vector."""
        return self.target.vector_bytes // self.body.itemsize

    def variable(self, axis: int) -> Var:
        return self._variables[axis]

    def is_open(self, axis: int) -> bool:
        """Whether a dim decides its extent, so that `sizes` has only a typical one."""
        return any(isinstance(each, SizeVar) for each in self.body.axes[axis].extent.variables)

    def uses(self, value: Node, axis: int) -> bool:
        return self.variable(axis) in value.variables

    def access(self, load: Load, axis: int) -> AccessKind:
        """How lowering would move the load, or the `output`, in vectors along the axis."""
        if not self.uses(load, axis):
            return Broadcast()
        kind_of = write_kind if load is self.output else interior_read_kind
        return kind_of(_flat_offset(load), self.variable(axis), self.aligned_run(axis))

    def aligned_run(self, axis: int) -> int:
        """No vector along the axis crosses a multiple of this."""
        return self.lanes

    def step(self, load: Load, axis: int) -> Node | None:
        """The elements between neighbours along the axis, if each subscript is linear in it."""
        return _step(load, self.variable(axis))

    def reuse(self, value: Node) -> int:
        """How many points share each element."""
        return math.prod(self.sizes[axis] for axis in self.spatial if not self.uses(value, axis))

    def element_count(self, buffer: Buffer) -> int:
        return math.prod(typical_value(n, self.schedule.workload) for n in buffer.extents)

    def can_copy(self, load: Load) -> bool:
        """Whether a copy of the buffer would serve this load alone, at places known in advance."""
        is_only_read = sum(other.source is load.source for other in self.body.loads) == 1
        is_regular = load.reads == {load.source} and not self.body.is_ragged
        return is_only_read and is_regular and not self.is_unfinished(load.source)

    def is_unfinished(self, buffer: Buffer) -> bool:
        """Whether the stage follows the buffer's writer, so that nothing can come between them."""
        state = state_of(self.schedule)
        own = state.stages[self.stage.id]
        if not own.follows or buffer not in state.writers:
            return False
        writer = state.stages[state.writers[buffer]]
        return not writer.on_demand and state.root_of(writer) == state.root_of(own)

    def plain_position(self, load: Load, axis: int) -> int | None:
        """The one subscript that is the axis itself, so that a copy could be blocked along it."""
        variable = self.variable(axis)
        positions = [n for n, subscript in enumerate(load.args) if variable in subscript.variables]
        is_plain = len(positions) == 1 and load.args[positions[0]] is variable
        return positions[0] if is_plain and self.can_copy(load) else None

    def cache(self, load: Load) -> Stage:
        return self.schedule.cache_read(self.stage, self.position_of(load.source))

    def position_of(self, buffer: Buffer) -> int:
        """Among those that the stage reads by now."""
        return state_of(self.schedule).stages[self.stage.id].body.reads.index(buffer)

    def lane_use(self, axis: int) -> float:
        size = self.sizes[axis]
        return size / round_up(size, self.lanes)

    def access_speed(self, load: Load, axis: int) -> float:
        """How well the load suits vectors along the axis, from 0 to 1."""
        match self.access(load, axis):
            case Broadcast() | Contiguous():
                return 1
            case Strided() | Permuted():
                return 0.3
            case Gather():
                return 0.03

    def is_contiguous(self, load: Load, axis: int) -> bool:
        return isinstance(self.access(load, axis), Contiguous)

    def is_scattered(self, load: Load, axis: int) -> bool:
        return isinstance(self.access(load, axis), Gather)

    def vector_operands(self, axis: int) -> list[Load]:
        """Those that give each lane along the axis an element, or a code, of its own."""
        return [
            load
            for load in self.operands
            if not isinstance(self.access(load, axis), Broadcast) or self.has_codes(load, axis)
        ]

    def has_codes(self, load: Load, axis: int) -> bool:
        """Whether the stage takes codes of a few bits from it, which change along the axis."""
        code = code_part(self.body, load.source)
        return code is not None and self.uses(code, axis)

    def piece_length(self, load: Load) -> int:
        """How many neighbouring elements lowering needs, to transpose them in registers."""
        return PIECE_BYTES // load.dtype.itemsize

    def streamed_operand(self) -> Load | None:
        """One that far outgrows a core's nearest cache, with each element read just once."""
        size = math.prod(self.sizes)
        for load in self.operands:
            varies = all(self.uses(load, axis) or n == 1 for axis, n in enumerate(self.sizes))
            own = self.element_count(load.source)
            large = size * load.source.dtype.itemsize > 8 * self.target.l1_bytes
            if varies and large and size <= own and load.reads == {load.source}:
                return load
        return None

    def vector_speed(self, axis: int) -> float:
        accesses = [*self.operands, self.output]
        return self.lane_use(axis) * min(self.access_speed(load, axis) for load in accesses)

    def choose(self, what: str, weights: Mapping[_Option, float]) -> _Option:
        return choose(self.schedule, f"{self.stage.id}.{what}", weights)

    def split(self, loop: Loop, size: int) -> tuple[Loop, Loop]:
        outer, inner = self.schedule.split(loop, [None, size])
        return outer, inner

    def tile(self, loop: Loop, what: str, likely: int) -> tuple[Loop, Loop]:
        name, near = f"{self.stage.id}.{what}", [max(likely, 1)]
        factors = self.schedule.sample_tile(loop, 2, 1 << 30, name=name, likely=near)
        outer, inner = self.schedule.split(loop, [None, factors[1]])
        return outer, inner

    def wants_threads(self) -> bool:
        work = vector_work(self.body, math.prod(self.sizes), self.target)
        if self.in_parallel or self.target.threads == 1 or work < _NEVER_PARALLEL:
            return False
        if work >= _ALWAYS_PARALLEL:
            return True
        return self.choose("parallel", {True: work / _LIKELY_PARALLEL, False: 1})

    def may_bypass_cache(self) -> bool:
        """Whether the result outgrows the cores' own caches, and only the caller reads it."""
        result, target = self.output.source, self.target
        is_last = result.role is Role.OUTPUT and not self.schedule.get_consumers(self.stage)
        is_large = buffer_bytes(result, self.schedule.workload) > target.l2_bytes * target.threads
        # An update in place has read those lines already.
        return is_last and is_large and not result.updates

    def share(self, loops: Sequence[Loop]) -> Loop:
        fused = self.schedule.fuse(*loops)
        self.schedule.parallel(fused)
        return fused


def vector_work(body: Body, steps: int, target: Target) -> float:
    return steps * (step_cost(body) + 1) * body.itemsize / target.vector_bytes


def fills_threads(body: Body, steps: int, target: Target) -> bool:
    return target.threads > 1 and vector_work(body, steps, target) >= _LIKELY_PARALLEL


@lru_cache(maxsize=1024)
def _loops_and_sizes(nest: Nest, workload: Workload) -> tuple[tuple[Loop, ...], tuple[int, ...]]:
    """Of the stage's axes. Each rule in turn views the same stage."""
    own, extents = nest.stage, typical_extents(nest, workload)
    stage = Stage(own.id, own.name, workload)
    loops = [Loop(stage, n, own.loops[n].name, own.loops[n].reduces) for n in own.roots]
    return tuple(loops), tuple([extents[number] for number in own.roots])


@lru_cache(maxsize=4096)
def _flat_offset(load: Load) -> Node:
    """Producers are scheduled after their consumers, so the buffer still has its declared shape."""
    return Storage.dense(load.source).offset(load.args)


@lru_cache(maxsize=4096)
def _step(load: Load, variable: Var) -> Node | None:
    strides = []
    for subscript in load.args:
        if (stride := index.stride_of(subscript, variable)) is None:
            return None
        strides.append(Const(stride))
    return ravel_index(strides, load.source.extents)
