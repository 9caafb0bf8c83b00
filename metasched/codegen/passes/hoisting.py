"""Compute each index in the outermost loop that can, which is all the code motion kernels need.

Before: every statement holds its indices whole.
After: a value that reads no memory has a `Let` in the loop of its innermost variable, if it is used
further in. A sum adds its terms from the outside in, so that its partial sums move out too. The
variable part of an address is a `Pointer`, so most accesses are left with a constant offset.
Nothing moves out of a `Parallel`, whose body is a function of its own.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from metasched.codegen.rewriting import Rewriter
from metasched.codegen.statements import (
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
    allocate,
    block,
)
from metasched.ir.algebra import index
from metasched.ir.dtypes import DType
from metasched.ir.nodes import (
    ZERO,
    Call,
    Const,
    Intrinsic,
    Linear,
    Load,
    Node,
    Var,
    with_operands,
)
from metasched.ir.operations import Op


def hoist_indices(tree: Statement) -> Statement:
    return _Hoister().body(tree)


@dataclass(slots=True)
class _Scope:
    """A loop's body or a side of a branch, while it is being built."""

    statements: list[Statement] = field(default_factory=list)
    names: dict[Node, Var] = field(default_factory=dict)
    pointers: dict[tuple[Memory, Node], Memory] = field(default_factory=dict)
    rewritten: list[Node] = field(default_factory=list)
    """The nodes whose results use this scope's names, and so end with it."""


