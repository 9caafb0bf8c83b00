"""Expressions as CUDA C++. Each value gets a name, which serves while its scope lasts."""

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from metasched.codegen.cuda import arithmetic
from metasched.codegen.cuda.arithmetic import C_TYPES, is_narrow, type_of
from metasched.codegen.cuda.packs import Pack, packs_of
from metasched.codegen.intrinsics import HelperCall
from metasched.codegen.needs import ALWAYS, Need, Test, lies_inside, may_stray, needs_of
from metasched.codegen.statements import Helper, Memory, Space, Store
from metasched.ir.algebra import index
from metasched.ir.nodes import (
    TRUE,
    ZERO,
    Call,
    Const,
    Intrinsic,
    Linear,
    Load,
    Node,
    SizeVar,
    Var,
    variant,
)
from metasched.ir.operations import Op


class Expressions:
    """`private` are the memories of one thread. `dims`, `read` and `helpers` were used so far."""

    def __init__(self, line: Callable[[str], None], name_of: Callable[[Memory], str]) -> None:
        self.private: set[Memory] = set()
        self.read: set[Memory] = set()
        self.helpers: list[Helper] = []
        self.dims: dict[Var, str] = {}
        self._line, self._name_of = line, name_of
        self._numbers = itertools.count()
        # Each name with the time at which it was made, which tells whether its loads are stale.
        self._known: ChainMap[object, tuple[str, int]] = ChainMap()
        self._time = self._forgotten = self._evaluation = 0
        self._last_store: dict[Memory, int] = {}
        self._needs: dict[Node, Need] = {}
        self._may_overrun = False
        self._zero_unless: dict[str, tuple[Test, ...]] = {}
        self._packs: dict[tuple[Node, Need], Pack] = {}

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    @contextmanager
    def scope(self) -> Iterator[None]:
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    def define(self, variable: Var, name: str | None, counter: str) -> None:
        """Without a `name`, the counter is of another width than the variable."""
        self._known[variable] = name or self._declare(type_of(variable), counter), 0

    def forget_loads(self) -> None:
        self._time = self._forgotten = self._time + 1

    def stored(self, memory: Memory) -> None:
        self._time = self._last_store[memory] = self._time + 1

    def plan(self, run: Sequence[Store]) -> None:
        """Find the loads of straight-line code that can be made together."""
        written = {memory for store in run for memory in store.memories}
        offsets: dict[tuple[Memory, Need], list[Node]] = {}
        for store in run:
            for node, need in () if store.may_overrun else needs_of(store.values).items():
                if isinstance(node, Load) and need.exact and node.source not in self.private:
                    nodes = [node, *(condition for condition, _ in need.tests)]
                    if all(written.isdisjoint(each.reads) for each in nodes):
                        offsets.setdefault((node.source, need), []).append(node.args[0])
        self._packs = {
            (Load(memory, (offset,)), need): pack
            for (memory, need), listed in offsets.items()
            for offset, pack in packs_of(memory, listed).items()
        }

    def stored_values(self, store: Store) -> list[str]:
        return self._values(store.values, may_overrun=store.may_overrun)

    def value(self, root: Node) -> str:
        """Of a test or a loop's bound, which may be evaluated where the program would not."""
        return self._values([root], may_overrun=True)[0]

    def element(self, memory: Memory, offset: Node) -> str:
        self._values([index.variable_part(offset)], may_overrun=True)
        return self._element(memory, offset)

    def _values(self, roots: Sequence[Node], *, may_overrun: bool) -> list[str]:
        self._needs, self._may_overrun = needs_of(roots), may_overrun
        self._evaluation += 1
        pending = [(root, False) for root in reversed(roots)]
        while pending:
            node, ready = pending.pop()
            if self._name(node) is not None:
                continue
            if ready:
                self._known[self._key(node)] = self._made(node), self._time
            else:
                pending += [(node, True), *((each, False) for each in self._operands(node)[::-1])]
        return [self._text(root) for root in roots]

    def _key(self, node: Node) -> object:
        """What only serves an address has no need of its own, and is not used again."""
        return (node, self._needs.get(node, self._evaluation)) if node.reads else node

    def _name(self, node: Node) -> str | None:
        if isinstance(node, Const):
            return arithmetic.literal(node)
        if not node.reads:
            return self._known.get(node, (None, 0))[0]
        return self._still_known(self._key(node), node) or self._still_known((node, ALWAYS), node)

    def _still_known(self, key: object, node: Node) -> str | None:
        name, made = self._known.get(key, (None, 0))
        tests = self._needs.get(node, ALWAYS).tests
        memories = node.reads.union(*(condition.reads for condition, _ in tests))
        changed = max([self._forgotten, *(self._last_store.get(m, 0) for m in memories)])
        return name if made >= changed else None

    def _text(self, node: Node) -> str:
        name = self._name(node)
        assert name is not None
        return name

    def _operands(self, node: Node) -> Sequence[Node]:
        if not isinstance(node, Load):
            return node.args
        tests = [condition for condition, _ in self._needs.get(node, ALWAYS).tests]
        return [*tests, index.variable_part(node.args[0]), self._inside(node)]

    def _inside(self, load: Load) -> Node:
        """What the load must test, besides the conditions of its need."""
        is_exact = self._needs.get(load, ALWAYS).exact
        if may_stray(load, only_if_needed=is_exact, may_overrun=self._may_overrun):
            return lies_inside(load.args[0], load.source.size)
        return TRUE

    def _declare(self, kind: str, text: str) -> str:
        name = self.fresh("v")
        self._line(f"const {kind} {name} = {text};")
        return name

    def _made(self, node: Node) -> str:
        match node := variant(node):
            case Const():
                return arithmetic.literal(node)
            case SizeVar():
                name = self.dims.setdefault(node, f"dim{len(self.dims)}")
                return self._declare("int", name) if is_narrow(node) else name
            case Var(name):
                assert name.startswith(("threadIdx.", "blockIdx.")), f"{name} is outside its loop"
                return self._declare("int", name)
            case Load():
                return self._loaded(node)
            case Linear():
                operands = [self._text(arg) for arg in node.args]
                return self._declare(type_of(node), arithmetic.weighted_sum(node, operands))
            case Call():
                return self._called(node)
            case Intrinsic(operation):
                assert isinstance(operation, HelperCall)
                self.helpers.append(operation.helper)
                listed = ", ".join(map(self._text, node.args))
                return self._declare(type_of(node), f"{operation.helper.name}({listed})")

    def _called(self, node: Call) -> str:
        operands = [self._text(arg) for arg in node.args]
        # A load that is not made gives zero already, and a select would wait for it too early.
        padded = node.op is Op.SELECT and node.args[2] is Const(0, node.dtype)
        if padded and (node.args[0], True) in self._zero_unless.get(operands[1], ()):
            return operands[1]
        return self._declare(type_of(node), arithmetic.call(node, operands))

    def _loaded(self, load: Load) -> str:
        memory, need = load.source, self._needs.get(load, ALWAYS)
        self.read.add(memory)
        kind, inside = C_TYPES[memory.dtype], self._inside(load)
        tests = [f"{'' if holds else '!'}{self._text(test)}" for test, holds in need.tests]
        tests += [] if inside is TRUE else [self._text(inside)]
        test = " && ".join(tests)
        if inside is TRUE and (pack := self._packs.get((load, need))):
            first, count = pack
            if (name := self._still_known((memory, pack, need), load)) is None:
                kind, text = (
                    f"Pack<{kind}, {count}>",
                    f"load<{count}>({self._element(memory, first)})",
                )
                name = self._declare(kind, f"{test} ? {text} : {kind}{{}}" if test else text)
                self._known[memory, pack, need] = name, self._time
            name = f"{name}.at[{index.subtract(load.args[0], first).lo}]"
        else:
            text = self._element(memory, load.args[0])
            # What may not be needed may not have been written either.
            text = f"peek({text})" if not need.exact and memory.space is Space.SHARED else text
            name = self._declare(kind, f"{test} ? {text} : 0" if test else text)
        self._zero_unless[name] = need.tests
        return name

    def _element(self, memory: Memory, offset: Node) -> str:
        base, fixed = index.variable_part(offset), index.terms_of(offset)[0]
        if base is ZERO or not fixed:
            return f"{self._name_of(memory)}[{fixed or self._text(base)}]"
        kind = "unsigned long long" if index.wraps(offset) or index.wraps(base) else "long long"
        start = self._text(base) if is_narrow(offset) else f"({kind}){self._text(base)}"
        return f"{self._name_of(memory)}[{start} + {arithmetic.literal(Const(fixed))}]"
