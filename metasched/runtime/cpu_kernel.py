"""A kernel that is compiled into this process. Repeated calls are checked by native code."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from metasched.codegen.program import Program
from metasched.errors import BoundsError, out_of_memory
from metasched.lazy import cached_property
from metasched.runtime.arrays import LAYOUT_IS_KNOWN, Array, address_of, aligned_empty, as_dense
from metasched.runtime.bounds import located
from metasched.runtime.executable import Executable, addresses, words
from metasched.runtime.host_kernel import HostKernel
from metasched.runtime.kernel import Chooser, Kernel, Sizes
from metasched.runtime.memory import bytes_of, require_memory
from metasched.runtime.programs import program_of
from metasched.runtime.quick_call import REFUSED, Argument, QuickCall
from metasched.target.target import Target
from metasched.workload import Workload

if TYPE_CHECKING:
    from metasched.codegen.listing import Listing
    from metasched.runtime.profiling.timers import Timers

_Scratch = tuple[int, int, Array | None]
"""Its address, its size, and the array that holds it."""
_NO_SCRATCH: _Scratch = (0, 0, None)
# Aligning an array takes a microsecond, which so few stores cannot win back.
_LARGEST_UNALIGNED_BYTES = 1024


@dataclass(slots=True)
class _Plan:
    """`quick` is made for the second call, so that a single one does not wait for it."""

    dims: bytes
    scratch_bytes: int
    new_output: Callable[[tuple[int, ...], np.dtype[Any]], Array]
    was_called: bool = False
    quick: QuickCall | None = None


class CpuKernel(HostKernel):
    def __init__(self, workload: Workload, target: Target, choose: Chooser, tuned: bool) -> None:
        super().__init__(workload, target, choose, tuned)
        self._prepared: list[Array] | None = None
        self._spare_scratch: list[_Scratch] = []
        self._repeated: Sizes | None = None

    @property
    def source(self) -> str:
        return self._program.source

    @property
    def assembly(self) -> str:
        from metasched.codegen.llvm.machine import assembly

        return assembly(self.source, self.target)

    def __call__(
        self, /, *arrays: Any, out: Any = None, dims: Mapping[str, int] | None = None, **named: Any
    ) -> Any:
        if named:
            arrays = self._by_position(arrays, named)
        if (sizes := self._repeated) is None or dims is not None:
            return super().__call__(*arrays, out=out, dims=dims)
        _, shapes, plan = sizes
        try:
            if self._results.updated:
                outputs = self._with_updated(arrays, out, sizes)
            elif out is not None:
                outputs = out if type(out) is tuple else (out,)
            elif len(shapes) == 1:
                outputs = (plan.new_output(*shapes[0]),)
            else:
                outputs = tuple([plan.new_output(*each) for each in shapes])
            if len(outputs) != len(shapes):
                status = REFUSED
            elif plan.scratch_bytes:
                scratch = self._take_scratch(plan.scratch_bytes)
                status = plan.quick.call(arrays + outputs, plan.quick.plan, scratch[0])
                self._spare_scratch.append(scratch)
            else:
                status = plan.quick.call(arrays + outputs, plan.quick.plan, 0)
        except MemoryError as error:
            raise out_of_memory(error, "running", self.workload.name) from None
        if status:  # Nothing was written. The general path does the call, or says what is wrong.
            return super().__call__(*arrays, out=out, dims=dims)
        return outputs[0] if len(outputs) == 1 else outputs

    def export(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        from metasched.runtime.export.files import checked_path
        from metasched.runtime.export.kernels import export_for_cpu

        file, packer = checked_path(path, (".so", ".o")), self
        if self._bound and not self.target.runs_here:
            # Packed buffers depend on the schedule alone, so this machine can fill another's.
            bound = {self._names[slot]: array for slot, array in self._bound.items()}
            packer = self.of(self._variants, Target()).bind(**bound)
        export_for_cpu(self, self._bound, packer._prepared, file, name)

    def _with_updated(self, arrays: tuple[Any, ...], out: Any, sizes: Sizes) -> tuple[Any, ...]:
        """The results of a quick call that updates inputs, or none if arguments are missing."""
        if len(arrays) + len(self._bound) != len(self._names):
            return ()
        new, forms = sizes.plan.new_output, sizes.outputs
        return tuple(self._results.chosen(arrays, out, lambda number: new(*forms[number])))

    def _note_call(self, inputs: list[Array] | None, sizes: Sizes) -> None:
        self._repeated = None if inputs is None else self._made_quick(inputs, sizes)

    def _made_quick(self, inputs: list[Array], sizes: Sizes) -> Sizes | None:
        plan, first_output = sizes.plan, len(inputs)
        packs_each_time = self._prepared is None and self._program.prepared_bytes
        if LAYOUT_IS_KNOWN and plan.was_called and not plan.quick and not packs_each_time:
            free = [slot for slot in range(first_output) if slot not in self._bound]
            fixed = map(self._bound.get, range(first_output + len(sizes.outputs)))
            plan.quick = QuickCall(
                self._executable,
                list(sizes.dims.values()),
                [Argument(slot, inputs[slot].shape, self._dtypes[slot]) for slot in free],
                [Argument(slot, *each) for slot, each in enumerate(sizes.outputs, first_output)],
                [*fixed, *(self._prepared or ())],
                self.workload.updated_slots.values(),
            )
        plan.was_called = True
        return sizes if plan.quick else None

    def _lower(self, listing: Listing) -> None:
        from metasched.codegen.pipeline import generate

        generate(self._variants, self.target, listing=listing)

    @cached_property
    def _program(self) -> Program:
        return program_of(self._variants, self.target)

    @cached_property
    def _executable(self) -> Executable:
        return Executable.of(self._program, self.target)

    def _compile(self) -> None:
        _ = self._executable if self.target.runs_here else self._program

    def _with_timers(self) -> tuple[Self, Timers]:
        from metasched.runtime.profiling.on_cpu import TimedExecutable

        timed, executable = copy.copy(self), TimedExecutable(self._variants, self.target)
        timed._program, timed._executable, timed._repeated = executable.program, executable, None
        return timed, executable

    def _take_bound(self, *, complete: bool) -> None:
        self._sizes, self._repeated = {}, None
        if self.target.runs_here and self._prepared is None and complete:
            workload, executable = self.workload, self._executable
            self._prepared = executable.new_prepared()
            given = map(self._bound.get, range(len(workload.inputs) + len(workload.outputs)))
            size = self._program.scratch_at(dict.fromkeys(workload.dims, 0))
            scratch = executable.new_scratch(size)
            executable.prepare(addresses([*given, *self._prepared]), address_of(scratch))

    def _plan(self, dims: dict[str, int]) -> _Plan:
        workload, scratch_bytes = self.workload, self._program.scratch_at(dims)
        new = [tensor for tensor in workload.outputs if tensor not in workload.in_place]
        output_bytes = bytes_of(workload, new, dims)
        needed = output_bytes + scratch_bytes + sum(self._program.prepared_bytes)
        require_memory(workload, "running", needed)
        new_output = aligned_empty if output_bytes > _LARGEST_UNALIGNED_BYTES else np.empty
        return _Plan(words(list(dims.values())), scratch_bytes, new_output)

    def _take_scratch(self, size: int) -> _Scratch:
        try:
            scratch = self._spare_scratch.pop()
        except IndexError:
            scratch = _NO_SCRATCH
        if scratch[1] < size:
            array = self._executable.new_scratch(size)
            return address_of(array), size, array
        return scratch

    def _run(self, inputs: list[Array], outputs: list[Array], sizes: Sizes) -> None:
        executable = self._executable
        dense = list(map(as_dense, inputs))
        prepared = executable.new_prepared() if self._prepared is None else self._prepared
        buffers = addresses(dense + outputs + prepared)
        scratch = self._take_scratch(sizes.plan.scratch_bytes)
        if prepared and self._prepared is None:
            executable.prepare(buffers, scratch[0])
        try:
            executable.run(buffers, sizes.plan.dims, scratch[0])
        except BoundsError as error:
            raise located(error, self.workload, sizes.dims, dense.__getitem__) from None
        self._spare_scratch.append(scratch)


def executable_of(kernel: Kernel) -> Executable:
    assert isinstance(kernel, CpuKernel)
    return kernel._executable
