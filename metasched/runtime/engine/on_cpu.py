"""A model's kernels on the processor: one native call runs them all."""

import ctypes
import itertools
import time
from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from metasched.errors import BoundsError
from metasched.runtime.arrays import Array, address_of, aligned_copy, is_dense
from metasched.runtime.bounds import copying_inputs, located
from metasched.runtime.cpu_kernel import executable_of
from metasched.runtime.engine.layer import Layer
from metasched.runtime.engine.memory import plan_memory
from metasched.runtime.engine.network import Network
from metasched.runtime.engine.weights import release_pages
from metasched.runtime.executable import Executable, addresses
from metasched.runtime.jit import LoadedCode
from metasched.runtime.pool import pool_address
from metasched.target.target import Target

Argument = int | Array | None
"""A layer's buffer: its number in the model, a constant, or one that `run` does not use."""

_WORD = 8
_LARGEST_COPIED_BYTES = 16 << 20
_RUN_STEPS = ctypes.CFUNCTYPE(
    ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p
)


class _Workspace(NamedTuple):
    """What belongs to one run at a time. `pointers` holds every layer's `buffers`, end to end."""

    memory: Array
    pointers: Array
    steps: Array


class OnCpu:
    """`arguments` holds each layer's buffers, with its weights packed."""

    def __init__(self, network: Network) -> None:
        layers, ends = network.layers, network.ends
        self._names = [layer.name for layer in layers]
        self._workloads = [layer.workload for layer in layers]
        self._executables = list(map(executable_of, network.layer_kernels))
        scratch = [each.program.scratch_at({}) for each in self._executables]
        self._plan = plan_memory(layers, ends, scratch)
        self.arguments = list(map(_arguments, layers, self._executables))
        slots = enumerate(itertools.chain(*self.arguments))
        callers = [(slot, n) for slot, n in slots if isinstance(n, int) and n < ends]
        self._callers_slots, self._callers_numbers = np.array(callers, np.intp).reshape(-1, 2).T
        self._spare: list[_Workspace] = []
        self._run_steps, self._pool = _driver()[0], pool_address()

    def run(self, ends: Sequence[Array], seconds: list[float] | None = None) -> None:
        try:
            workspace = self._spare.pop()
        except IndexError:
            workspace = self._new_workspace()
        given = np.frombuffer(addresses(ends), np.int64)
        workspace.pointers[self._callers_slots] = given[self._callers_numbers]
        try:
            if seconds is None:
                return self._run(workspace, 0, len(self._names))
            for step in range(len(self._names)):
                started = time.perf_counter()
                self._run(workspace, step, step + 1)
                seconds.append(time.perf_counter() - started)
        finally:
            self._spare.append(workspace)

    def _run(self, workspace: _Workspace, first: int, stop: int) -> None:
        if failure := self._run_steps(address_of(workspace.steps), first, stop, self._pool):
            raise self._bounds_error(workspace, *divmod(failure, 1 << 32))

    def _bounds_error(self, workspace: _Workspace, step: int, status: int) -> BoundsError:
        pointers = workspace.pointers[sum(map(len, self.arguments[:step])) :].tolist()

        def fill(array: Array, slot: int) -> None:
            # A constant has no address if simplification has removed every read of it.
            if pointers[slot]:
                ctypes.memmove(address_of(array), pointers[slot], array.nbytes)
            else:
                array.fill(0)

        workload, reason = (
            self._workloads[step],
            self._executables[step].program.failures[status - 1],
        )
        error = BoundsError(f"in layer {self._names[step]!r}, {reason}")
        return located(error, workload, {}, copying_inputs(workload, {}, fill))

    def _new_workspace(self) -> _Workspace:
        memory = Executable.new_scratch(self._plan.size)
        base = address_of(memory)

        def address(argument: Argument) -> int:
            if isinstance(argument, int):
                return base + self._plan.buffers.get(argument, 0)
            return 0 if argument is None else address_of(argument)

        pointers = np.array(list(map(address, itertools.chain(*self.arguments))), np.int64)
        starts = itertools.accumulate(map(len, self.arguments), initial=0)
        steps = [
            (executable.run_address, address_of(pointers) + _WORD * start, base + scratch)
            for executable, start, scratch in zip(
                self._executables, starts, self._plan.scratch, strict=False
            )
        ]
        return _Workspace(memory, pointers, np.array(steps, np.int64))


def _arguments(layer: Layer, executable: Executable) -> list[Argument]:
    """The weights are packed here, and a dense copy is kept only of those that `run` reads."""
    constants = [None if isinstance(each, int) else _dense(each) for each in layer.inputs]
    prepared, program = executable.new_prepared(), executable.program
    scratch = executable.new_scratch(program.scratch_at({}))
    outputs = [None] * len(layer.outputs)
    executable.prepare(addresses([*constants, *outputs, *prepared]), address_of(scratch))
    for each in layer.weights:
        release_pages(each)
    inputs = [
        each if isinstance(each, int) else constants[slot] if slot in program.slots_run else None
        for slot, each in enumerate(layer.inputs)
    ]
    slots = enumerate(prepared, len(inputs) + len(outputs))
    packed = [each if slot in program.slots_run else None for slot, each in slots]
    return [*inputs, *layer.outputs, *packed]


def _dense(array: Array) -> Array:
    """On a cache line, as in tuning, unless that would double a large table."""
    return (
        array if is_dense(array) and array.nbytes > _LARGEST_COPIED_BYTES else aligned_copy(array)
    )


@cache
def _driver() -> tuple[Any, LoadedCode]:
    code = LoadedCode.of(resources.files(__package__).joinpath("steps.ll").read_text(), Target())
    return _RUN_STEPS(code.address("run_steps")), code
