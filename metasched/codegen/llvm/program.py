"""Statements as LLVM IR: the two functions of a `Program`, and a task for each parallel loop."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from metasched.codegen.llvm.access import stored_type, vector_of
from metasched.codegen.llvm.builder import Module, Value, constant, type_name
from metasched.codegen.llvm.clock import emit_timestamp
from metasched.codegen.llvm.expressions import Expressions
from metasched.codegen.llvm.scopes import ScopedFunction
from metasched.codegen.llvm.transposes import bundles_in
from metasched.codegen.statements import (
    NOTHING,
    Allocate,
    Block,
    Fail,
    For,
    If,
    Memory,
    Space,
    Statement,
    Store,
    Timestamp,
    memories_in,
)
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import all_of
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ZERO, Const, Node, Var
from metasched.schedule.state import LoopKind
from metasched.target.target import Target

_ALIGNMENT = 64
_LARGEST_STACK_BUFFER = 1 << 10
_STACK_BUDGET = 1 << 16
# Without the last two, LLVM splits 512-bit vectors on processors that are tuned for 256.
_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'


def emit_program(
    prepare: Statement, run: Statement, dims: Sequence[Var], target: Target
) -> tuple[str, Node]:
    """The module's text, and how many bytes of scratch it needs."""
    module = Module(target.features)
    needs = []
    for name, statement in (("prepare", prepare), ("run", run)):
        header = (
            f"define i32 @{name}(ptr %buffers, ptr %dims, ptr %scratch, ptr %pool) {_ATTRIBUTES}"
        )
        function, scratch = ScopedFunction(module, name, header), _Scratch(target.threads)
        _Emitter(function, scratch, dims if name == "run" else ()).emit(statement)
        function.line("ret i32 0")
        function.close()
        needs.append(scratch.size)
    return module.text(), index.maximum(*needs)


def _is_vector_loop(statement: Statement) -> bool:
    return isinstance(statement, For) and statement.kind is LoopKind.VECTOR


class _Scratch:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.size: Node = ZERO
        self._places: dict[Memory, tuple[Node, Node]] = {}

    def place(self, memory: Memory, *, per_thread: bool) -> tuple[Node, Node]:
        """The offset in bytes, and the distance from one thread's copy to the next."""
        if memory not in self._places:
            size = index.maximum(index.scale(memory.size, memory.dtype.itemsize), ZERO)
            padded = index.scale(index.ceildiv(size, Const(_ALIGNMENT)), _ALIGNMENT)
            self._places[memory] = self.size, padded if per_thread else ZERO
            self.size = index.add(self.size, index.scale(padded, self.threads if per_thread else 1))
        return self._places[memory]


