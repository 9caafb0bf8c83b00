"""Where each buffer of a schedule lives."""

from collections.abc import Container, Sequence
from dataclasses import replace

from metasched.codegen.statements import Memory, Space
from metasched.ir.algebra.simplify import rebuild
from metasched.ir.nodes import Load, Node, postorder
from metasched.schedule.analysis.constants import constant_groups
from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.summary import Group
from metasched.schedule.body import Buffer, Role


class Memories:
    """With `scratch_outputs`, outputs are computed aside, and the caller's stay untouched.

    `shared` holds the buffers that live in a GPU block's memory.
    """

    def __init__(
        self,
        groups: list[Group],
        first_free_slot: int,
        *,
        scratch_outputs: bool,
        shared: Container[Buffer] = (),
        on_gpu: bool = False,
    ) -> None:
        self.prepared_groups = [] if scratch_outputs else constant_groups(groups, on_gpu=on_gpu)
        self.prepared: list[Memory] = []
        self._homes: dict[Buffer, tuple[Memory, Storage]] = {}
        for group in groups:
            in_advance = group in self.prepared_groups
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

    def _add(self, buffer: Buffer, storage: Storage, space: Space, slot: int = -1) -> Memory:
        memory = Memory(buffer.name, buffer.dtype, storage.size, buffer.order, space, slot)
        self._homes[buffer] = memory, storage
        return memory
