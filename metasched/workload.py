"""`Workload`: a whole computation, as users and every later layer hold it.

The catalogue and the reference load on first use, since many programs need neither.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from metasched.errors import out_of_memory
from metasched.figures import preformatted
from metasched.ir.encoding.deserialize import read_workload
from metasched.ir.encoding.serialize import workload_json, workload_key
from metasched.ir.nodes import Node
from metasched.ir.printing import format_node
from metasched.ir.stage_graph import StageGraph
from metasched.ir.tensor import Definition, Previous, Recurrence, Reduction, Tensor
from metasched.lazy import cached_property


class Workload(StageGraph):
    """A computation with named inputs and outputs. It never changes once made.

    Workloads compare by identity, since two with one `key` may still differ in their names.
    """

    @cached_property
    def key(self) -> str:
        """What records are stored under. It ignores names, and is the same in every release."""
        return workload_key(self)

    @cached_property
    def without_winograd(self) -> Workload:
        """The same computation with `winograd=False`, whose records serve this one too."""
        if not self.winograd:
            return self
        return Workload(
            self.inputs,
            self.outputs,
            self.name,
            False,
            self.in_place,
            self.float_atomics,
            self.tf32,
        )

    def to_json(self) -> str:
        """One line of text, from which `from_json` makes a workload of the same key and names."""
        return workload_json(self)

    @classmethod
    def from_json(cls, text: str | bytes) -> Workload:
        """Read and check a workload. Nothing in the text is executed."""
        return cls(**read_workload(text))

    @staticmethod
    def from_op(name: str, /, **params: Any) -> Workload:
        """An operator of the catalogue, as in `from_op("matmul", m=64, n=64, k=64)`."""
        from metasched.ops.catalogue import build_operator

        return Workload(*build_operator(name, params))

    def reference(self, *arrays: Any, dims: Mapping[str, int] | None = None) -> Any:
        """The outputs as NumPy computes them: one array, or a tuple for several."""
        from metasched.ir.reference import evaluate_workload

        try:
            outputs = evaluate_workload(self, arrays, dims)
        except MemoryError as error:
            raise out_of_memory(error, "the reference of", self.name) from None
        return outputs[0] if len(outputs) == 1 else outputs

    def __reduce__(self) -> tuple[Any, ...]:
        return Workload.from_json, (self.to_json(),)

    def __str__(self) -> str:
        allowed = " and ".join(
            ["Winograd"] * self.winograd
            + ["float atomics"] * self.float_atomics
            + ["TF32"] * self.tf32
        )
        lines = [f"workload {self.name}{f', which allows {allowed}' if allowed else ''}:"]
        for tensor in self.inputs:
            role = "constant" if tensor.constant else "input"
            lines.append(f"  {role} {self._declaration(tensor)}")
        lines += [f"  {self._formula(definition)}" for definition in self.definitions]
        for tensor in self.outputs:
            old = self.in_place.get(tensor)
            place = f", in place of {self.names[old]}" if old else ""
            lines.append(f"  output {self._declaration(tensor)}{place}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(map(self._declaration, t)) for t in (self.inputs, self.outputs)
        )
        return f"<Workload {self.name}({inputs}) -> {outputs}>"

    def _repr_html_(self) -> str:
        return preformatted(f"Workload {self.name}, {self.key[:12]}", self)

    def _declaration(self, tensor: Tensor) -> str:
        return f"{self.names[tensor]}: {tensor.dtype}[{', '.join(map(str, tensor.shape))}]"

    def _formula(self, definition: Definition) -> str:
        def show(node: Node) -> str:
            return format_node(node, self.names)

        target = f"{self.names[definition]}[{', '.join(a.name for a in definition.axes) or '()'}]"
        value = definition.value
        if isinstance(value, Previous):
            return f"{target} = the state before the step"
        if isinstance(value, Recurrence):
            values, initial = (", ".join(map(show, x)) for x in (value.values, value.initial))
            return f"{target} = {values}, step by step from {initial}"
        if not isinstance(value, Reduction):
            return f"{target} = {show(value)}"
        clauses = [f"for {a.name} in {show(a.start)}..{show(a.stop)}" for a in value.axes]
        if value.scan:
            way = "back along" if value.scan.reverse else "along"
            clauses.append(f"so far {way} {definition.axes[value.scan.axis].name}")
        clauses += [f"if {show(condition)}" for condition in value.conditions]
        clauses += [f"if {show(at)} == {axis.name}" for axis, at in definition.scattered.items()]
        rank = "" if value.rank_axis is None else f"[{definition.axes[value.rank_axis].name}]"
        terms = f"{', '.join(map(show, value.values))} {' '.join(clauses)}"
        if value.scatter and value.scatter.initial:
            terms = f"{', '.join(map(show, value.scatter.initial))}, then {terms}"
        return f"{target} = {value.kind}({terms}){rank}"


class _Resized(Workload):
    original: Workload

    @cached_property
    def without_winograd(self) -> Workload:
        return resized(self.original.without_winograd, typical_dims(self))


def typical_dims(workload: Workload) -> dict[str, int]:
    return {variable.name: size for variable, size in workload.typical.items()}


def resized(workload: Workload, dims: Mapping[str, int]) -> Workload:
    """The same stages with these dims as the typical ones, for the rules and the estimate to judge.

    The two have the same traces. It has a key of its own, so records go to the `original_of` it.
    """
    workload = original_of(workload)
    typical = {each: max(dims[each.name], 1) for each in workload.typical}
    if typical == workload.typical:
        return workload
    twin = object.__new__(_Resized)
    own = {"key", "without_winograd"}
    vars(twin).update({name: x for name, x in vars(workload).items() if name not in own})
    twin.original, twin.typical = workload, typical
    return twin


def original_of(workload: Workload) -> Workload:
    return workload.original if isinstance(workload, _Resized) else workload


def title_of(workload: Workload) -> str:
    """A model's workloads share names, so the first output's shape is added."""
    return f"{workload.name} {'x'.join(map(str, workload.outputs[0].shape))}"
