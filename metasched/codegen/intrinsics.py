"""The operations that the passes put into expressions, as `Intrinsic` nodes.

Each docstring lists the node's operands. `text` writes it for the printed tree.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from metasched.codegen.statements import Helper, Memory
from metasched.instructions.instruction import Instruction
from metasched.ir.dtypes import DType
from metasched.ir.nodes import TRUE, Intrinsic, Node, Var


class Ramp(Var):
    """The vector 0, 1, 2, ..., which stands where a vector loop's variable stood."""

    __slots__ = ()


@cache
def ramp(lanes: int) -> Ramp:
    return Ramp.unique(f"ramp({lanes})", (0, lanes - 1), lanes=lanes)


@dataclass(frozen=True, slots=True)
class MaskedLoad:
    """`(offset, mask)`: one element. If the mask is false, it reads nothing and gives zero."""

    def text(self, operands: Sequence[str], lanes: int, source: str) -> str:
        return _subscripted(source, *operands)


@dataclass(frozen=True, slots=True)
class VectorLoad:
    """`(start, mask)`: elements that lie `stride` apart, with zeros in the lanes that are off."""

    stride: int = 1

    def text(self, operands: Sequence[str], lanes: int, source: str) -> str:
        start, mask = operands
        step = "" if self.stride == 1 else f" by {self.stride}"
        return _subscripted(source, f"{start} : +{lanes}{step}", mask)


@dataclass(frozen=True, slots=True)
class GatherLoad:
    """`(start, offsets, mask)`: each lane reads at `start` plus its own offset, or is zero."""

    def text(self, operands: Sequence[str], lanes: int, source: str) -> str:
        start, offsets, mask = operands
        return _subscripted(source, f"{start} : gather {offsets}", mask)


@dataclass(frozen=True, slots=True)
class Shuffle:
    """`(a,)` or `(a, b)`: the lanes with these numbers. Each operand has `width` of them."""

    width: int
    order: tuple[int, ...]

    def text(self, operands: Sequence[str], lanes: int, source: str) -> str:
        return f"shuffle({', '.join(operands)}, {list(self.order)})"


@dataclass(frozen=True, slots=True)
class AnyLane:
    """`(mask,)`: whether any lane is on."""

    def text(self, operands: Sequence[str], lanes: int, source: str) -> str:
        return f"any({operands[0]})"


@dataclass(frozen=True, slots=True)
class Freeze:
    """`(load,)`: from memory that may be unwritten, some value that all its uses agree on."""

    def text(self, operands: Sequence[str], lanes: int, source: str) -> str:
        return f"freeze({operands[0]})"


@dataclass(frozen=True, slots=True)
class InstructionCall:
    """`(totals, *operands)`: the totals after the instruction."""

    instruction: Instruction

    def text(self, operands: Sequence[str], lanes: int, source: str) -> str:
        return f"{self.instruction.name}({', '.join(operands)})"


@dataclass(frozen=True, slots=True)
class HelperCall:
    """On a GPU, the helper's arguments. It is not among a CPU's `Operation`s."""

    helper: Helper

    def text(self, operands: Sequence[str], lanes: int, source: str) -> str:
        return f"{self.helper.name}({', '.join(operands)})"


Operation: TypeAlias = (
    MaskedLoad | VectorLoad | GatherLoad | Shuffle | AnyLane | Freeze | InstructionCall
)


def masked_load(memory: Memory, offset: Node, mask: Node) -> Node:
    return Intrinsic(MaskedLoad(), (offset, mask), memory.dtype, 1, memory)


def vector_load(
    memory: Memory, start: Node, lanes: int, stride: int = 1, mask: Node = TRUE
) -> Node:
    return Intrinsic(VectorLoad(stride), (start, mask), memory.dtype, lanes, memory)


def gather_load(memory: Memory, start: Node, offsets: Node, lanes: int, mask: Node) -> Node:
    return Intrinsic(GatherLoad(), (start, offsets, mask), memory.dtype, lanes, memory)


def shuffle(vectors: Sequence[Node], width: int, order: Sequence[int]) -> Node:
    return Intrinsic(Shuffle(width, tuple(order)), tuple(vectors), vectors[0].dtype, len(order))


def any_lane(mask: Node) -> Node:
    return Intrinsic(AnyLane(), (mask,), DType.BOOL)


def freeze(load: Node) -> Node:
    # LLVM 22 can loop for ever on a frozen shuffle that has several uses.
    if isinstance(load, Intrinsic) and isinstance(load.operation, Shuffle):
        vectors = [freeze(vector) for vector in load.args]
        return shuffle(vectors, load.operation.width, load.operation.order)
    return Intrinsic(Freeze(), (load,), load.dtype, load.lanes)


def instruction_call(instruction: Instruction, totals: Node, operands: Sequence[Node]) -> Node:
    lanes = instruction.meaning.total.lanes
    return Intrinsic(InstructionCall(instruction), (totals, *operands), totals.dtype, lanes)


def helper_call(helper: Helper, operands: Sequence[Node]) -> Node:
    return Intrinsic(HelperCall(helper), tuple(operands), operands[0].dtype)


def _subscripted(source: str, place: str, mask: str) -> str:
    return f"{source}[{place}]" if mask == "True" else f"{source}[{place} if {mask}]"