class _Emitter:
    def __init__(self, function: ScopedFunction, scratch: _Scratch, dims: Sequence[Var]) -> None:
        self._function, self._scratch, self._dims = function, scratch, dims
        self._expressions = Expressions(function, self._base_of)
        self._bases: dict[Memory, str] = {}
        self._local: list[Memory] = []
        self._counters: list[Var] = []
        self._stack_bytes = 0
        self._worker: Var | None = None
        for position, dim in enumerate(dims):
            size = Value(DType.INT64, 1, self._read("i64", "%dims", position))
            self._expressions.define(dim, size, 0)

    def emit(self, statement: Statement) -> None:
        match statement:
            case Store():
                self._expressions.store(statement)
            case Block(statements):
                for in_vectors, run in itertools.groupby(statements, _is_vector_loop):
                    self._in_turn(list(run), in_vectors=in_vectors)
            case For(kind=LoopKind.VECTOR):
                self._vector_loop(statement)
            case For(kind=LoopKind.PARALLEL) if self._scratch.threads > 1 and not self._worker:
                self._parallel_loop(statement)
            case For():
                self._serial_loop(statement, *self._bounds(statement))
            case If():
                self._branch(statement)
            case Allocate(memories, body):
                for memory in memories:
                    self._allocate(memory)
                self.emit(body)
                del self._local[-len(memories) :]
            case Timestamp(slot):
                emit_timestamp(self._function, slot)
            case Fail(status):
                self._function.line(f"ret i32 {status}")
                self._function.start_block(self._function.fresh("unreached"))

    def _in_turn(self, statements: list[Statement], *, in_vectors: bool) -> None:
        if in_vectors:
            self._expressions.bundles = bundles_in([x for x in statements if isinstance(x, For)])
        for each in statements:
            self.emit(each)
        if in_vectors:
            self._expressions.bundles = {}

    def _bounds(self, statement: For) -> list[Value]:
        return self._expressions.values([statement.begin, statement.end])

    def _read(self, type: str, array: str, position: int) -> str:
        with self._function.at_level(0):
            address = self._function.assign(f"getelementptr i64, ptr {array}, i64 {position}")
            return self._function.assign(f"load {type}, ptr {address}")

    def _base_of(self, memory: Memory) -> str:
        if memory not in self._bases:
            assert memory.space is Space.ARGUMENT, f"{memory.name} is used outside its allocation"
            self._bases[memory] = self._read("ptr", "%buffers", memory.slot)
        return self._bases[memory]

    def _allocate(self, memory: Memory) -> None:
        function, size = self._function, memory.size.hi * memory.dtype.itemsize
        self._local.append(memory)
        if memory in self._bases and not memory.in_registers:
            return
        small = size <= _LARGEST_STACK_BUFFER and self._stack_bytes + size <= _STACK_BUDGET
        if memory.in_registers or small:
            self._stack_bytes += 0 if memory.in_registers else max(size, _ALIGNMENT)
            element = type_name(stored_type(memory.dtype))
            self._bases[memory] = function.alloca(
                f"[{memory.size.hi} x {element}], align {_ALIGNMENT}"
            )
            return
        offset, stride = self._scratch.place(memory, per_thread=self._worker is not None)
        (own,) = self._expressions.values(
            [index.add(offset, index.multiply(self._worker or ZERO, stride))]
        )
        with function.at_level(0):
            self._bases[memory] = function.assign(f"getelementptr i8, ptr %scratch, {own}")

    def _branch(self, statement: If) -> None:
        function, expressions = self._function, self._expressions
        if expressions.lane in statement.condition.variables:
            self._masked(statement)
            return
        for taken in function.either(*expressions.values([statement.condition])):
            self.emit(statement.then if taken else statement.otherwise)
            expressions.forget_loads()

    def _masked(self, statement: If) -> None:
        assert statement.otherwise is NOTHING
        function, expressions = self._function, self._expressions
        outer = expressions.mask
        mask = expressions.mask = all_of((outer, statement.condition))
        if mask is statement.condition and mask.variables == {expressions.lane} and not mask.reads:
            self.emit(statement.then)
        else:  # With no lane live, even a load that all lanes share may be out of bounds.
            expressions.mask = outer
            (live,) = expressions.values([mask])
            expressions.mask = mask
            reduce = f"call i1 @llvm.vector.reduce.or.v{live.lanes}i1({live})"
            for taken in function.either(function.emit(DType.BOOL, 1, reduce)):
                self.emit(statement.then if taken else NOTHING)
                expressions.forget_loads()
        expressions.mask = outer

    def _vector_loop(self, statement: For) -> None:
        lane = self._expressions.lane = statement.variable
        if lane not in self._function.scopes[0].known:
            self._expressions.define(lane, vector_of(range(lane.hi + 1), DType.INT64), 0)
        self.emit(statement.body)
        self._expressions.lane = None

    def _serial_loop(self, statement: For, begin: Value, end: Value) -> None:
        self._expressions.forget_loads()
        with self._function.counting(begin, end) as counter:
            self._expressions.define(statement.variable, counter, self._function.level)
            self._counters.append(statement.variable)
            self.emit(statement.body)
            self._counters.pop()
        self._expressions.forget_loads()

    def _parallel_loop(self, statement: For) -> None:
        function = self._function
        begin, end = self._bounds(statement)
        used = memories_in(statement)
        shared = [memory for memory in self._local if memory in used]
        captured = ["ptr %buffers", "ptr %dims", "ptr %scratch", str(begin)]
        captured += map(str, self._expressions.values(self._counters))
        captured += [f"ptr {self._bases[memory]}" for memory in shared]
        closure = function.alloca(f"[{len(captured)} x i64]")
        for position, value in enumerate(captured):
            slot = function.assign(f"getelementptr i64, ptr {closure}, i64 {position}")
            function.line(f"store {value}, ptr {slot}")
        task = self._task(statement, shared)
        count, launch = function.assign(f"sub {end}, {begin.ref}"), self._read("ptr", "%pool", 0)
        threads = constant(self._scratch.threads, DType.INT32)
        function.line(
            f"call void {launch}(ptr %pool, ptr @{task}, ptr {closure}, i64 {count}, {threads})"
        )
        self._expressions.forget_loads()

    def _task(self, statement: For, shared: list[Memory]) -> str:
        name = self._function.fresh(f"{self._function.name}.task")
        parameters = "ptr %closure, i64 %first, i64 %stop, i32 %worker"
        header = f"define internal void @{name}({parameters}) {_ATTRIBUTES}"
        function = ScopedFunction(self._function.module, name, header)
        for position, pointer in enumerate(("%buffers", "%dims", "%scratch")):
            slot = function.assign(f"getelementptr i64, ptr %closure, i64 {position}")
            function.line(f"{pointer} = load ptr, ptr {slot}")
        task = _Emitter(function, self._scratch, self._dims)
        begin = task._read("i64", "%closure", 3)
        for position, counter in enumerate(self._counters, 4):
            value = Value(DType.INT64, 1, task._read("i64", "%closure", position))
            task._expressions.define(counter, value, 0)
        for position, memory in enumerate(shared, 4 + len(self._counters)):
            task._bases[memory] = task._read("ptr", "%closure", position)
        task._worker = Var("worker", (0, self._scratch.threads - 1))
        worker = function.emit(DType.INT64, 1, "zext i32 %worker to i64")
        task._expressions.define(task._worker, worker, 0)
        ends = [function.emit(DType.INT64, 1, f"add i64 {begin}, {n}") for n in ("%first", "%stop")]
        task._serial_loop(statement, *ends)
        function.line("ret void")
        function.close()
        return name
