"""`compile_model`, and the runnable model that it gives."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from metasched.database.open import DatabaseLocation, open_database
from metasched.errors import ArgumentError, unknown_choice
from metasched.ir.dtypes import DType
from metasched.ir.workload import Workload
from metasched.model.model import Model, checked_model, layers_of
from metasched.model.on_cpu import OnCpu
from metasched.runtime import arrays as exchange
from metasched.runtime.arrays import Array, aligned_copy, aligned_empty, as_array, is_dense
from metasched.runtime.kernel import Kernel, wrong_shape
from metasched.search.compile import compile_all
from metasched.target.target import Target, as_target


class LayerTime(NamedTuple):
    name: str
    workload: Workload
    seconds: float


class _Engine(Protocol):
    def run(self, ends: list[Array], seconds: list[float] | None = None) -> None: ...


def compile_model(
    model: Model,
    target: str | Target = "cpu",
    *,
    database: DatabaseLocation = None,
    require_tuned: bool = False,
) -> CompiledModel:
    """Each workload gets what `compile` would give it, and the weights are packed."""
    model, target = checked_model(model, "compile_model"), as_target(target)
    with open_database(database, write=False) as store:
        kernels = compile_all(list(model.workloads), target, store, require_tuned=require_tuned)
    return CompiledModel(model, target, dict(zip(model.workloads, kernels, strict=True)))


class CompiledModel:
    """Several threads may run it at once. One for other hardware has `kernels`, but cannot run."""

    def __init__(self, model: Model, target: Target, kernels: Mapping[Workload, Kernel]) -> None:
        self.name, self.inputs, self.outputs = model.name, model.inputs, model.outputs
        self.target, self.kernels = target, kernels
        self._layers = [(layer.name, layer.workload) for layer in layers_of(model)]
        if target.runs_here:
            self._engine = _engine_for(model, target, kernels)

    @property
    def tuned(self) -> bool:
        """Whether measurements chose every schedule."""
        return all(kernel.tuned for kernel in self.kernels.values())

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        """The outputs, in the graph's order. PyTorch tensors in give PyTorch tensors out."""
        given, outputs = self._checked(inputs), self._new_outputs()
        self._engine.run(given + outputs)
        if any(map(exchange.is_torch, inputs.values())):
            return list(map(exchange.as_torch, outputs))
        return outputs

    def profile(self, inputs: Mapping[str, Any], runs: int = 10) -> list[LayerTime]:
        """Each layer's median time in whole runs, in the order in which they run."""
        if not isinstance(runs, int) or runs < 1:
            raise ArgumentError(f"runs must be a whole number, 1 or more, not {runs!r}")
        ends, rows = self._checked(inputs) + self._new_outputs(), list[list[float]]()
        for _ in range(runs + 1):
            rows.append([])
            self._engine.run(ends, rows[-1])
        medians = map(statistics.median, zip(*rows[1:], strict=True))
        return [LayerTime(*layer, x) for layer, x in zip(self._layers, medians, strict=True)]

    def __repr__(self) -> str:
        tuned = sum(kernel.tuned for kernel in self.kernels.values())
        state = f"{tuned} of {len(self.kernels)} workloads tuned"
        return f"<CompiledModel {self.name}({', '.join(self.inputs)}), {state}, for {self.target}>"

    def _new_outputs(self) -> list[Array]:
        return [aligned_empty(x.shape, DType(x.dtype).numpy) for _, x in self.outputs]

    def _checked(self, inputs: Mapping[str, Any]) -> list[Array]:
        self.target.require_runs_here()
        if not isinstance(inputs, Mapping):
            raise ArgumentError(f"run takes a dict with the keys: {', '.join(self.inputs)}")
        for name in inputs.keys() - self.inputs.keys():
            raise ArgumentError(unknown_choice("input", str(name), self.inputs))
        if missing := [name for name in self.inputs if name not in inputs]:
            raise ArgumentError(f"{self.name!r} also needs the inputs: {', '.join(missing)}")
        arrays = []
        for name, (shape, dtype) in self.inputs.items():
            array = as_array(inputs[name], DType(dtype), name)
            if array.shape != shape:
                raise wrong_shape(name, array.shape, shape)
            arrays.append(array if is_dense(array) else aligned_copy(array))
        return arrays


def _engine_for(model: Model, target: Target, kernels: Mapping[Workload, Kernel]) -> _Engine:
    layers, ends = layers_of(model), len(model.inputs) + len(model.outputs)
    each = [kernels[layer.workload] for layer in layers]
    if target.kind == "cpu":
        return OnCpu(layers, each, ends)
    from metasched.model.on_gpu import OnGpu

    return OnGpu(layers, each, len(model.inputs), ends)
