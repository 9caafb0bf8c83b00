"""A kernel that runs in this process, on the caller's own arrays wherever it can."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from metasched.codegen.pipeline import generate
from metasched.codegen.program import Program
from metasched.ir.workload import Workload
from metasched.runtime import arrays as exchange
from metasched.runtime.arrays import Array, address_of, aligned_copy, aligned_empty, is_dense
from metasched.runtime.executable import Executable, addresses, words
from metasched.runtime.kernel import Kernel, Sizes
from metasched.runtime.memory import bytes_of, require_memory
from metasched.schedule.schedule import Schedule
from metasched.target.target import Target


class CpuKernel(Kernel):
    def __init__(
        self, workload: Workload, target: Target, choose: Callable[[], Schedule], tuned: bool
    ) -> None:
        super().__init__(workload, target, choose, tuned)
        self._dtypes = [tensor.dtype.numpy for tensor in workload.inputs]
        self._prepared: list[Array] | None = None
        self._spare_scratch: list[Array] = []

    @property
    def source(self) -> str:
        return self._program.source

    def __call__(self, *arrays: Any, out: Any = None, dims: Mapping[str, int] | None = None) -> Any:
        inputs, from_torch = self._with_bound(arrays, self._bound), False
        for slot, array in enumerate(inputs):
            if type(array) is not np.ndarray or array.dtype is not self._dtypes[slot]:
                from_torch |= exchange.is_torch(array)
                inputs[slot] = self._on_host(array, slot)
        sizes = self._sizes_for(inputs, dims)
        if out is None:
            outputs = [aligned_empty(shape, dtype) for shape, dtype in sizes.outputs]
            self._run(inputs, outputs, sizes)
            results = list(map(exchange.as_torch, outputs)) if from_torch else outputs
        else:
            results = list(out) if isinstance(out, tuple | list) else [out]
            self._run_into(inputs, self._destinations(results, sizes), sizes)
        return results[0] if len(results) == 1 else tuple(results)

    @cached_property
    def _program(self) -> Program:
        return generate(self._schedule, self.target)

    @cached_property
    def _executable(self) -> Executable:
        return Executable(self._program, self.target)

    def _compile(self) -> None:
        _ = self._executable if self.target.runs_here else self._program

    def _take_bound(self, *, complete: bool) -> None:
        if self.target.runs_here and self._prepared is None and complete:
            workload, executable = self.workload, self._executable
            self._prepared = executable.new_prepared()
            given = map(self._bound.get, range(len(workload.inputs) + len(workload.outputs)))
            size = executable.scratch_bytes(dict.fromkeys(workload.dims, 0))
            scratch = executable.new_scratch(size)
            executable.prepare(addresses([*given, *self._prepared]), address_of(scratch))

    def _plan(self, dims: dict[str, int]) -> tuple[bytes, int]:
        workload, scratch_bytes = self.workload, self._executable.scratch_bytes(dims)
        needed = bytes_of(workload, workload.outputs, dims) + scratch_bytes
        require_memory(workload, "running", needed + sum(self._program.prepared_bytes))
        return words(list(dims.values())), scratch_bytes

    def _run_into(self, inputs: list[Array], destinations: list[Array], sizes: Sizes) -> None:
        """A destination that is not dense, or that may overlap another array, gets a copy."""
        outputs: list[Array] = []
        for array in destinations:
            shared = any(np.may_share_memory(array, other) for other in inputs + outputs)
            direct = is_dense(array) and not shared
            outputs.append(array if direct else aligned_empty(*sizes.outputs[len(outputs)]))
        self._run(inputs, outputs, sizes)
        for destination, output in zip(destinations, outputs, strict=True):
            if destination is not output:
                destination[...] = output

    def _run(self, inputs: list[Array], outputs: list[Array], sizes: Sizes) -> None:
        executable, (dims, scratch_bytes) = self._executable, sizes.plan
        dense = [array if is_dense(array) else aligned_copy(array) for array in inputs]
        prepared = executable.new_prepared() if self._prepared is None else self._prepared
        buffers = addresses(dense + outputs + prepared)
        try:
            scratch = self._spare_scratch.pop()
        except IndexError:
            scratch = executable.new_scratch(0)
        if scratch.size < scratch_bytes:
            scratch = executable.new_scratch(scratch_bytes)
        if prepared and self._prepared is None:
            executable.prepare(buffers, address_of(scratch))
        executable.run(buffers, dims, address_of(scratch))
        self._spare_scratch.append(scratch)
