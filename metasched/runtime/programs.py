"""Lowered programs, which the cache on disk keeps from one process for the next."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from metasched.cache import remembered
from metasched.codegen.program import Program
from metasched.instructions import table
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call, Const, Intrinsic, Linear, Load, Node, Var, postorder, variant
from metasched.ir.operations import Op
from metasched.ir.tensor import dim_variable
from metasched.schedule.variants import Variants
from metasched.target.target import Target


def surroundings(target: Target) -> list[str]:
    """What decides schedules and code, beside the workload and this package."""
    instructions = [
        (x.name, x.workload.to_json(), x.spelling, sorted(x.features), x.cost, x.ranges)
        for x in table.added()
    ]
    # NumPy folds constants.
    return [target.full_description, json.dumps(instructions), np.__version__]


def program_of(variants: Variants, target: Target) -> Program:
    def lowered() -> bytes:
        from metasched.codegen.pipeline import generate

        made = generate(variants, target)
        sizes = _size_table(made.scratch_bytes), made.prepared_bytes
        return json.dumps([made.source, *sizes, made.failures, sorted(made.slots_run)]).encode()

    workload = variants.workload
    key = ["program", workload.to_json(), variants.to_json(), *surroundings(target)]
    source, scratch, prepared, failures, slots = json.loads(remembered(key, lowered))
    scratch_bytes = _size_from(scratch, workload.dims)
    return Program(source, scratch_bytes, tuple(prepared), tuple(failures), frozenset(slots))


def _size_table(size: Node) -> list[tuple[Any, ...]]:
    """Its nodes, each after its operands."""
    places = {node: place for place, node in enumerate(postorder((size,)))}

    def entry(node: Node) -> tuple[Any, ...]:
        operands = [places[arg] for arg in node.args]
        match node := variant(node):
            case Const(value):
                return "const", value, node.dtype
            case Var(name):
                return "dim", name
            case Linear():
                return "sum", operands, node.offset, node.coefficients
            case Call(op):
                return "call", operands, op, node.dtype
            case Load() | Intrinsic():
                raise AssertionError("a size reads no memory")

    return list(map(entry, places))


def _size_from(entries: list[list[Any]], dims: Sequence[str]) -> Node:
    nodes: list[Node] = []
    for entry in entries:
        match entry:
            case ["const", value, dtype]:
                nodes.append(Const(value, DType(dtype)))
            case ["dim", name]:
                nodes.append(dim_variable(name, dims))
            case ["sum", operands, offset, coefficients]:
                nodes.append(Linear(offset, tuple(nodes[n] for n in operands), tuple(coefficients)))
            case _:
                _, operands, op, dtype = entry
                nodes.append(Call(Op(op), tuple(nodes[n] for n in operands), DType(dtype)))
    return nodes[-1]
