"""Statements as LLVM IR: the two functions of a `Program`, and a task for each `Parallel`.

The passes have made every choice, so each statement has one spelling.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from metasched.codegen.llvm import access, control
from metasched.codegen.llvm.builder import ATTRIBUTES, Function, Module, Value, constant, type_name
from metasched.codegen.llvm.clock import emit_timestamp
from metasched.codegen.llvm.expressions import Expressions
from metasched.codegen.passes.storage import ALIGNMENT, SCRATCH
from metasched.codegen.program import THREADS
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
    Space,
    Statement,
    Store,
    Timestamp,
    Together,
    VectorStore,
)
from metasched.codegen.traversal import memories_in, memories_written
from metasched.ir.dtypes import DType
from metasched.ir.nodes import TRUE, Var
from metasched.schedule.state import LoopKind
from metasched.target.target import Target

_POINTERS = ("%buffers", "%dims", "%scratch")


def emit_program(prepare: Statement, run: Statement, dims: Sequence[Var], target: Target) -> str:
    module = Module(target.features)
    for name, body in (("prepare", prepare), ("run", run)):
        parameters = ", ".join(f"ptr {pointer}" for pointer in (*_POINTERS, "%pool"))
        function = Function(module, name, f"define i32 @{name}({parameters}) {ATTRIBUTES}")
        has_dims = name == "run" or THREADS in dims
        _Emitter(function, dims if has_dims else (), memories_in(body)).emit(body)
        _finish_stores(function, memories_written(body))
        function.line("ret i32 0")
        function.close()
    return module.text()


def _is_non_temporal(store: VectorStore, memory: Memory, value: Value) -> bool:
    is_whole = store.mask is TRUE and store.count == value.lanes
    return memory.bypasses_cache and is_whole and value.lanes * memory.dtype.itemsize >= 16


def _finish_stores(function: Function, memories: set[Memory]) -> None:
    """Without a fence, another thread might not see non-temporal stores yet."""
    if any(memory.bypasses_cache for memory in memories):
        function.line("fence seq_cst")


class _Emitter:
    """Of one function. It starts by reading the dims, and the addresses of the `used` arguments."""

    def __init__(self, function: Function, dims: Sequence[Var], used: set[Memory]) -> None:
        self._function, self._dims = function, dims
        self._expressions = Expressions(function)
        self._bases = self._expressions.bases
        self._counters: list[Var] = []
        self._bases[SCRATCH] = "%scratch"
        for position, dim in enumerate(dims):
            self._expressions.define(dim, self._read_number("%dims", position))
        arguments = [each for each in used if each.space is Space.ARGUMENT and not each.part_of]
        slots = sorted({memory.slot for memory in arguments})
        addresses = {slot: self._read("ptr", "%buffers", slot) for slot in slots}
        self._bases |= {memory: addresses[memory.slot] for memory in arguments}

    def emit(self, statement: Statement) -> None:
        function, expressions = self._function, self._expressions
        match statement:
            case Store() | VectorStore() | Scatter():
                values = expressions.values(statement.values)
                self._store(statement, values)
            case Let(variable, value):
                expressions.define(variable, expressions.value(value))
            case Pointer(memory, within, offset):
                self._bases[memory] = expressions.address(within, offset)
            case Block(statements):
                for each in statements:
                    self.emit(each)
            case For():
                self._loop(statement)
            case Parallel():
                self._launch(statement)
            case If(condition, then, otherwise):
                for taken in control.either(function, expressions.value(condition)):
                    with expressions.scope():
                        self.emit(then if taken else otherwise)
            case Allocate(memories, body):
                for memory in memories:
                    array = f"[{memory.size.hi} x {type_name(access.stored_type(memory.dtype))}]"
                    self._bases[memory] = function.alloca(f"{array}, align {ALIGNMENT}")
                self.emit(body)
            case Prefetch(memory, offset):
                access.prefetch(function, expressions.address(memory, offset))
            case Timestamp(slot):
                emit_timestamp(function, slot)
            case Fail(status):
                function.line(f"ret i32 {status}")
                function.start_block(function.fresh("unreached"))
            case Barrier() | Together() | Invoke():
                raise AssertionError("a CPU has no blocks of threads")

    def _store(self, store: Store | VectorStore | Scatter, values: list[Value]) -> None:
        function, expressions = self._function, self._expressions
        for memory, value in zip(store.memories, values, strict=True):
            match store:
                case Store():
                    access.store(function, value, expressions.address(memory, store.offset), None)
                case VectorStore() if _is_non_temporal(store, memory, value):
                    address = expressions.address(memory, store.start)
                    access.store_past_cache(function, value, address)
                case VectorStore() if store.mask is TRUE:
                    address = expressions.address(memory, store.start)
                    access.store_first(function, value, address, store.count)
                case VectorStore():
                    value = function.broadcast(value, store.count)
                    mask = expressions.mask(store.mask, store.count)
                    access.store(function, value, expressions.address(memory, store.start), mask)
                case Scatter():
                    value = function.broadcast(value, store.count)
                    mask = expressions.mask(store.mask, store.count)
                    start = expressions.address(memory, store.start)
                    offsets = function.broadcast(expressions.value(store.offsets), store.count)
                    addresses = access.element_address(function, memory.dtype, start, offsets)
                    access.scatter(function, value, addresses, mask)
        for memory in store.memories:
            expressions.forget_loads(memory)

    def _loop(self, loop: For) -> None:
        assert loop.kind is LoopKind.SERIAL, "the passes leave no other kind"
        expressions = self._expressions
        begin, end = expressions.values([loop.begin, loop.end])
        expressions.forget_loads()
        with control.counting(self._function, begin, end) as counter, expressions.scope():
            expressions.define(loop.variable, counter)
            self._counters.append(loop.variable)
            self.emit(loop.body)
            self._counters.pop()

    def _launch(self, parallel: Parallel) -> None:
        """The closure holds the pointers, the range's start, the counters and the shared memory."""
        function = self._function
        begin, end = self._expressions.values([parallel.begin, parallel.end])
        used = memories_in(parallel.body)
        _finish_stores(function, used)
        local = [each for each in self._bases if each.space is not Space.ARGUMENT]
        shared = [each for each in local if each in used and each is not SCRATCH]
        captured = [f"ptr {pointer}" for pointer in _POINTERS]
        captured += map(str, [begin, *self._expressions.values(self._counters)])
        captured += [f"ptr {self._bases[memory]}" for memory in shared]
        closure = function.alloca(f"[{len(captured)} x i64]")
        for position, value in enumerate(captured):
            slot = function.assign(f"getelementptr i64, ptr {closure}, i64 {position}")
            function.line(f"store {value}, ptr {slot}")
        task = self._task(parallel, used, shared)
        count, launch = function.assign(f"sub {end}, {begin.ref}"), self._read("ptr", "%pool", 0)
        threads = constant(parallel.worker.hi + 1, DType.INT32)
        if THREADS in self._dims:
            given = self._expressions.value(THREADS)
            threads = function.emit(DType.INT32, 1, f"trunc {given} to i32")
        function.line(
            f"call void {launch}(ptr %pool, ptr @{task}, ptr {closure}, i64 {count}, {threads})"
        )
        self._expressions.forget_loads()

    def _task(self, parallel: Parallel, used: set[Memory], shared: list[Memory]) -> str:
        name = self._function.fresh(f"{self._function.name}.task")
        parameters = "ptr %closure, i64 %first, i64 %stop, i32 %worker"
        header = f"define internal void @{name}({parameters}) {ATTRIBUTES}"
        function = Function(self._function.module, name, header)
        for position, pointer in enumerate(_POINTERS):
            slot = function.assign(f"getelementptr i64, ptr %closure, i64 {position}")
            function.line(f"{pointer} = load ptr, ptr {slot}")
        task = _Emitter(function, self._dims, used)
        define = task._expressions.define
        positions = itertools.count(len(_POINTERS))
        begin = task._read_number("%closure", next(positions))
        for counter in self._counters:
            define(counter, task._read_number("%closure", next(positions)))
        for memory in shared:
            task._bases[memory] = task._read("ptr", "%closure", next(positions))
        define(parallel.worker, function.emit(DType.INT64, 1, "zext i32 %worker to i64"))
        define(parallel.first, function.emit(DType.INT64, 1, f"add {begin}, %first"))
        define(parallel.stop, function.emit(DType.INT64, 1, f"add {begin}, %stop"))
        task.emit(parallel.body)
        _finish_stores(function, used)
        function.line("ret void")
        function.close()
        return name

    def _read(self, type: str, array: str, position: int) -> str:
        address = self._function.assign(f"getelementptr i64, ptr {array}, i64 {position}")
        return self._function.assign(f"load {type}, ptr {address}")

    def _read_number(self, array: str, position: int) -> Value:
        return Value(DType.INT64, 1, self._read("i64", array, position))
