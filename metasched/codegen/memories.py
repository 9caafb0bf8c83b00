"""Where each buffer of a schedule lives."""

from collections.abc import Sequence

from metasched.codegen.statements import Memory, Space
from metasched.ir import index
from metasched.ir.nodes import ZERO, Load, Node, SizeVar, postorder
from metasched.ir.simplify import rebuild
from metasched.schedule.body import Buffer, Role
from metasched.schedule.nest import Window
from metasched.schedule.summary import Group, Storage


class Memories:
    """With `scratch_outputs`, outputs are computed aside, and the caller's stay untouched."""

    def __init__(self, groups: list[Group], first_free_slot: int, *, scratch_outputs: bool) -> None:
        self.prepared_groups: list[Group] = []
        self.prepared: list[Memory] = []
        self._scratch_outputs = scratch_outputs
        self._homes: dict[Buffer, tuple[Memory, Storage]] = {}
        for group in groups:
            in_advance = not scratch_outputs and self._is_constant(group)
            self.prepared_groups += [group] * in_advance
            for id, storage in group.storage.items():
                for buffer in group.nests[id].stage.body.outputs:
                    kept = in_advance and storage.site is None
                    memory = self._add(buffer, storage, first_free_slot + len(self.prepared), kept)
                    self.prepared += [memory] * kept

    def home(self, buffer: Buffer) -> tuple[Memory, Storage]:
        if buffer not in self._homes:
            self._add(buffer, Storage(None, tuple(Window(ZERO, e) for e in buffer.extents), None))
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

    def _add(self, buffer: Buffer, storage: Storage, slot: int = -1, kept: bool = False) -> Memory:
        aside = buffer.role is Role.OUTPUT and self._scratch_outputs
        space = Space.LOCAL if not kept and (buffer.slot < 0 or aside) else Space.ARGUMENT
        size = index.product(index.maximum(size, ZERO) for size in storage.shape)
        slot = slot if kept else buffer.slot
        memory = Memory(buffer.name, buffer.dtype, size, buffer.order, space, slot)
        self._homes[buffer] = memory, storage
        return memory

    def _is_constant(self, group: Group) -> bool:
        """Whether it can run before the dims and the other inputs are known, and unchecked."""
        bodies = [nest.stage.body for nest in group.nests.values()]
        own = {buffer for body in bodies for buffer in body.outputs}
        for body in bodies:
            sizes = [extent for buffer in body.outputs + body.reads for extent in buffer.extents]
            variables = [variable for node in (*body.roots, *sizes) for variable in node.variables]
            if body.is_ragged or any(isinstance(variable, SizeVar) for variable in variables):
                return False
            for buffer in set(body.reads) - own:
                if buffer.role is not Role.CONSTANT and self.home(buffer)[0] not in self.prepared:
                    return False
        return all(buffer.role is Role.TEMPORARY for buffer in own)
