"""Writing a workload as JSON, and its key. `deserialize` reads it; docs/storage.md describes it.

The key is the hash of the same document without its names. Records are stored under it, so
nothing here may change what an existing workload gives.
"""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from metasched.ir import limits
from metasched.ir.dtypes import Number
from metasched.ir.nodes import (
    Call,
    Const,
    Dim,
    Intrinsic,
    Linear,
    Load,
    Node,
    Var,
    postorder,
    variant,
)
from metasched.ir.operations import Op
from metasched.ir.stage_graph import StageGraph
from metasched.ir.tensor import (
    Axis,
    Combiner,
    Definition,
    Previous,
    Recurrence,
    Reduction,
    Scattering,
    Tensor,
)

FORMAT = 1

_Entry = tuple[object, ...]


def workload_json(workload: StageGraph) -> str:
    document = {"format": FORMAT, **_Writer(workload, with_names=True).document()}
    return json.dumps(document, separators=(",", ":"), allow_nan=False)


def workload_key(workload: StageGraph) -> str:
    document = _Writer(workload, with_names=False).document()
    text = json.dumps(document, separators=(",", ":"), allow_nan=False, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


class _Writer:
    def __init__(self, workload: StageGraph, *, with_names: bool) -> None:
        self._workload = workload
        self._with_names = with_names
        computed = (tensor for stage in workload.definitions for tensor in stage.outputs)
        self.tensors = {tensor: n for n, tensor in enumerate((*workload.inputs, *computed))}
        self.dims = {name: n for n, name in enumerate(workload.dims)}

    def name(self, name: str | None) -> str | None:
        # A name derived from the user's, by a suffix, may have grown past the limit.
        return name[: limits.MAX_NAME_LENGTH] if name and self._with_names else None

    def document(self) -> dict[str, Any]:
        workload = self._workload
        optional = {
            "winograd": workload.winograd,
            "in_place": list(workload.updated_slots.items()),
            "float_atomics": workload.float_atomics,
            "tf32": workload.tf32,
        }
        return {
            "name": self.name(workload.name),
            "dims": [
                {"name": self.name(variable.name), "typical": size}
                for variable, size in workload.typical.items()
            ],
            "inputs": [self._input(tensor) for tensor in workload.inputs],
            "stages": [self._stage(definition) for definition in workload.definitions],
            "outputs": [self.tensors[tensor] for tensor in workload.outputs],
        } | {name: value for name, value in optional.items() if value}

    def _input(self, tensor: Tensor) -> dict[str, Any]:
        table = _Table(self)
        return {
            "name": self.name(tensor.name if tensor.named else None),
            "dtype": tensor.dtype,
            "nodes": table.entries,
            "shape": table.add(tensor.extents),
            "constant": tensor.constant,
            "values": tensor.values and table.add(tensor.values),
            "sorted": tensor.sorted,
        }

    def _stage(self, definition: Definition) -> dict[str, Any]:
        table = _Table(self)
        stage = {
            "name": self.name(definition.name),
            "nodes": table.entries,
            "axes": table.declare(definition.axes),
        }
        match definition.value:
            case Reduction() as reduction:
                return stage | {"reduction": self._reduction(reduction, table)}
            case Previous(dtypes):
                return stage | {"previous": dtypes}
            case Recurrence(previous, initial, values):
                recurrence = {
                    "previous": self.tensors[previous.outputs[0]],
                    "initial": table.add(initial),
                    "values": table.add(values),
                }
                return stage | {"recurrence": recurrence}
            case _:
                return stage | {"value": table.add(definition.roots)[0]}

    def _reduction(self, reduction: Reduction, table: _Table) -> dict[str, Any]:
        fields = {
            "kind": reduction.kind,
            "axes": table.declare(reduction.axes),
            "conditions": table.add(reduction.conditions),
            "values": table.add(reduction.values),
            "dtypes": reduction.dtypes,
            "combiner": reduction.combiner and self._combiner(reduction.combiner),
        }
        # A field that later releases added is left out unless it is set, which keeps older keys.
        added = {
            "scan": reduction.scan and reduction.scan._asdict(),
            "rank_axis": reduction.rank_axis,
            "scatter": reduction.scatter and _scattering(reduction.scatter, table),
        }
        return fields | {name: value for name, value in added.items() if value is not None}

    def _combiner(self, combiner: Combiner) -> dict[str, Any]:
        operands: dict[Node, _Entry] = {v: ("left", n) for n, v in enumerate(combiner.left)}
        operands |= {v: ("right", n) for n, v in enumerate(combiner.right)}
        table = _Table(self, operands)
        return {
            "nodes": table.entries,
            "results": table.add(combiner.results),
            "identity": table.add(combiner.identity),
        } | ({} if combiner.commutative else {"commutative": False})


class _Table:
    """The nodes of one input, stage or combiner, operands first.

    Nodes that are written alike share an entry, so it does not show which were one object.
    """

    def __init__(self, writer: _Writer, operands: Mapping[Node, _Entry] | None = None) -> None:
        self.entries: list[_Entry] = []
        self._writer = writer
        self._operands = operands or {}
        self._positions: dict[Node, int] = {}
        self._written: dict[_Entry, int] = {}

    def declare(self, axes: Iterable[Axis]) -> list[int]:
        """Each axis gets an entry of its own, however like another it is."""
        positions = []
        for axis in axes:
            bounds = self.add((axis.start, axis.stop))
            self._positions[axis] = len(self.entries)
            positions.append(len(self.entries))
            self.entries.append(("axis", self._writer.name(axis.name), *bounds))
        return positions

    def add(self, roots: tuple[Node, ...]) -> list[int]:
        for node in postorder(roots, lambda node: node not in self._positions):
            entry = self._entry(node)
            if entry not in self._written:
                self._written[entry] = len(self.entries)
                self.entries.append(entry)
            self._positions[node] = self._written[entry]
        return [self._positions[root] for root in roots]

    def _entry(self, node: Node) -> _Entry:
        args = [self._positions[arg] for arg in node.args]
        match node := variant(node):
            case Const(value):
                return "const", node.dtype, _literal(value)
            case Dim(name):
                return "dim", self._writer.dims[name]
            case Load(source):
                return "load", self._writer.tensors[source], *args
            case Call(Op.CAST | Op.BITCAST as op):
                return op, node.dtype, *args
            case Call(op):
                return op, *args
            case Var():
                return self._operands[node]
            case Linear() | Intrinsic():
                raise AssertionError("a workload keeps its expressions as they were written")


def _scattering(scatter: Scattering, table: _Table) -> dict[str, Any]:
    return {"indices": table.add(scatter.indices), "initial": table.add(scatter.initial)}


def _literal(value: Number) -> Number | str:
    """JSON has no NaN or infinity, and many of its readers drop the sign of a zero."""
    if isinstance(value, float) and (not math.isfinite(value) or repr(value) == "-0.0"):
        return repr(value)
    return value
