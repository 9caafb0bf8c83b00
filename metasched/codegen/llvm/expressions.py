"""Expressions as LLVM IR, node by node. A node is spelled once for as long as its value holds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from metasched.codegen.intrinsics import (
    AnyLane,
    Freeze,
    GatherLoad,
    InstructionCall,
    MaskedLoad,
    Operation,
    Ramp,
    Shuffle,
    VectorLoad,
)
from metasched.codegen.llvm import access
from metasched.codegen.llvm.arithmetic import emit_call
from metasched.codegen.llvm.builder import Function, Value, constant
from metasched.codegen.llvm.instructions import call_instruction
from metasched.codegen.llvm.numerics.exponentials import exp_of_nonpositive
from metasched.codegen.llvm.numerics.term import Term
from metasched.codegen.statements import Memory
from metasched.ir.dtypes import DType
from metasched.ir.nodes import (
    TRUE,
    ZERO,
    Call,
    Const,
    Intrinsic,
    Linear,
    Load,
    Node,
    Var,
    postorder,
    variant,
)
from metasched.ir.operations import Op


class Expressions:
    """`bases` holds the address of each memory that is in reach."""

    def __init__(self, function: Function) -> None:
        self.bases: dict[Memory, str] = {}
        self._function = function
        self._known: dict[Node, Value] = {}
        self._made_in_scope: list[Node] = []
        self._broadcasts: dict[tuple[Value, int], Value] = {}
        self._addresses: dict[tuple[str, Node], str] = {}
        self._readers: defaultdict[Memory, list[Node]] = defaultdict(list)

    def define(self, variable: Var, value: Value) -> None:
        self._known[variable] = value

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For code that may not run. What it computes is not used after it."""
        outer, self._made_in_scope = self._made_in_scope, []
        self._start_block()
        yield
        self._start_block()
        self._forget(self._made_in_scope)
        self._made_in_scope = outer
        self.forget_loads()

    def forget_loads(self, memory: Memory | None = None) -> None:
        """Those of a memory that has changed, or by default all."""
        for changed in [memory.part_of or memory] if memory else list(self._readers):
            self._forget(self._readers.pop(changed, ()))

    def values(self, roots: Sequence[Node]) -> list[Value]:
        known = self._known
        for node in postorder(roots, lambda node: node not in known):
            known[node] = self._spelled(node)
            for memory in node.reads:
                self._readers[memory.part_of or memory].append(node)
            if node.args and not node.reads:
                self._made_in_scope.append(node)
        return [known[root] for root in roots]

    def value(self, root: Node) -> Value:
        return self._known.get(root) or self.values((root,))[0]

    def mask(self, mask: Node, lanes: int) -> Value | None:
        return None if mask is TRUE else self._function.broadcast(self.value(mask), lanes)

    def address(self, memory: Memory, offset: Node) -> str:
        if not isinstance(offset, Const):
            return self._new_address(memory, offset)
        if (key := (self.bases[memory], offset)) not in self._addresses:
            self._addresses[key] = self._new_address(memory, offset)
        return self._addresses[key]

    def _new_address(self, memory: Memory, offset: Node) -> str:
        """A constant term is added last, so that it becomes the instruction's displacement."""
        is_sum = isinstance(offset, Call) and offset.op is Op.ADD
        terms = offset.args if is_sum and isinstance(offset.args[1], Const) else (offset,)
        address = self.bases[memory]
        for term in terms:
            if term is not ZERO:
                address = access.element_address(
                    self._function, memory.dtype, address, self.value(term)
                )
        return address

    def _start_block(self) -> None:
        """Broadcasts and addresses are cheap, so they are kept for straight-line code only."""
        self._broadcasts.clear()
        self._addresses.clear()

    def _forget(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self._known.pop(node, None)

    def _spelled(self, node: Node) -> Value:
        """Its operands are known by now."""
        match node := variant(node):
            case Call(Op.EXP, (Call(Op.NEG, (Call(Op.ABS),)) as exponent,)):
                return exp_of_nonpositive(Term(self._function, self._known[exponent])).value
            case Call():
                operands = [self._widened(arg, node.lanes) for arg in node.args]
                return emit_call(self._function, node.op, operands, node.dtype)
            case Intrinsic():
                return self._intrinsic(node, node.operation)
            case Const():
                return constant(node.value, node.dtype)
            case Load():
                address = self.address(node.source, node.args[0])
                return access.load(self._function, node.dtype, 1, address, None)
            case Linear():
                return self._sum(node)
            case Ramp():
                return access.vector_of(range(node.lanes), DType.INT64)
            case Var(name):
                raise AssertionError(f"variable {name} is used outside its loop")

    def _widened(self, node: Node, lanes: int) -> Value:
        if isinstance(node, Const):
            return constant(node.value, node.dtype, lanes)
        value = self._known[node]
        if value.lanes == lanes:
            return value
        if (value, lanes) not in self._broadcasts:
            self._broadcasts[value, lanes] = self._function.broadcast(value, lanes)
        return self._broadcasts[value, lanes]

    def _sum(self, node: Linear) -> Value:
        total = constant(node.offset, DType.INT64, node.lanes)
        for atom, coefficient in zip(node.args, node.coefficients, strict=True):
            factors = self._widened(atom, node.lanes), self._widened(Const(coefficient), node.lanes)
            term = emit_call(self._function, Op.MUL, factors, DType.INT64)
            total = emit_call(self._function, Op.ADD, (total, term), DType.INT64)
        return total

    def _intrinsic(self, node: Intrinsic, operation: Operation) -> Value:
        function, dtype, lanes = self._function, node.dtype, node.lanes
        match operation:
            case VectorLoad(stride=1) | MaskedLoad():
                return self._contiguous_load(node)
            case VectorLoad():
                start, mask = node.args
                address, lane_mask = self.address(node.source, start), self.mask(mask, lanes)
                stride = operation.stride
                return access.load_strided(function, dtype, lanes, address, stride, lane_mask)
            case GatherLoad():
                start, offsets, mask = node.args
                address, each_lane = self.address(node.source, start), self._widened(offsets, lanes)
                addresses = access.element_address(function, dtype, address, each_lane)
                return access.gather(function, dtype, lanes, addresses, self.mask(mask, lanes))
            case Shuffle(width, order):
                first, *second = (self._widened(arg, width) for arg in node.args)
                return access.shuffle(function, first, order, *second)
            case InstructionCall(instruction):
                return call_instruction(function, instruction, [self._known[x] for x in node.args])
            case AnyLane():
                mask_value = self._known[node.args[0]]
                any_lane = f"call i1 @llvm.vector.reduce.or.v{mask_value.lanes}i1({mask_value})"
                return function.emit(DType.BOOL, 1, any_lane)
            case Freeze():
                return function.emit(dtype, lanes, f"freeze {self._known[node.args[0]]}")

    def _contiguous_load(self, node: Intrinsic) -> Value:
        """A mask that all lanes share chooses between the address and one of zeros."""
        start, mask = node.args
        address = self.address(node.source, start)
        if mask is not TRUE and mask.lanes == 1:
            address, mask = access.or_zeros(self._function, address, self._known[mask]), TRUE
        lane_mask = self.mask(mask, node.lanes)
        return access.load(self._function, node.dtype, node.lanes, address, lane_mask)
