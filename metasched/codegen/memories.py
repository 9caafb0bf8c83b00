"""Where each buffer of a schedule lives."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace

from metasched.codegen.statements import Memory, Space
from metasched.ir.algebra.simplify import rebuild
from metasched.ir.nodes import Load, Node, postorder
from metasched.lazy import cached_property
from metasched.schedule.analysis.constants import constant_groups
from metasched.schedule.analysis.packing import Contents, prepared_contents, reads_of, results_of
from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.summary import Group
from metasched.schedule.body import Buffer, Role


class Memories:
    """With `scratch_outputs`, outputs are computed aside, and the caller's stay untouched.

    `shared` holds the buffers that live in a GPU block's memory. `earlier` has the slots of what
    other variants prepare. This one adds only its `prepared` memories, by its `groups_to_prepare`.
    """

    def __init__(
        self,
        groups: list[Group],
        first_free_slot: int,
        *,
        scratch_outputs: bool,
        shared: Container[Buffer] = (),
        on_gpu: bool = False,
        earlier: Mapping[Contents, int] | None = None,
    ) -> None:
        constant = [] if scratch_outputs else constant_groups(groups, on_gpu=on_gpu)
        self._constant_groups = self.groups_to_prepare = constant
        self.groups_to_run = [group for group in groups if group not in constant]
        self.prepared: list[Memory] = []
        self._homes: dict[Buffer, tuple[Memory, Storage]] = {}
        if earlier:
            self._take_over(earlier)
        for group in groups:
            in_advance = group in self.groups_to_prepare
            if group in constant and not in_advance:
                continue
            for buffer, storage in group.carried.items():
                self._add(buffer, storage, Space.SHARED if buffer in shared else Space.LOCAL)
            for id, storage in group.storage.items():
                stage = group.nests[id].stage
                for buffer in stage.body.outputs:
                    if in_advance and storage.site is None:
                        slot = first_free_slot + len(self.prepared)
                        self.prepared.append(self._add(buffer, storage, Space.ARGUMENT, slot))
                    elif buffer.role is Role.OUTPUT and not scratch_outputs:
                        memory = self._add(buffer, storage, Space.ARGUMENT, buffer.slot)
                        memory = replace(memory, bypasses_cache=stage.bypasses_cache)
                        self._homes[buffer] = memory, storage
                        if buffer.updates:  # With one name, no pass takes the two for unrelated.
                            self._homes[buffer.updates] = memory, storage
                    else:
                        space = Space.SHARED if buffer in shared else Space.LOCAL
                        self._add(buffer, storage, space)

    def prepared_slots(self) -> dict[Contents, int]:
        return {
            self._contents[buffer]: self._homes[buffer][0].slot
            for group in self.groups_to_prepare
            for buffer in results_of(group)
        }

    def home(self, buffer: Buffer) -> tuple[Memory, Storage]:
        if buffer not in self._homes:
            slot = buffer.slot if buffer.updated_slot is None else buffer.updated_slot
            self._add(buffer, Storage.dense(buffer), Space.ARGUMENT, slot)
        return self._homes[buffer]

    def flattened(self, roots: Sequence[Node]) -> list[Node]:
        """The expressions, reading memories in place of buffers."""
        done: dict[Node, Node] = {}
        for node in postorder(roots, lambda node: node.reads):
            args = tuple(done.get(arg, arg) for arg in node.args)
            if isinstance(node, Load) and isinstance(node.source, Buffer):
                memory, storage = self.home(node.source)
                done[node] = Load(memory, (storage.offset(args),))
            else:
                done[node] = rebuild(node, args)
        return [done.get(root, root) for root in roots]

    @cached_property
    def _contents(self) -> dict[Buffer, Contents]:
        return prepared_contents(self._constant_groups)

    def _take_over(self, earlier: Mapping[Contents, int]) -> None:
        """A group is left out if its results are there already, or only led up to such."""
        needed = set[Buffer]().union(*map(reads_of, self.groups_to_run))
        self.groups_to_prepare = []
        for group in reversed(self._constant_groups):
            results = {x: storage for x, storage in results_of(group).items() if x in needed}
            if all(self._contents[buffer] in earlier for buffer in results):
                for buffer, storage in results.items():
                    self._add(buffer, storage, Space.ARGUMENT, earlier[self._contents[buffer]])
            else:
                self.groups_to_prepare.insert(0, group)
                needed |= reads_of(group)

    def _add(self, buffer: Buffer, storage: Storage, space: Space, slot: int = -1) -> Memory:
        memory = Memory(buffer.name, buffer.dtype, storage.size, buffer.order, space, slot)
        self._homes[buffer] = memory, storage
        return memory


def memories_of_variants(
    summaries: Iterable[list[Group]], arguments: int, shared: Sequence[Container[Buffer]] = ()
) -> list[Memories]:
    """Their prepared buffers follow the `arguments` in one list, in which equal ones are one.

    On a GPU, each has its `shared` buffers.
    """
    made: list[Memories] = []
    earlier: dict[Contents, int] = {}
    for number, groups in enumerate(summaries):
        earlier |= made[-1].prepared_slots() if made else {}
        first_free_slot = arguments + sum(len(each.prepared) for each in made)
        made.append(
            Memories(
                groups,
                first_free_slot,
                scratch_outputs=False,
                shared=shared[number] if shared else (),
                on_gpu=bool(shared),
                earlier=earlier,
            )
        )
    return made


def prepared_bytes(all_memories: Iterable[Memories]) -> tuple[int, ...]:
    return tuple(x.size.hi * x.dtype.itemsize for each in all_memories for x in each.prepared)
