"""Statements as the text of CUDA kernels. No name in it comes from the user."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import resources

from metasched.codegen.cuda.arithmetic import C_TYPES, is_narrow
from metasched.codegen.cuda.expressions import Expressions
from metasched.codegen.cuda.packs import stores_in_packs
from metasched.codegen.cuda.program import KernelCall
from metasched.codegen.cuda.ptx import EXCHANGE
from metasched.codegen.cuda.threads import Grid, thread_rank
from metasched.codegen.statements import (
    NOTHING,
    Allocate,
    Barrier,
    Block,
    Fail,
    For,
    Helper,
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
from metasched.codegen.traversal import walk
from metasched.ir.algebra import index
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ONE, Const, Node, Var
from metasched.ir.operations import Op
from metasched.schedule.gpu import teams
from metasched.schedule.gpu.tiles import aligned
from metasched.schedule.state import LoopKind
from metasched.target.gpus import SM_REGISTERS, VECTOR_BYTES, WARP

# NVRTC unrolls loops by itself, which pays only for short ones.
_MOST_STORES_TO_UNROLL = 16
# The cap on registers is left to the compiler unless a tile needs many. It would then either
# spill, or take so many that only one block is resident.
_MANY_REGISTERS, _TILE_REGISTERS, _SPARE_REGISTERS = 64, 128, 12
_ATOMICS = {
    op: f"atomic{op.name.title()}" for op in (Op.ADD, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR)
}
# It stands for the slot after the last scratch buffer, until all of those are known.
_STATUS_SLOT = 1 << 30


def prelude() -> str:
    return resources.files(__package__).joinpath("prelude.cuh").read_text()


class Source:
    """The kernels of one program. If it is `checked`, a status follows the scratch buffers.

    `scratch` may grow until the last kernel is added. The calls must then be `finished`.
    """

    def __init__(
        self, dims: Sequence[Var], scratch: Sequence[Memory], first_slot: int, *, checked: bool
    ) -> None:
        self._dims = dims
        self._status = Memory("status", DType.INT32, ONE, 0, Space.LOCAL) if checked else None
        self.scratch, self._first_slot = list(scratch), first_slot
        self._kernels: list[str] = []
        self._helpers: dict[Helper, None] = {}

    @property
    def next_name(self) -> str:
        return f"kernel{len(self._kernels)}"

    def scratch_bytes(self, switches: Mapping[Memory, Node]) -> tuple[Node, ...]:
        """A memory that has a switch takes no room where that is 0."""
        listed = [*self.scratch, self._status] if self._status else self.scratch
        sizes = {memory: index.scale(memory.size, memory.dtype.itemsize) for memory in listed}
        return tuple(index.multiply(sizes[x], switches.get(x, ONE)) for x in listed)

    def finished(self, call: KernelCall) -> KernelCall:
        last = self._first_slot + len(self.scratch)
        return replace(call, buffers=tuple(min(slot, last) for slot in call.buffers))

    def text(self) -> str:
        return "\n".join([prelude(), *(each.text for each in self._helpers), *self._kernels])

    def add(
        self, body: Statement, grid: Grid, block: teams.Block, registers: int, *, checked: bool
    ) -> KernelCall:
        """A `checked` kernel does nothing once a bounds check has failed."""
        writer = _KernelWriter(block, self._status if checked else None)
        writer.write(body)
        for helper in writer.expressions.helpers:
            self._helpers |= dict.fromkeys((*helper.needed, helper))
        known = {memory: slot for slot, memory in enumerate(self.scratch, self._first_slot)}
        known |= {self._status: _STATUS_SLOT} if self._status else {}
        slots = {memory: known.get(memory, memory.slot) for memory in writer.buffers}
        buffers = sorted(slots, key=slots.__getitem__)
        dims = [dim for dim in self._dims if dim in writer.expressions.dims]
        parameters = [writer.parameter(memory) for memory in buffers]
        parameters += [f"long long {writer.expressions.dims[dim]}" for dim in dims]
        name, threads = self.next_name, block[0] * block[1] * block[2]
        resident = SM_REGISTERS // (threads * max(registers + _SPARE_REGISTERS, _TILE_REGISTERS))
        bounds = f"{threads}, {resident}" if registers > _MANY_REGISTERS and resident else threads
        self._kernels.append(
            f'extern "C" __global__ void __launch_bounds__({bounds}) {name}(\n'
            f"    {', '.join(parameters)}) {{\n{writer.body()}}}\n"
        )
        return KernelCall(
            name,
            grid.launched,
            block,
            writer.shared_bytes,
            tuple(slots[memory] for memory in buffers),
            tuple(dim.name for dim in dims),
        )


class _KernelWriter:
    def __init__(self, block: teams.Block, status: Memory | None) -> None:
        self.buffers: list[Memory] = []
        self.shared_bytes = 0
        self.expressions = Expressions(self._line, self._name_of)
        self._block, self._status = block, status
        self._names: dict[Memory, str] = {}
        self._declarations: list[str] = []
        self._lines: list[str] = []
        self._depth = 1
        self._written: set[Memory] = set()

    def write(self, body: Statement) -> None:
        if self._status:
            failing = any(isinstance(each, Fail) for each in walk(body))
            status = self._name_of(self._status)
            self._line(f"if ({f'peek({status}[0])' if failing else f'{status}[0]'}) return;")
        self._emit(body)

    def body(self) -> str:
        arena = [f"extern __shared__ __align__({VECTOR_BYTES}) unsigned char arena[];"]
        top = [f"  {line}" for line in arena * bool(self._declarations) + self._declarations]
        return "".join(f"{line}\n" for line in top + self._lines)

    def parameter(self, memory: Memory) -> str:
        """What is both written and read is not `__restrict__`, so that barriers order it."""
        written, read = memory in self._written, memory in self.expressions.read
        restrict = "" if (written and read) or memory is self._status else " __restrict__"
        return (
            f"{'' if written else 'const '}{C_TYPES[memory.dtype]}*{restrict} {self._names[memory]}"
        )

    def _line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def _name_of(self, memory: Memory) -> str:
        if memory not in self._names and memory.space is Space.SHARED:
            name, array = f"shared{len(self._declarations)}", f"[{max(memory.size.hi, 1)}]"
            kind = C_TYPES[memory.dtype]
            self._declarations.append(
                f"{kind} (&{name}){array} = *({kind}(*){array})(arena + {self.shared_bytes});"
            )
            self.shared_bytes += aligned(memory.size.hi * memory.dtype.itemsize)
            self._names[memory] = name
        elif memory not in self._names:
            self._names[memory] = (
                "status" if memory is self._status else f"buffer{len(self.buffers)}"
            )
            self.buffers.append(memory)
        return self._names[memory]

    @contextmanager
    def _braces(self, head: str) -> Iterator[None]:
        self._line(f"{head} {{".lstrip())
        self._depth += 1
        with self.expressions.scope():
            yield
        self._depth -= 1
        self._line("}")

    def _emit(self, statement: Statement) -> None:
        expressions = self.expressions
        match statement:
            case Store():
                self._stores([statement])
            case Block(statements):
                run: list[Store] = []
                for each in statements:
                    if isinstance(each, Store):
                        run.append(each)
                    else:
                        self._stores(run)
                        self._emit(each)
                        run = []
                self._stores(run)
            case For():
                self._loop(statement)
            case If(condition, then, otherwise):
                with self._braces(f"if ({expressions.value(condition)})"):
                    self._emit(then)
                if otherwise is not NOTHING:
                    with self._braces("else"):
                        self._emit(otherwise)
            case Allocate(memories, body):
                for memory in memories:
                    name = self._names[memory] = expressions.fresh("own")
                    expressions.private.add(memory)
                    self._line(f"{C_TYPES[memory.dtype]} {name}[{max(memory.size.hi, 1)}];")
                self._emit(body)
            case Barrier():
                self._line("__syncthreads();")
                expressions.forget_loads()
            case Invoke():
                self._invoke(statement)
            case Fail(status):
                assert self._status
                self._written.add(self._status)
                self._line(f"atomicCAS({self._name_of(self._status)}, 0, {status});")
                self._line("return;")
            case VectorStore() | Scatter() | Prefetch() | Let() | Pointer() | Parallel():
                raise AssertionError("only a CPU's passes make this")
            case Timestamp() | Together():
                raise AssertionError("a GPU's passes leave none")

    def _loop(self, statement: For) -> None:
        expressions, variable = self.expressions, statement.variable
        begin, end = expressions.value(statement.begin), expressions.value(statement.end)
        name, step = expressions.fresh("i"), "++{}"
        narrow = is_narrow(statement.begin) and is_narrow(statement.end)
        if statement.kind is LoopKind.THREAD:
            axis, narrow = variable.name[-1], False
            begin, step = f"blockIdx.{axis}", f"{{}} += gridDim.{axis}"
        stores = sum(isinstance(each, Store | Invoke) for each in walk(statement))
        if stores > _MOST_STORES_TO_UNROLL or statement.kind is LoopKind.THREAD:
            self._line("#pragma unroll 1")
        kind = "int" if narrow else "long long"
        expressions.forget_loads()
        with self._braces(f"for ({kind} {name} = {begin}; {name} < {end}; {step.format(name)})"):
            expressions.define(variable, name if narrow == is_narrow(variable) else None, name)
            self._emit(statement.body)
        expressions.forget_loads()

    def _stores(self, run: list[Store]) -> None:
        """Straight-line code, in which neighbouring accesses become one."""
        expressions = self.expressions
        expressions.plan(run)
        packs = stores_in_packs(run, expressions.private)
        waiting: dict[tuple[Memory, Node], dict[Node, str]] = {}
        for store in run:
            values = expressions.stored_values(store)
            if store.shuffle > 0:
                values = [f"shuffle({self._lanes()}, {v}, {store.shuffle})" for v in values]
            elif store.shuffle:
                values = [
                    f"__shfl_up_sync({self._lanes()}, +{v}, {-store.shuffle})" for v in values
                ]
            for memory, value in zip(store.memories, values, strict=True):
                self._written.add(memory)
                if store.atomic:
                    self._atomic(store.atomic, memory, store.offset, value)
                    continue
                first, count = packs.get((memory, store.offset), (store.offset, 1))
                members = waiting.setdefault((memory, first), {})
                members[store.offset] = value
                if len(members) == count:
                    listed = [members[index.shift(first, n)] for n in range(count)]
                    self._store(memory, first, listed)
                    del waiting[memory, first]

    def _invoke(self, call: Invoke) -> None:
        expressions = self.expressions
        arguments = [expressions.element(place.source, place.args[0]) for place in call.places]
        arguments += map(expressions.value, call.values)
        if call.helper is EXCHANGE:
            arguments.insert(len(call.places), self._lanes())
        self._line(f"{call.helper.name}({', '.join(arguments)});")
        expressions.helpers.append(call.helper)
        expressions.read.update(place.source for place in call.places[1:])
        for memory in call.memories:
            self._written.add(memory)
            expressions.stored(memory)

    def _store(self, memory: Memory, offset: Node, values: list[str]) -> None:
        element = self.expressions.element(memory, offset)
        if len(values) == 1:
            self._line(f"{element} = {values[0]};")
        else:
            kind = C_TYPES[memory.dtype]
            listed = ", ".join(f"({kind}){v}" if kind == "long long" else v for v in values)
            self._line(f"store<{len(values)}>({element}, {{{{{listed}}}}});")
        self.expressions.stored(memory)

    def _atomic(self, op: Op, memory: Memory, offset: Node, value: str) -> None:
        """Of signed 64-bit integers, CUDA has only the two operations that need the sign."""
        as_unsigned = memory.dtype is DType.INT64 and op not in (Op.MIN, Op.MAX)
        kind = C_TYPES[DType.UINT64 if as_unsigned else memory.dtype]
        element = self.expressions.element(memory, offset)
        self._line(f"{_ATOMICS[op]}(({kind}*)&{element}, ({kind}){value});")
        self.expressions.stored(memory)

    def _lanes(self) -> str:
        """The mask of the threads that the current warp has."""
        threads = self._block[0] * self._block[1] * self._block[2]
        full, last = "0xffffffffu", f"{(1 << threads % WARP) - 1:#x}u"
        if threads % WARP == 0 or threads < WARP:
            return full if threads % WARP == 0 else last
        whole = index.room_below(thread_rank(self._block), Const(threads - threads % WARP))
        return f"{self.expressions.value(index.nonnegative(whole))} ? {full} : {last}"
