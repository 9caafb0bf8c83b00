"""A schedule's state: a table of small immutable stage records."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from metasched.errors import ScheduleError
from metasched.instructions.instruction import Instruction
from metasched.ir.nodes import Load, Var
from metasched.schedule.body import Body, Buffer, Role
from metasched.schedule.initial import initial_body
from metasched.workload import Workload

_Key = TypeVar("_Key")


class LoopKind(StrEnum):
    SERIAL = "range"
    PARALLEL = "parallel"
    VECTOR = "vectorized"
    UNROLLED = "unrolled"
    THREAD = "bound"
    TENSORIZED = "tensorized"


WRITTEN_OUT = (LoopKind.UNROLLED, LoopKind.VECTOR, LoopKind.TENSORIZED)
"""The kinds of loop that become straight-line code."""


class LoopInfo(NamedTuple):
    name: str
    reduces: bool
    kind: LoopKind = LoopKind.SERIAL
    thread: str | None = None

    @property
    def is_virtual_thread(self) -> bool:
        return self.kind is LoopKind.UNROLLED and self.thread is not None


class Alignment(NamedTuple):
    """The stride of one stored dimension of a buffer is `offset` plus a multiple of `factor`."""

    dimension: int
    factor: int
    offset: int


class Prefetch(NamedTuple):
    """`loads` stand in for the stage's own reads of the buffer, if others read it for the stage."""

    buffer: Buffer
    axis: Var
    distance: int
    loads: tuple[Load, ...] = ()


class Split(NamedTuple):
    whole: int
    parts: tuple[int, ...]
    factors: tuple[int | None, ...]


class Fuse(NamedTuple):
    whole: int
    parts: tuple[int, ...]


class Site(NamedTuple):
    """The inside of one loop."""

    stage: int
    loop: int


Layout = tuple[tuple[int, int], ...]
"""A buffer's stored dimensions, outermost first: an axis, and how many indices one step is."""


class StageState(NamedTuple):
    """Loops are numbered by their place in `loops`, which keeps the replaced ones too.

    `roots` holds the loop of each of the body's axes, and `leaves` the loops that run, outermost
    first. A stage that `follows` was placed by `reverse_compute_at`. An `instruction` does the work
    of the tensorized loops. With several `copies` of its results, the next ones are fetched ahead:
    through registers, unless it `is_pipelined`.
    """

    id: int
    name: str
    body: Body
    loops: tuple[LoopInfo, ...]
    roots: tuple[int, ...]
    leaves: tuple[int, ...]
    relations: tuple[Split | Fuse, ...] = ()
    site: Site | None = None
    follows: bool = False
    scope: str = "global"
    layout: Layout | None = None
    annotations: tuple[tuple[int | None, str, object], ...] = ()
    alignment: Alignment | None = None
    copies: int = 1
    is_pipelined: bool = False
    is_swizzled: bool = False
    slides: bool = False
    bypasses_cache: bool = False
    prefetches: tuple[Prefetch, ...] = ()
    instruction: Instruction | None = None

    @classmethod
    def of(cls, id: int, name: str, body: Body) -> StageState:
        return cls(id, name, body, (), (), ()).with_fresh_loops(body)

    def with_fresh_loops(self, body: Body) -> StageState:
        fresh = [LoopInfo(axis.name, False) for axis in body.spatial]
        fresh += [LoopInfo(axis.name, True) for axis in body.reduce]
        numbers = tuple(range(len(self.loops), len(self.loops) + len(fresh)))
        loops = (*self.loops, *fresh)
        stage = self._replace(body=body, loops=loops, roots=numbers, relations=(), instruction=None)
        return stage._replace(leaves=stage.fresh_leaves)

    @property
    def fresh_leaves(self) -> tuple[int, ...]:
        """The `roots`, in the order in which they run until a primitive changes them."""
        form = self.body.form
        return (
            tuple(self.roots[axis] for axis in form.loop_order(self.body)) if form else self.roots
        )

    @property
    def on_demand(self) -> bool:
        """Whether the stage computes only what its consumers need at its site."""
        return self.site is not None and not self.follows

    @property
    def is_cooperative(self) -> bool:
        """Whether a block's threads compute it together, for all of them."""
        bound = any(self.loops[number].kind is LoopKind.THREAD for number in self.leaves)
        return self.on_demand and (self.scope in ("shared", "registers") or bound)

    @property
    def is_output(self) -> bool:
        return any(buffer.role is Role.OUTPUT for buffer in self.body.outputs)


