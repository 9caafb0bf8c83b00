"""A statement tree as text, for people. docs/kernels.md explains the notation."""

from collections import Counter
from collections.abc import Iterator, Mapping

from metasched.codegen.intrinsics import Ramp
from metasched.codegen.statements import (
    NOTHING,
    Allocate,
    Barrier,
    Block,
    Fail,
    For,
    If,
    Invoke,
    Let,
    Memory,
    Parallel,
    Pointer,
    Prefetch,
    Scatter,
    Statement,
    Store,
    Timestamp,
    Together,
    VectorStore,
)
from metasched.codegen.traversal import memories_in, nodes_of, walk
from metasched.ir.nodes import TRUE, Intrinsic, Load, Node, SizeVar, Var, postorder
from metasched.ir.printing import format_node
from metasched.schedule.state import LoopKind

_INDENT = "  "


def format_statement(statement: Statement, loop_names: Mapping[str, str] | None = None) -> str:
    """A loop's variable is only numbered. `loop_names` has the name by which users know it."""
    printer = _Printer(loop_names or {})
    printer.reserve_users_names(statement)
    return "\n".join(printer.lines(statement))


class _Printer:
    def __init__(self, loop_names: Mapping[str, str]) -> None:
        self._loop_names = loop_names
        self._names: dict[object, str] = {}
        self._uses: Counter[str] = Counter()

    def reserve_users_names(self, tree: Statement) -> None:
        """Arguments and dims are named first, so that lowering's own names get the numbers."""
        arguments = [each for each in memories_in(tree) if each.slot >= 0 and not each.part_of]
        # The bounds checks read an argument through a memory of their own.
        by_slot = {memory.slot: memory for memory in arguments}
        names = {slot: self._name(by_slot[slot]) for slot in sorted(by_slot)}
        self._names.update({memory: names[memory.slot] for memory in arguments})
        for statement in walk(tree):
            for node in nodes_of(statement):
                dims = [each for each in node.variables if isinstance(each, SizeVar)]
                for dim in sorted(dims, key=lambda each: each.name):
                    self._name(dim)

    def lines(self, statement: Statement) -> Iterator[str]:
        text, name = self._text, self._name
        match statement:
            case Block(parts):
                for part in parts:
                    yield from self.lines(part)
            case For(variable, begin, end, kind, body):
                how = "" if kind is LoopKind.SERIAL else f"{kind.name.lower()} "
                head = f"{how}for {name(variable)} in range({text(begin)}, {text(end)})"
                yield from self._nested(head, body)
            case Parallel(begin, end, first, stop, worker, body):
                part_of_range = f"{name(first)}, {name(stop)} of range({text(begin)}, {text(end)})"
                yield from self._nested(f"parallel {part_of_range} on {name(worker)}", body)
            case If(condition, then, otherwise):
                yield from self._nested(f"if {text(condition)}", then)
                if otherwise is not NOTHING:
                    yield from self._nested("else", otherwise)
            case Together(body):
                yield from self._nested("together", body)
            case Allocate(memories, body):
                for memory in memories:
                    where = "registers" if memory.in_registers else "allocate"
                    yield f"{where} {name(memory)}: {memory.dtype}[{text(memory.size)}]"
                yield from self.lines(body)
            case Store():
                yield self._store(statement, text(statement.offset)) + self._notes(statement)
            case VectorStore():
                yield self._store(statement, f"{text(statement.start)} : +{statement.count}")
            case Scatter():
                place = f"{text(statement.start)} : scatter {text(statement.offsets)}"
                yield self._store(statement, place)
            case Let(variable, value):
                yield f"{name(variable)} = {text(value)}"
            case Pointer(memory, within, offset):
                start = f"&{name(within)}[{text(offset)}]"
                yield f"{name(memory)} = {start}"
            case Prefetch(memory, offset):
                yield f"prefetch {name(memory)}[{text(offset)}]"
            case Fail(status):
                yield f"fail {status}"
            case Timestamp(slot):
                yield f"timestamp {slot}"
            case Barrier():
                yield "barrier"
            case Invoke(helper):
                yield f"{helper.name}({', '.join(map(text, nodes_of(statement)))})"

    def _nested(self, head: str, body: Statement) -> Iterator[str]:
        yield f"{head}:"
        for line in list(self.lines(body)) or ["pass"]:
            yield _INDENT + line

    def _store(self, store: Store | VectorStore | Scatter, place: str) -> str:
        mask = "" if store.mask is TRUE else f" if {self._text(store.mask)}"
        targets = ", ".join(f"{self._name(memory)}[{place}{mask}]" for memory in store.memories)
        return f"{targets} = {', '.join(map(self._text, store.values))}"

    def _notes(self, store: Store) -> str:
        notes = [f"prefetch {self._text(load)}" for load in store.prefetched]
        if store.atomic:
            notes.append(f"by an atomic {store.atomic.value}")
        if store.shuffle:
            direction = "further on" if store.shuffle > 0 else "back"
            notes.append(f"from the thread {abs(store.shuffle)} {direction}")
        return f"  # {', '.join(notes)}" if notes else ""

    def _text(self, root: Node) -> str:
        for node in postorder((root,)):
            if isinstance(node, Var):
                self._name(node)
            elif isinstance(node, Load | Intrinsic) and node.source:
                self._name(node.source)
        return format_node(root, self._names)

    def _name(self, named: Var | Memory) -> str:
        """Several may have one name. The later ones are numbered, as in `A`, `A.1`, `A.2`."""
        if isinstance(named, Ramp):
            return named.name
        if named not in self._names:
            name = self._known_as(named) if isinstance(named, Var) else named.name
            self._names[named] = f"{name}.{self._uses[name]}" if self._uses[name] else name
            self._uses[name] += 1
        return self._names[named]

    def _known_as(self, variable: Var) -> str:
        """Lowering names a part of a loop by a suffix, such as `_vector` or `_chunk`."""
        stem = variable.name
        while stem and stem not in self._loop_names:
            stem = stem.rpartition("_")[0]
        return self._loop_names.get(stem, "") + variable.name[len(stem) :]
