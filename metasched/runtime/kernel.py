"""`Kernel`: a schedule that can be called with arrays."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from metasched.codegen.pipeline import generate
from metasched.codegen.program import Program
from metasched.errors import ArgumentError, unknown_choice
from metasched.ir.sizes import solve_dims, tensor_shape
from metasched.ir.workload import Workload
from metasched.runtime import arrays as exchange
from metasched.runtime.arrays import Array, address_of, aligned_copy, aligned_empty, is_dense
from metasched.runtime.executable import Executable, addresses, words
from metasched.runtime.memory import bytes_of, require_memory
from metasched.schedule.schedule import Schedule
from metasched.target.target import Target, as_target

_MOST_REMEMBERED_SHAPES = 1024


class _Sizes(NamedTuple):
    dims: bytes
    outputs: list[tuple[tuple[int, ...], np.dtype[Any]]]
    scratch_bytes: int


def build(schedule: Schedule, target: str | Target = "cpu") -> Kernel:
    """A kernel from any schedule. One for other hardware has a `source`, but cannot be called."""
    if not isinstance(schedule, Schedule):
        raise ArgumentError(f"build takes a Schedule, not {type(schedule).__name__}")
    return Kernel.of(schedule, as_target(target))


class Kernel:
    """`tuned` says whether measurements chose the schedule. Several threads may call at once."""

    def __init__(
        self, workload: Workload, target: Target, choose: Callable[[], Schedule], tuned: bool
    ) -> None:
        """The schedule is chosen and compiled on first use."""
        self.workload = workload
        self.target = target
        self.tuned = tuned
        self._choose = choose
        self._dtypes = [tensor.dtype.numpy for tensor in self.workload.inputs]
        self._names = [self.workload.names[tensor] for tensor in self.workload.inputs]
        self._bound: dict[int, Array] = {}
        self._prepared: list[Array] | None = None
        self._sizes: dict[object, _Sizes] = {}
        self._spare_scratch: list[Array] = []

    @classmethod
    def of(cls, schedule: Schedule, target: Target, tuned: bool = False) -> Kernel:
        """Compiled at once."""
        return cls(schedule.workload, target, schedule.copy, tuned)._compiled()

    def _compiled(self) -> Kernel:
        _ = self._executable if self.target.runs_here else self._program
        return self

    @cached_property
    def _schedule(self) -> Schedule:
        return self._choose()

    @cached_property
    def _program(self) -> Program:
        return generate(self._schedule, self.target)

    @cached_property
    def _executable(self) -> Executable:
        return Executable(self._program, self.target)

    @property
    def schedule(self) -> Schedule:
        return self._schedule.copy()

    @property
    def source(self) -> str:
        """LLVM IR."""
        return self._program.source

    def __call__(self, *arrays: Any, out: Any = None, dims: Mapping[str, int] | None = None) -> Any:
        """One array, or a tuple for several outputs. `out` takes the same form."""
        executable = self._executable
        inputs, from_torch = self._inputs(arrays)
        sizes = self._sizes_for(inputs, dims, executable)
        if out is None:
            outputs = [aligned_empty(shape, dtype) for shape, dtype in sizes.outputs]
            self._run(executable, inputs, outputs, sizes)
            results = list(map(exchange.as_torch, outputs)) if from_torch else outputs
        else:
            results = list(out) if isinstance(out, tuple | list) else [out]
            self._run_into(executable, inputs, self._destinations(results, sizes), sizes)
        return results[0] if len(results) == 1 else tuple(results)

    def bind(self, /, **constants: Any) -> Kernel:
        """A kernel of the remaining inputs. The arrays are copied, and packed once."""
        bound, tensors = dict(self._bound), self.workload.inputs
        free = {name: slot for slot, name in enumerate(self._names) if slot not in bound}
        for name, value in constants.items():
            if name not in self._names:
                raise ArgumentError(unknown_choice("input", name, self._names))
            if name not in free:
                raise ArgumentError(f"input {name!r} is bound already")
            array = exchange.as_array(value, tensors[free[name]].dtype, name)
            wanted = tensors[free[name]].shape
            if len(wanted) != array.ndim or any(
                isinstance(a, int) and a != b for a, b in zip(wanted, array.shape, strict=True)
            ):
                raise ArgumentError(
                    f"argument {name!r} has shape {array.shape}, but must have shape {wanted}"
                )
            bound[free[name]] = aligned_copy(array)
        kernel = copy.copy(self._compiled())
        kernel._bound = dict(sorted(bound.items()))
        complete = all(slot in bound for slot, tensor in enumerate(tensors) if tensor.constant)
        if self.target.runs_here and self._prepared is None and complete:
            kernel._prepared = self._executable.new_prepared()
            given = [bound.get(slot) for slot in range(len(tensors) + len(self.workload.outputs))]
            size = self._executable.scratch_bytes(dict.fromkeys(self.workload.dims, 0))
            scratch = self._executable.new_scratch(size)
            self._executable.prepare(addresses([*given, *kernel._prepared]), address_of(scratch))
        return kernel

    def __copy__(self) -> Kernel:
        twin = object.__new__(Kernel)
        twin.__dict__.update(self.__dict__)
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """The schedule travels, not the code, so a kernel for this machine runs on the next."""
        here = self.target.hardware_key == Target("cpu").hardware_key
        bound = {self._names[slot]: array for slot, array in self._bound.items()}
        hardware = "cpu" if here else self.target.hardware_key
        return _restore, (self._schedule, hardware, self.target.threads, self.tuned, bound)

    def __repr__(self) -> str:
        state = "tuned" if self.tuned else "untuned"
        inputs = ", ".join(self._free_names())
        return f"<Kernel {self.workload.name}({inputs}), {state}, for {self.target}>"

    def _free_names(self) -> list[str]:
        return [name for slot, name in enumerate(self._names) if slot not in self._bound]

    def _inputs(self, arrays: Sequence[Any]) -> tuple[list[Array], bool]:
        if len(arrays) + len(self._bound) != len(self._dtypes):
            names = self._free_names()
            raise ArgumentError(
                f"{self.workload.name!r} takes {len(names)} inputs ({', '.join(names)}), "
                f"not {len(arrays)}"
            )
        inputs, from_torch = list(arrays), False
        for slot, array in self._bound.items():
            inputs.insert(slot, array)
        for slot, array in enumerate(inputs):
            if type(array) is not np.ndarray or array.dtype is not self._dtypes[slot]:
                from_torch |= exchange.is_torch(array)
                array = exchange.as_array(
                    array, self.workload.inputs[slot].dtype, self._names[slot]
                )
            inputs[slot] = array
        return inputs, from_torch

    def _sizes_for(
        self, inputs: list[Array], dims: Mapping[str, int] | None, executable: Executable
    ) -> _Sizes:
        shapes = tuple([array.shape for array in inputs])
        key = shapes if dims is None else (shapes, repr(dims))
        if sizes := self._sizes.get(key):
            return sizes
        workload = self.workload
        values = solve_dims(workload, shapes, dims)
        for definition in workload.definitions if values else ():
            tensor_shape(workload, definition.outputs[0], values)
        outputs = [(tensor_shape(workload, t, values), t.dtype.numpy) for t in workload.outputs]
        sizes = _Sizes(words(list(values.values())), outputs, executable.scratch_bytes(values))
        needed = bytes_of(workload, workload.outputs, values) + sizes.scratch_bytes
        require_memory(workload, "running", needed + sum(self._program.prepared_bytes))
        if len(self._sizes) >= _MOST_REMEMBERED_SHAPES:
            self._sizes.clear()
        self._sizes[key] = sizes
        return sizes

    def _destinations(self, given: list[Any], sizes: _Sizes) -> list[Array]:
        tensors = self.workload.outputs
        if len(given) != len(tensors):
            raise ArgumentError(f"out must hold {len(tensors)} arrays, not {len(given)}")
        destinations: list[Array] = []
        for value, tensor, (shape, _) in zip(given, tensors, sizes.outputs, strict=True):
            name = "out" if len(tensors) == 1 else f"out[{len(destinations)}]"
            array = exchange.as_array(value, tensor.dtype, name)
            if array.shape != shape:
                raise ArgumentError(
                    f"argument {name!r} has shape {array.shape}, but must have shape {shape}"
                )
            if isinstance(value, int | float | np.generic) or not array.flags.writeable:
                raise ArgumentError(f"argument {name!r} is read-only")
            destinations.append(array)
        return destinations

    def _run_into(
        self, executable: Executable, inputs: list[Array], destinations: list[Array], sizes: _Sizes
    ) -> None:
        """A destination that is not dense, or that may overlap another array, gets a copy."""
        outputs: list[Array] = []
        for array in destinations:
            shared = any(np.may_share_memory(array, other) for other in inputs + outputs)
            direct = is_dense(array) and not shared
            outputs.append(array if direct else aligned_empty(*sizes.outputs[len(outputs)]))
        self._run(executable, inputs, outputs, sizes)
        for destination, output in zip(destinations, outputs, strict=True):
            if destination is not output:
                destination[...] = output

    def _run(
        self, executable: Executable, inputs: list[Array], outputs: list[Array], sizes: _Sizes
    ) -> None:
        dense = [array if is_dense(array) else aligned_copy(array) for array in inputs]
        prepared = executable.new_prepared() if self._prepared is None else self._prepared
        buffers = addresses(dense + outputs + prepared)
        try:
            scratch = self._spare_scratch.pop()
        except IndexError:
            scratch = executable.new_scratch(0)
        if scratch.size < sizes.scratch_bytes:
            scratch = executable.new_scratch(sizes.scratch_bytes)
        if prepared and self._prepared is None:
            executable.prepare(buffers, address_of(scratch))
        executable.run(buffers, sizes.dims, address_of(scratch))
        self._spare_scratch.append(scratch)


def _restore(
    schedule: Schedule, hardware: str, threads: int, tuned: bool, bound: dict[str, Array]
) -> Kernel:
    return Kernel.of(schedule, Target(hardware, threads=threads), tuned).bind(**bound)
