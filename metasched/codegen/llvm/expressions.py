"""Expressions as LLVM IR. A value is a vector exactly if it depends on the current lane."""

from collections.abc import Callable, Sequence
from functools import partial

from metasched.codegen.llvm import access, transposes
from metasched.codegen.llvm.arithmetic import emit_call
from metasched.codegen.llvm.builder import Value, constant
from metasched.codegen.llvm.scopes import ScopedFunction
from metasched.codegen.speculation import Risk, risky_loads
from metasched.codegen.statements import Memory, Space, Store
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import all_of, substitute
from metasched.ir.dtypes import DType
from metasched.ir.nodes import TRUE, ZERO, Call, Const, Linear, Load, Node, Var
from metasched.ir.operations import Op
from metasched.schedule.analysis.access import (
    Broadcast,
    Contiguous,
    Gather,
    Strided,
    lane_parts,
    read_kind,
    write_kind,
)

_Plan = tuple[Sequence[Node], Callable[..., Value]]
"""The values that a node needs, and what makes its own from them."""

_NARROW = 1 << 30
_LINE_BYTES = 64


class Expressions:
    """`mask` is the condition under which the current vector loop's lanes are live."""

    def __init__(self, function: ScopedFunction, base_of: Callable[[Memory], str]) -> None:
        self.lane: Var | None = None
        self.mask: Node = TRUE
        self.bundles: transposes.Bundles = {}
        self._function, self._base_of = function, base_of
        self._unstored: dict[transposes.Place, Value] = {}
        self._prefetched: set[tuple[Memory, Node, int]] = set()
        self._levels: dict[Var, int] = {}
        self._risks: dict[Node, Risk] = {}
        # Values that read memory, each with the number of stores that came before it.
        self._loaded: dict[tuple[Node, Node], tuple[Value, int]] = {}
        self._last_store: dict[Memory, int] = {}
        self._stores = 0

    def define(self, variable: Var, value: Value, level: int) -> None:
        self._levels[variable] = level
        self._function.scopes[level].known[variable] = value

    def forget_loads(self) -> None:
        self._loaded.clear()
        self._prefetched.clear()

    def values(self, roots: Sequence[Node], *, wary: bool = True) -> list[Value]:
        if len(roots) == 1 and not roots[0].reads and (known := self._known(roots[0])):
            return [known]
        self._risks = risky_loads(roots, wary=wary)
        done: dict[Node, Value] = {}
        pending: list[tuple[Node, _Plan | None]] = [(root, None) for root in reversed(roots)]
        while pending:
            node, plan = pending.pop()
            if plan:
                done[node] = self._emit(node, partial(plan[1], *[done[each] for each in plan[0]]))
            elif node not in done:
                if known := self._known(node):
                    done[node] = known
                else:
                    plan = self._plan(node)
                    pending += [(node, plan), *[(each, None) for each in reversed(plan[0])]]
        return [done[root] for root in roots]

    def store(self, statement: Store) -> None:
        function = self._function
        for load in statement.prefetched:
            self._prefetch(load)
        values = self.values(statement.values, wary=statement.wary)
        lanes = self.lane.hi + 1 if self.lane else 1
        start, spread = self._lane_parts(statement.offset)
        kind = write_kind(statement.offset, self.lane, lanes) if self.lane else Contiguous()
        for memory, value in zip(statement.memories, values, strict=True):
            value = function.broadcast(value, lanes)
            if bundle := self._bundle_at(memory, statement.offset):
                self._unstored[memory, statement.offset] = value
                self._store_bundle(bundle)
                continue
            masked = self.mask is not TRUE and memory.space is not Space.TILE
            mask = self.values([self.mask])[0] if masked else None
            address = self._address(memory, start, *self.values([index.variable_part(start)]))
            if mask and memory.in_registers:
                old = access.load(function, memory.dtype, lanes, address, None)
                value, mask = emit_call(function, Op.SELECT, (mask, value, old), value.dtype), None
            if mask and isinstance(kind, Contiguous) and (count := self._leading_lanes()):
                access.store_first(function, value, address, count)
            elif isinstance(kind, Contiguous):
                access.store(function, value, address, mask)
            else:
                offsets = function.broadcast(self.values([_narrowed(spread)])[0], lanes)
                addresses = access.element_address(function, memory.dtype, address, offsets)
                access.scatter(function, value, addresses, mask)
        self._stores += 1
        self._last_store.update(dict.fromkeys(statement.memories, self._stores))

    def _prefetch(self, load: Node) -> None:
        """Once for each cache line. No address can make it fail."""
        if isinstance(load, Load):
            memory, (offset,) = load.source, load.args
            offset = substitute(offset, {self.lane: ZERO}) if self.lane else offset
            line = index.terms_of(offset)[0] * memory.dtype.itemsize // _LINE_BYTES
            if (key := (memory, index.variable_part(offset), line)) not in self._prefetched:
                self._prefetched.add(key)
                access.prefetch(
                    self._function, self._address(memory, offset, *self.values(key[1:2]))
                )

    def _bundle_at(self, memory: Memory, offset: Node) -> tuple[transposes.Place, ...] | None:
        return self.bundles.get((memory, offset)) if self.mask is TRUE else None

    def _store_bundle(self, bundle: tuple[transposes.Place, ...]) -> None:
        """It waits for the last of its vectors."""
        if all(place in self._unstored for place in bundle):
            assert self.lane
            offsets = transposes.piece_offsets(bundle, self.lane)
            parts = self.values(list(map(index.variable_part, offsets)))
            addresses = list(map(partial(self._address, bundle[0][0]), offsets, parts))
            transposes.store(self._function, list(map(self._unstored.pop, bundle)), addresses)

    def _plan_bundle(self, node: Load, bundle: tuple[transposes.Place, ...]) -> _Plan:
        assert self.lane
        offsets, loads = transposes.piece_offsets(bundle, self.lane), transposes.as_loads(bundle)

        def emit(*parts: Value) -> Value:
            addresses = list(map(partial(self._address, node.source), offsets, parts))
            vectors = transposes.load(self._function, node.dtype, addresses)
            for load, vector in zip(loads, vectors, strict=True):
                self._loaded[self._key(load)] = vector, self._stores
            return vectors[loads.index(node)]

        return list(map(index.variable_part, offsets)), emit

    def _leading_lanes(self) -> int | None:
        """How many lanes are live, if that is fixed and plain stores suit the target better."""
        slack = index.slack_of(self.mask)
        if slack is None or "avx512f" in self._function.module.features:
            return None
        last, terms = index.terms_of(slack)
        return last + 1 if terms == {self.lane: -1} else None

    def _level(self, node: Node) -> int:
        if node.reads:
            return self._function.level
        return max([self._levels[variable] for variable in node.variables], default=0)

    def _key(self, node: Node) -> tuple[Node, Node]:
        return node, self.mask if self.lane in node.variables else TRUE

    def _known(self, node: Node) -> Value | None:
        if isinstance(node, Const):
            return constant(node.value, node.dtype)
        if not node.reads:
            return self._function.scopes[self._level(node)].known.get(node)
        value, stores = self._loaded.get(self._key(node), (None, 0))
        fresh = value and all(self._last_store.get(memory, 0) <= stores for memory in node.reads)
        return value if fresh else None

    def _emit(self, node: Node, make: Callable[[], Value]) -> Value:
        if node.reads:
            value = make()
            self._loaded[self._key(node)] = value, self._stores
            return value
        level = self._level(node)
        with self._function.at_level(level):
            value = self._function.scopes[level].known[node] = make()
        return value

    def _plan(self, node: Node) -> _Plan:
        if isinstance(node, Load):
            bundle = self._bundle_at(node.source, node.args[0])
            return self._plan_bundle(node, bundle) if bundle else self._plan_load(node)
        if isinstance(node, Linear):
            return self._plan_sum(node)
        assert isinstance(node, Call), f"variable {node} is used outside its loop"
        narrow = self._plan_narrow(node) if self.lane in node.variables else None
        return narrow or (node.args, partial(self._call, node.op, node.dtype, node.args))

    def _call(self, op: Op, dtype: DType, nodes: Sequence[Node], *operands: Value) -> Value:
        lanes = max(operand.lanes for operand in operands)
        widened = [
            constant(node.value, node.dtype, lanes)
            if isinstance(node, Const)
            else self._function.broadcast(operand, lanes)
            for node, operand in zip(nodes, operands, strict=True)
        ]
        return emit_call(self._function, op, widened, dtype)

    def _plan_sum(self, node: Linear) -> _Plan:
        """The innermost term is added last, so that the sum of the others is hoisted."""
        offset, terms = index.terms_of(node)
        atom = max(terms, key=lambda each: (self.lane in each.variables, self._level(each)))
        weight = terms.pop(atom)
        parts: tuple[Node, Node]
        if offset and self.lane not in atom.variables:
            op, parts = Op.ADD, (index.variable_part(node), Const(offset))
        elif terms or offset:
            op, parts = Op.ADD, (index.linear(offset, terms), index.scale(atom, weight))
        else:
            op, parts = Op.MUL, (atom, Const(weight))
        return parts, partial(self._call, op, DType.INT64, parts)

    def _plan_narrow(self, node: Call) -> _Plan | None:
        """Indices are int64, but comparing or converting a vector of them seldom needs that."""
        subject = node.args[-1]
        if not self.lane or subject.dtype is not DType.INT64 or index.wraps(subject):
            return None
        start, spread = self._lane_parts(subject)
        stride = index.stride_of(spread, self.lane)
        if stride is None or max(-spread.lo, spread.hi) >= _NARROW:
            return None
        steps = access.vector_of(stride * lane for lane in range(self.lane.hi + 1))

        def shifted(first: Value) -> Value:
            operands = (self._function.broadcast(first, steps.lanes), steps)
            return emit_call(self._function, Op.ADD, operands, DType.INT32)

        if index.slack_of(node) is not None:
            clamped = index.minimum(index.maximum(start, Const(-_NARROW)), Const(_NARROW))
            zero = constant(0, DType.INT32, steps.lanes)
            return [_narrowed(clamped)], lambda first: emit_call(
                self._function, Op.LE, (zero, shifted(first)), DType.BOOL
            )
        if node.op is Op.CAST and (node.dtype is DType.INT32 or _narrowed(subject) is not subject):
            first = Call(Op.CAST, (start,), DType.INT32)
            if node.dtype is DType.INT32:
                return [first], shifted
            return [first], lambda x: emit_call(self._function, Op.CAST, (shifted(x),), node.dtype)
        return None

    def _lane_parts(self, offset: Node) -> tuple[Node, Node]:
        """What all lanes share, and what each adds to it."""
        if self.lane not in offset.variables:
            return offset, ZERO
        return lane_parts(offset, self.lane)

    def _address(self, memory: Memory, start: Node, variable_part: Value) -> str:
        function, address = self._function, self._base_of(memory)
        if (varying := index.variable_part(start)) is not ZERO:
            level = self._level(varying)
            known = function.scopes[level].known
            if (key := (address, variable_part.ref)) not in known:
                with function.at_level(level):
                    known[key] = access.element_address(
                        function, memory.dtype, address, variable_part
                    )
            address = known[key]
        fixed = constant(index.terms_of(start)[0], DType.INT64)
        return access.element_address(function, memory.dtype, address, fixed)

    def _plan_load(self, node: Load) -> _Plan:
        function, memory, (offset,) = self._function, node.source, node.args
        start, spread = self._lane_parts(offset)
        lanes = self.lane.hi + 1 if self.lane and spread is not ZERO else 1
        kind = read_kind(offset, self.lane, self.lane.hi + 1) if self.lane else Broadcast()
        risk = self._risks.get(node)
        mask = self.mask if lanes > 1 and not memory.in_registers else TRUE
        valid: Node = TRUE
        if risk and (
            lanes == 1 or (risk is Risk.DISTRUSTED and kind == Contiguous() and mask is TRUE)
        ):
            valid = _inside(start, index.shift(memory.size, 1 - lanes))
        elif risk:
            mask = all_of((mask, _inside(offset, memory.size)))
        gathered = isinstance(kind, Gather)

        def emit(variable_part: Value, is_valid: Value, live: Value, offsets: Value) -> Value:
            address = self._address(memory, start, variable_part)
            if valid is not TRUE:
                address = access.or_zeros(function, address, is_valid)
            lane_mask = None if mask is TRUE else function.broadcast(live, lanes)
            if gathered:
                addresses = access.element_address(function, memory.dtype, address, offsets)
                value = access.gather(function, memory.dtype, lanes, addresses, lane_mask)
            elif isinstance(kind, Strided):
                value = access.load_strided(
                    function, memory.dtype, lanes, address, kind.stride, lane_mask
                )
            else:
                value = access.load(function, memory.dtype, lanes, address, lane_mask)
            # LLVM may give each use of unwritten memory another value.
            unwritten = risk and memory.space is Space.LOCAL
            return function.emit(value.dtype, lanes, f"freeze {value}") if unwritten else value

        return [
            index.variable_part(start),
            valid,
            mask,
            _narrowed(spread) if gathered else ZERO,
        ], emit


def _narrowed(value: Node) -> Node:
    low, high = DType.INT32.limits
    return Call(Op.CAST, (value,), DType.INT32) if low <= value.lo and value.hi <= high else value


def _inside(offset: Node, size: Node) -> Node:
    return all_of(map(index.nonnegative, (offset, index.room_below(offset, size))))