class _Hoister(Rewriter):
    """A node's depth is the position of the outermost scope in which it can be computed."""

    def __init__(self) -> None:
        super().__init__()
        self._scopes: list[_Scope] = []
        self._depths: dict[Node, int] = {}

    def body(self, statement: Statement, counter: Var | None = None) -> Statement:
        with self._new_scope() as scope:
            if counter:
                self._depths[counter] = self._current_depth
            self._add(statement)
        return block(scope.statements)

    @contextmanager
    def _new_scope(self) -> Iterator[_Scope]:
        self._scopes.append(scope := _Scope())
        yield scope
        for node in self._scopes.pop().rewritten:
            del self.done[node]

    @property
    def _current_depth(self) -> int:
        return len(self._scopes) - 1

    def _add(self, statement: Statement) -> None:
        """What is hoisted out of the statement gets into the list first."""
        statements = self._scopes[-1].statements
        match statement:
            case Store() | VectorStore() | Scatter():
                statements.append(self._store(statement))
            case Block(parts):
                for part in parts:
                    self._add(part)
            case Allocate(memories, body):
                start = len(statements)
                self._add(body)
                statements[start:] = [allocate(memories, block(statements[start:]))]
            case For(variable, begin, end, kind, body):
                begin, end = self._value(begin), self._value(end)
                statements.append(For(variable, begin, end, kind, self.body(body, variable)))
            case If(condition, then, otherwise):
                statements.append(If(self._value(condition), self.body(then), self.body(otherwise)))
            case Parallel():
                begin, end = self._value(statement.begin), self._value(statement.end)
                body = hoist_indices(statement.body)
                statements.append(replace(statement, begin=begin, end=end, body=body))
            case Prefetch(memory, offset):
                statements.append(Prefetch(*self._place(memory, offset)))
            case Pointer(memory, within, offset):
                statements.append(Pointer(memory, within, self._value(offset)))
            case Let(variable, value):
                statements.append(Let(variable, self._value(value)))
                self._depths[variable] = self._current_depth
            case Fail() | Timestamp() | Barrier() | Together() | Invoke():
                statements.append(statement)

    def _store(self, store: Store | VectorStore | Scatter) -> Statement:
        values, mask = tuple([self._value(each) for each in store.values]), self._value(store.mask)
        start = store.offset if isinstance(store, Store) else store.start
        places = [self._place(memory, start) for memory in store.memories]
        memories, start = tuple([memory for memory, _ in places]), places[0][1]
        match store:
            case Store():
                return Store(memories, start, values)
            case VectorStore():
                return VectorStore(memories, start, values, store.count, mask)
            case Scatter():
                offsets = self._value(store.offsets)
                return Scatter(memories, start, offsets, values, store.count, mask)

    def _value(self, node: Node) -> Node:
        """The expression as the current scope should hold it."""
        return self._seen_from(self._current_depth, self.one(node)) if node.args else node

    def _place(self, memory: Memory, offset: Node) -> tuple[Memory, Node]:
        """The same element, if possible at a constant offset from a pointer."""
        if isinstance(offset, Const):
            return memory, offset
        if offset.reads or memory.in_registers:
            return memory, self._value(offset)
        varying = self.one(index.variable_part(offset))
        scope = self._scopes[self._depth_of(varying)]
        if (part := scope.pointers.get((memory, varying))) is None:
            part = scope.pointers[memory, varying] = replace(memory, part_of=memory)
            scope.statements.append(Pointer(part, memory, varying))
        return part, Const(offset.offset) if isinstance(offset, Linear) else ZERO

    def before(self, node: Node) -> Node | None:
        if not node.args or (node.reads and not node.variables):
            return node  # Nothing in it changes with a loop.
        is_access = isinstance(node, Load | Intrinsic) and node.source is not None
        if is_access and not any(arg.reads for arg in node.args):
            return self._noted(node, self._access(node))
        return None

    def after(self, node: Node, operands: tuple[Node, ...]) -> Node:
        if isinstance(node, Linear):
            return self._noted(node, self._sum(node, operands))
        if isinstance(node, Load | Intrinsic) and node.source is not None:
            return self._noted(node, self._access(node))
        return self._noted(node, self._operation(node, operands))

    def _noted(self, node: Node, result: Node) -> Node:
        self._scopes[self._depth_of(result)].rewritten.append(node)
        return result

    def _access(self, node: Node) -> Node:
        assert isinstance(node, Load | Intrinsic)
        memory, offset = self._place(node.source, node.args[0])
        if isinstance(node, Load):
            return Load(memory, (offset,))
        others = [self._value(arg) for arg in node.args[1:]]
        return Intrinsic(node.operation, (offset, *others), node.dtype, node.lanes, memory)

    def _operation(self, node: Node, operands: tuple[Node, ...]) -> Node:
        if all(each.reads for each in operands):
            return with_operands(node, operands)
        depth = max([self._depth_of(each) for each in operands])
        result = with_operands(node, tuple([self._seen_from(depth, each) for each in operands]))
        self._depths[result] = depth
        return result

    def _sum(self, node: Linear, atoms: tuple[Node, ...]) -> Node:
        """First the scalars, then the constant, and the vectors last."""
        terms = list(zip(atoms, node.coefficients, strict=True))[::-1]
        terms.sort(key=lambda term: self._depth_of(term[0]))
        scalars = [term for term in terms if term[0].lanes == 1]
        vectors = [term for term in terms if term[0].lanes > 1]
        constant: list[tuple[Node, int]] = [(Const(node.offset), 1)] if node.offset else []
        first, *rest = scalars + constant + vectors
        total = self._product(*first)
        for atom, coefficient in rest:
            if coefficient == -1:
                total = self._arithmetic(Op.SUB, total, atom)
            else:
                total = self._arithmetic(Op.ADD, total, self._product(atom, coefficient))
        return total

    def _product(self, atom: Node, coefficient: int) -> Node:
        return atom if coefficient == 1 else self._arithmetic(Op.MUL, atom, Const(coefficient))

    def _arithmetic(self, op: Op, a: Node, b: Node) -> Node:
        depth = max(self._depth_of(a), self._depth_of(b))
        result = Call(op, (self._seen_from(depth, a), self._seen_from(depth, b)), DType.INT64)
        self._depths[result] = depth
        return result

    def _depth_of(self, result: Node) -> int:
        """Dims, constants and a `Parallel`'s outer variables have depth 0."""
        return len(self._scopes) - 1 if result.reads else self._depths.get(result, 0)

    def _seen_from(self, depth: int, result: Node) -> Node:
        """Its name, if it can be computed further out than that."""
        if not result.args or (own_depth := self._depth_of(result)) >= depth:
            return result
        scope = self._scopes[own_depth]
        if (name := scope.names.get(result)) is None:
            name = Var.unique("t", (result.lo, result.hi), result.dtype, result.lanes)
            scope.names[result], self._depths[name] = name, own_depth
            scope.statements.append(Let(name, result))
        return name
