"""A model's kernels on the processor: one native call runs them all."""

import ctypes
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from metasched.errors import BoundsError
from metasched.runtime.arrays import Array, address_of
from metasched.runtime.bounds import copying_inputs, located
from metasched.runtime.cpu_kernel import executable_of
from metasched.runtime.engine.blocks import HostMemory
from metasched.runtime.engine.network import Network, ResidentRun
from metasched.runtime.engine.packing import packed_arguments
from metasched.runtime.engine.plan import plan_network
from metasched.runtime.engine.signature import Signature, SizesOf
from metasched.runtime.executable import Executable, addresses, words
from metasched.runtime.jit import LoadedCode
from metasched.runtime.memory import require_room
from metasched.runtime.pool import expect_reads_address, pool_address
from metasched.runtime.steps import FIRST_ARRAY, MEMORY, Address, driver_source, step_tables
from metasched.target.target import Target

# A cache grows at every token. Pages that no run has touched cost nothing.
_GROWTH = 1.5
_WORD, _POINTER = ctypes.c_int64, ctypes.c_void_p
_EVALUATE_SIZES = ctypes.PYFUNCTYPE(_WORD, _POINTER, _WORD, _POINTER, _POINTER)
_RUN_STEPS = ctypes.CFUNCTYPE(_WORD, _POINTER, _WORD, _WORD, *[_POINTER] * 6)


@dataclass(slots=True)
class _Workspace:
    """What belongs to one run at a time. `steps.ll` says what the first three are for.

    `values` has the plan's slots at `dims`.
    """

    bases: Array
    values: Array
    words: Array
    memory: Array
    dims: tuple[int, ...] | None = None
    last_arguments: tuple[int, ...] = ()
    """Of the native loop: they follow the range of the steps."""


class OnCpu:
    """`arguments` holds each layer's buffers, with its weights packed."""

    memory = HostMemory()

    def __init__(self, network: Network) -> None:
        layers, self._inputs = network.layers, len(network.inputs)
        self._names = [layer.name for layer in layers]
        self._workloads = [layer.workload for layer in layers]
        self._executables = list(map(executable_of, network.layer_kernels))
        self.arguments = packed_arguments(network, self._executables)
        self._plan = plan_network(network, [x.program.scratch_bytes for x in self._executables])
        self._ends = slice(FIRST_ARRAY, FIRST_ARRAY + network.ends)
        self._lay_out_steps()
        self._spare: list[_Workspace] = []
        self._evaluate, self._run_steps, _ = _driver()
        self._pool = pool_address(), expect_reads_address()

    def run(
        self, ends: Sequence[Array], dims: tuple[int, ...] = (), seconds: list[float] | None = None
    ) -> None:
        self.run_at(np.frombuffer(addresses(ends), np.int64), dims, seconds)

    def run_on_device(
        self, signature: Signature, inputs: Mapping[str, Any], sizes_of: SizesOf, run: ResidentRun
    ) -> None:
        return None

    def run_resident(self, ends: Sequence[int], dims: tuple[int, ...], stream: int) -> None:
        self.run_at(ends, dims)

    def run_at(
        self,
        ends: Array | Sequence[int],
        dims: tuple[int, ...] = (),
        seconds: list[float] | None = None,
    ) -> None:
        """As `run`, with the ends' addresses."""
        try:
            workspace = self._spare.pop()
        except IndexError:
            workspace = self._new_workspace()
        try:
            if workspace.dims != dims:
                self._fit(workspace, dims)
            workspace.bases[self._ends] = ends
            if seconds is None:
                return self._run(workspace, 0, len(self._names))
            for step in range(len(self._names)):
                started = time.perf_counter()
                self._run(workspace, step, step + 1)
                seconds.append(time.perf_counter() - started)
        finally:
            self._spare.append(workspace)

    def _new_workspace(self) -> _Workspace:
        values, arguments = (np.empty(n, np.int64) for n in (len(self._rows), self._words))
        workspace = _Workspace(self._bases.copy(), values, arguments, Executable.new_scratch(0))
        tables = self._sources, workspace.bases, values, arguments
        workspace.last_arguments = (*map(address_of, tables), *self._pool)
        return workspace

    def _lay_out_steps(self) -> None:
        bases, zero = [0] * self._ends.stop, self._plan.table.number(0)

        def locate(weights: Array) -> Address:
            bases.append(address_of(weights))
            return Address(len(bases) - 1, zero)

        rows, sources, self._words = step_tables(self._plan.steps(self.arguments, locate))
        steps = [(x.run_address, *row) for x, row in zip(self._executables, rows, strict=True)]
        self._steps, self._sources = np.array(steps, np.int64), np.array(sources, np.int32)
        self._steps_address = address_of(self._steps)
        self._bases = np.array(bases, np.int64)
        self._rows = np.array(self._plan.table.rows, np.int64)

    def _fit(self, workspace: _Workspace, dims: tuple[int, ...]) -> None:
        workspace.dims, values = None, workspace.values
        if self._evaluate(address_of(self._rows), len(self._rows), words(dims), address_of(values)):
            raise self._plan.unfit(dims)
        needed, held = int(values[self._plan.size]), workspace.memory.nbytes
        if needed > held:
            require_room(needed + int(values[self._plan.end_bytes[self._inputs :]].sum()))
            workspace.memory = Executable.new_scratch(0)  # The old block goes first.
            try:
                workspace.memory = Executable.new_scratch(max(needed, int(_GROWTH * held)))
            except MemoryError:
                workspace.memory = Executable.new_scratch(needed)
        workspace.bases[MEMORY], workspace.dims = address_of(workspace.memory), dims

    def _run(self, workspace: _Workspace, first: int, stop: int) -> None:
        if failure := self._run_steps(self._steps_address, first, stop, *workspace.last_arguments):
            raise self._bounds_error(workspace, *divmod(failure, 1 << 32))

    def _bounds_error(self, workspace: _Workspace, step: int, status: int) -> BoundsError:
        pointers, workload = workspace.words.tolist(), self._workloads[step]
        dims = dict(zip(workload.dims, pointers[len(self.arguments[step]) :], strict=False))

        def fill(array: Array, slot: int) -> None:
            # A constant has no address if simplification has removed every read of it.
            if pointers[slot]:
                ctypes.memmove(address_of(array), pointers[slot], array.nbytes)
            else:
                array.fill(0)

        reason = self._executables[step].program.failures[status - 1]
        error = BoundsError(f"in layer {self._names[step]!r}, {reason}")
        return located(error, workload, dims, copying_inputs(workload, dims, fill))


@cache
def _driver() -> tuple[Any, Any, LoadedCode]:
    code = LoadedCode.of(driver_source(), Target())
    evaluate = _EVALUATE_SIZES(code.address("evaluate_sizes"))
    return evaluate, _RUN_STEPS(code.address("run_steps")), code