@dataclass(eq=False, slots=True)
class State:
    """`order` lists the stages producers first. `writers` to `followers` are indexes of `stages`.

    `attached` has, for each stage, those that are computed inside its loops.
    `log` holds the stages that the last change touched, and then the log before it. A state never
    changes; it is not frozen only because that would slow every primitive.
    """

    stages: Mapping[int, StageState]
    order: tuple[int, ...]
    next_id: int
    writers: Mapping[Buffer, int]
    readers: Mapping[Buffer, frozenset[int]]
    attached: Mapping[int, frozenset[int]]
    followers: frozenset[int] = frozenset()
    log: tuple[Any, ...] = ()

    def producers(self, stage: StageState) -> list[int]:
        return list(dict.fromkeys(self.writers[b] for b in stage.body.reads if b in self.writers))

    def consumers(self, stage: StageState) -> list[int]:
        return sorted({id for b in stage.body.outputs for id in self.readers.get(b, ())})

    def sites_around(self, stage: StageState) -> Iterator[Site]:
        """The stage's site, then its host's, and so on outwards."""
        seen = {stage.id}
        while stage.site:
            if stage.site.stage in seen:
                raise ScheduleError(f"stage {stage.name!r} would be computed inside itself")
            seen.add(stage.site.stage)
            yield stage.site
            stage = self.stages[stage.site.stage]

    def root_of(self, stage: StageState) -> int:
        return [stage.id, *(site.stage for site in self.sites_around(stage))][-1]

    def changed_since(self, earlier: State) -> Iterator[StageState]:
        log = self.log
        while log is not earlier.log:
            stages, log = log
            yield from (self.stages[stage.id] for stage in stages if stage.id in self.stages)

    def unused_name(self, name: str) -> str:
        taken = {stage.name for stage in self.stages.values()}
        while name in taken:
            name += "_"
        return name

    def changed(self, *stages: StageState, without: StageState | None = None) -> State:
        """With these stages replaced or added. New ones must then be `placed`."""
        table, order = dict(self.stages), self.order
        pairs: list[tuple[StageState | None, StageState | None]] = []
        for stage in stages:
            old = table.get(stage.id)
            table[stage.id] = stage
            if not old or old.body is not stage.body or old.site != stage.site:
                pairs.append((old, stage))
        if without:
            pairs.append((table.pop(without.id), None))
            position = order.index(without.id)
            order = order[:position] + order[position + 1 :]
        next_id = max([self.next_id, *(stage.id + 1 for stage in stages)])
        followers = self.followers.difference(each.id for each in (*stages, without) if each)
        followers |= {stage.id for stage in stages if stage.follows}
        indexes = self.writers, self.readers, self.attached, followers
        state = State(table, order, next_id, *indexes, log=(stages, self.log))
        return state._reindexed(pairs) if pairs else state

    def with_loops_of(self, stage: StageState) -> State:
        """`changed`, where the stage differs only in its loops."""
        indexes = self.writers, self.readers, self.attached, self.followers
        table, log = {**self.stages, stage.id: stage}, ((stage,), self.log)
        return State(table, self.order, self.next_id, *indexes, log)

    def placed(self, id: int, anchor: int, *, after: bool = False) -> State:
        order = list(self.order)
        if id in order:
            order.remove(id)
        position = order.index(anchor)
        order.insert(position + 1 if after else position, id)
        return replace(self, order=tuple(order))

    def _reindexed(self, pairs: list[tuple[StageState | None, StageState | None]]) -> State:
        writers, readers, attached = dict(self.writers), dict(self.readers), dict(self.attached)
        for old in [old for old, _ in pairs if old]:
            for buffer in old.body.outputs:
                del writers[buffer]
            _toggle(readers, old.body.reads, old.id)
            _toggle(attached, (old.site.stage,) if old.site else (), old.id)
        for new in [new for _, new in pairs if new]:
            writers.update(dict.fromkeys(new.body.outputs, new.id))
            _toggle(readers, new.body.reads, new.id)
            _toggle(attached, (new.site.stage,) if new.site else (), new.id)
        return replace(self, writers=writers, readers=readers, attached=attached)


def _toggle(table: dict[_Key, frozenset[int]], keys: tuple[_Key, ...], id: int) -> None:
    """Under each key, add the stage if it is absent, and remove it if it is present."""
    for key in keys:
        table[key] = table.get(key, frozenset()) ^ {id}
        if not table[key]:
            del table[key]


@lru_cache(maxsize=16)
def initial_state(workload: Workload) -> State:
    stages = [
        StageState.of(id, workload.names[definition], initial_body(workload, definition))
        for id, definition in enumerate(workload.definitions)
    ]
    state = State({}, tuple(range(len(stages))), 0, {}, {}, {}).changed(*stages)
    ids = {definition: id for id, definition in enumerate(workload.definitions)}
    for loop, inside in workload.steps.items():
        step = Site(ids[loop], stages[ids[loop]].roots[0])
        for stage in (stages[ids[each]] for each in reversed(inside)):
            if state.consumers(stage):
                state = state.changed(stage._replace(site=step))
            else:  # Folding has removed its last read, and it could be computed nowhere else.
                state = state.changed(without=stage)
    return state
