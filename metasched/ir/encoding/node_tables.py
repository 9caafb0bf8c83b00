"""Reading the table of nodes that each input, stage and combiner has in a workload's JSON."""

import sys
from collections.abc import Mapping

from metasched.errors import WorkloadError, unknown_choice
from metasched.ir import limits
from metasched.ir.dtypes import DType
from metasched.ir.encoding import typecheck
from metasched.ir.encoding.json_values import JsonValue
from metasched.ir.nodes import Const, Node
from metasched.ir.operations import CASTS, Op
from metasched.ir.tensor import (
    Axis,
    Tensor,
    check_name,
)

_OPS = {op.value: op for op in Op if op not in CASTS}


_FORMS = {
    "const": '["const", dtype, value]',
    "cast": '["cast", dtype, operand]',
    "bitcast": '["bitcast", dtype, operand]',
    "axis": '["axis", name, start, stop]',
    "load": '["load", tensor, index, ...]',
    "dim": '["dim", number]',
    "left": '["left", component]',
    "right": '["right", component]',
}


_FLOAT_WORDS = ("nan", "inf", "-inf", "-0.0")


def read_name(value: JsonValue) -> str | None:
    with value:
        return check_name(value.raw)


class NodeTable:
    """The nodes of one input, stage or combiner. Each refers only to those before it."""

    def __init__(
        self, entries: JsonValue, variables: Mapping[str, list[Node]], tensors: list[Tensor]
    ) -> None:
        self._variables = variables
        self._tensors = tensors
        self._nodes: list[Node] = []
        self._axes_left = limits.MAX_RANK + limits.MAX_REDUCE_AXES
        for entry in entries.items(limits.MAX_NODES, "nodes"):
            with entry:
                self._nodes.append(self._read(entry))

    def node(self, number: JsonValue) -> Node:
        return number.pick(self._nodes, "nodes")

    def nodes(self, numbers: JsonValue, limit: int, what: str) -> tuple[Node, ...]:
        return tuple(map(self.node, numbers.items(limit, what)))

    def axes(self, numbers: JsonValue, limit: int) -> tuple[Axis, ...]:
        nodes = self.nodes(numbers, limit, "axes")
        axes = tuple(node for node in nodes if isinstance(node, Axis))
        if len(set(axes)) != len(nodes):
            numbers.expected("the numbers of different axis nodes")
        return axes

    def _read(self, entry: JsonValue) -> Node:
        parts = entry.items(limits.MAX_RANK + 2, "items")
        if not parts:
            entry.expected("a list that starts with an operation")
        head = parts[0].of_type(str)
        if head in _OPS:
            return typecheck.checked_call(_OPS[head], tuple(map(self.node, parts[1:])))
        match head, *parts[1:]:
            case "const", JsonValue() as dtype, JsonValue() as literal:
                return _read_const(dtype.dtype(), literal)
            case "cast", JsonValue() as dtype, JsonValue() as operand:
                return typecheck.checked_cast(self.node(operand), dtype.dtype())
            case "bitcast", JsonValue() as dtype, JsonValue() as operand:
                return typecheck.checked_bitcast(self.node(operand), dtype.dtype())
            case "load", JsonValue() as number, *_:
                tensor = number.pick(self._tensors, "tensors")
                return typecheck.checked_load(tensor, tuple(map(self.node, parts[2:])))
            case "axis", JsonValue() as name, JsonValue() as start, JsonValue() as stop:
                return self._axis(read_name(name) or "axis", self.node(start), self.node(stop))
            case "dim" | "left" | "right", JsonValue() as number:
                if head not in self._variables:
                    entry.refuse(f"{head!r} cannot be used here")
                return number.pick(self._variables[head], "dims" if head == "dim" else "values")
            case _:
                pass
        if head in _FORMS:
            entry.expected(_FORMS[head])
        entry.refuse(unknown_choice("operation", head, [*_OPS, *_FORMS]))

    def _axis(self, name: str, start: Node, stop: Node) -> Axis:
        self._axes_left -= 1
        if self._axes_left < 0:
            raise WorkloadError(
                f"the limit is rank {limits.MAX_RANK} and {limits.MAX_REDUCE_AXES} reduction axes"
            )
        typecheck.require_type((start, stop), DType.INT64, "a bound of an axis")
        return Axis.between(name, start, stop)


def _read_const(dtype: DType, literal: JsonValue) -> Const:
    if dtype is not dtype.computed_as:
        literal.refuse(f"a constant cannot be {dtype}; cast one of {dtype.computed_as}")
    if dtype is DType.BOOL:
        return Const(literal.of_type(bool), dtype)
    if dtype.is_integer:
        if not dtype.limits[0] <= literal.of_type(int) <= dtype.limits[1]:
            literal.expected(f"an integer in the range of {dtype}")
        return Const(literal.raw, dtype)
    is_number = type(literal.raw) in (int, float) and abs(literal.raw) <= sys.float_info.max
    if not is_number and literal.raw not in _FLOAT_WORDS:
        literal.expected(f"a finite number or one of {_FLOAT_WORDS}")
    return Const(dtype.convert(float(literal.raw)), dtype)
