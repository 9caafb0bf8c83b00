"""`compile_model`, and the runnable model that it gives."""

from __future__ import annotations

import os
import statistics
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from metasched.backends.table import backend_for
from metasched.errors import ArgumentError
from metasched.ir.open_sizes import value_of
from metasched.model.choices import chosen_kernels
from metasched.model.layer_time import LayerTime
from metasched.model.model import (
    Model,
    checked_model,
    parts_of,
    without_source,
)
from metasched.model.state import Startable
from metasched.model.untuned import tell_if_untuned
from metasched.runtime.arrays import Array
from metasched.runtime.engine.blocks import Memory
from metasched.runtime.engine.network import Engine, Network
from metasched.runtime.kernel import Kernel
from metasched.target.target import Target, as_target
from metasched.workload import Workload

if TYPE_CHECKING:
    from metasched.storage.open import DatabaseLocation


def compile_model(
    model: Model,
    target: str | Target = "cpu",
    *,
    database: DatabaseLocation = None,
    require_tuned: bool = False,
) -> CompiledModel:
    """As `compile` for each workload, but timings inside a model lead. The weights are packed."""
    model, target = checked_model(model, "compile_model"), as_target(target)
    model, kernels = chosen_kernels(model, target, database, require_tuned=require_tuned)
    tell_if_untuned(model.name, kernels)
    by_workload = dict(zip(model.workloads, kernels, strict=True))
    return CompiledModel(model, target, by_workload, recurs=True)


class CompiledModel(Startable):
    """Several threads may run it at once. One for other hardware cannot run, but exports."""

    def __init__(
        self,
        model: Model,
        target: Target,
        kernels: Mapping[Workload, Kernel],
        *,
        recurs: bool = False,
    ) -> None:
        self.target, self.kernels = target, kernels
        self._model, parts = without_source(model), parts_of(model)
        inputs, outputs, layers, _, conditions, states, flags = parts
        self._network = Network(
            model.name, inputs, outputs, layers, kernels, target, conditions, recurs, states, flags
        )
        super().__init__(self._network.signature)
        self._engine = backend_for(target).engine(self._network) if target.runs_here else None

    @property
    def tuned(self) -> bool:
        """Whether measurements chose every schedule."""
        return all(kernel.tuned for kernel in self.kernels.values())

    def profile(
        self, inputs: Mapping[str, Any], runs: int = 10, *, dims: Mapping[str, int] | None = None
    ) -> list[LayerTime]:
        """Each layer's median time in whole runs, in the order in which they run."""
        if not isinstance(runs, int) or runs < 1:
            raise ArgumentError(f"runs must be a whole number, 1 or more, not {runs!r}")
        rows = [list[float]() for _ in range(runs + 1)]
        named: dict[str, int] = {}

        def run_all(ends: list[Array], values: tuple[int, ...]) -> None:
            named.update(zip(self.dims, values, strict=True))
            for seconds in rows:
                self._run(ends, values, seconds)

        self._call(inputs, dims, run_all)
        medians = map(statistics.median, zip(*rows[1:], strict=True))
        timed = zip(self._network.layers, medians, strict=True)
        return [
            LayerTime(x.name, x.workload, t, x.nodes) for x, t in timed if value_of(x.when, named)
        ]

    def export(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        """Write a `.so` or `.o` for a CPU, with a C header and a `.weights` file beside it."""
        backend_for(self.target).export_network(self._network, self._engine, path, name)

    def __reduce__(self) -> tuple[Any, ...]:
        """As with a kernel, schedules and plain weights travel, and not code or packed ones."""
        return _restore, (self._model, self.target.portable_spec, self.kernels)

    def __repr__(self) -> str:
        tuned = sum(kernel.tuned for kernel in self.kernels.values())
        state = f"{tuned} of {len(self.kernels)} workloads tuned"
        return f"<CompiledModel {self.name}({', '.join(self.inputs)}), {state}, for {self.target}>"

    def _run(
        self, ends: list[Array], dims: tuple[int, ...], seconds: list[float] | None = None
    ) -> None:
        self._engine_here().run(ends, dims, seconds)

    def _run_at(self, ends: Array, dims: tuple[int, ...]) -> None:
        self._engine_here().run_at(ends, dims)

    def _memory(self) -> Memory:
        return self._engine_here().memory

    def _engine_here(self) -> Engine:
        if self._engine is None:
            self.target.require_runs_here()
        assert self._engine
        return self._engine


def engine_of(compiled: CompiledModel) -> Engine:
    """For a caller that has checked its arrays itself."""
    return compiled._engine_here()


def _restore(model: Model, target: str, kernels: Mapping[Workload, Kernel]) -> CompiledModel:
    return CompiledModel(model, Target(target), kernels, recurs=True)
