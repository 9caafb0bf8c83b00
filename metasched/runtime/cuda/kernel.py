"""A kernel that runs on a GPU. Arrays that are there already are used in place."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from metasched.codegen.cuda.nvrtc import remembered_cubin
from metasched.errors import ArgumentError, BoundsError, DeviceError, out_of_memory
from metasched.ir.dtypes import DType
from metasched.lazy import cached_property
from metasched.runtime import arrays as host
from metasched.runtime.arguments import warn_of_lost_gradient
from metasched.runtime.arrays import Array, aligned_empty
from metasched.runtime.cuda.arrays import DeviceArray, DeviceView
from metasched.runtime.cuda.borrowing import as_device_view, callers_stream, is_on_gpu
from metasched.runtime.cuda.device import (
    DEFAULT_STREAM,
    Allocation,
    device_at,
    is_capturing,
    upload,
    wait,
)
from metasched.runtime.cuda.executable import CudaExecutable, Plan, located_on_gpu
from metasched.runtime.cuda.generated import GeneratedKernel
from metasched.runtime.cuda.lending import mark_end, result_like
from metasched.runtime.cuda.profiling import TimedCudaExecutable
from metasched.runtime.cuda.quick_call import QuickCall
from metasched.runtime.cuda.transfers import Transfers
from metasched.runtime.kernel import Chooser, Kernel, Sizes
from metasched.target.devices import ordinal_for
from metasched.target.target import Target
from metasched.workload import Workload


class CudaKernel(GeneratedKernel):
    def __init__(self, workload: Workload, target: Target, choose: Chooser, tuned: bool) -> None:
        super().__init__(workload, target, choose, tuned)
        self._resident: dict[int, DeviceView] = {}
        self._prepared: list[Allocation] | None = None

    def __call__(
        self,
        /,
        *arrays: Any,
        out: Any = None,
        dims: Mapping[str, int] | None = None,
        stream: int | None = None,
        **named: Any,
    ) -> Any:
        """Results are on the GPU if an input is, and the call then only queues the work.

        `stream` is a CUDA stream's handle. It defaults to that of the arrays' library.
        """
        if named:
            arrays = self._by_position(arrays, named)
        if host.are_being_traced(arrays):
            return host.untraced(self.__call__)(*arrays, out=out, dims=dims, stream=stream)
        try:
            return self._call(arrays, out, dims, stream)
        except MemoryError as error:
            raise out_of_memory(error, "running", self.workload.name) from None

    def _call(
        self, arrays: tuple[Any, ...], out: Any, dims: Mapping[str, int] | None, stream: int | None
    ) -> Any:
        given = [] if out is None else list(out) if isinstance(out, tuple | list) else [out]
        plain = dims is None and stream is None and (out is None or given)
        if plain and (known := self._quick.attempt(arrays, given)):
            return known[0] if len(known) == 1 else tuple(known)
        for name, array in zip(self._free_names(), arrays, strict=False):
            warn_of_lost_gradient(name, array)
        device = self._executable.device
        on_gpu = list(filter(is_on_gpu, arrays))
        if stream is None:
            stream = callers_stream([*on_gpu, *filter(is_on_gpu, given)], device.ordinal)
        elif not isinstance(stream, Integral) or isinstance(stream, bool) or stream < 0:
            raise ArgumentError(f"stream must be a CUDA stream's handle, an int, not {stream!r}")
        queue = int(stream)

        def view(value: Any, dtype: DType, name: str) -> Array | DeviceView:
            if isinstance(value, DeviceView):
                return value
            if is_on_gpu(value):
                return as_device_view(value, dtype, name, device, queue)
            return host.as_array(value, dtype, name)

        dtypes = [tensor.dtype for tensor in self.workload.inputs]
        with device.current():
            inputs = list(map(view, self._with_bound(arrays, self._resident), dtypes, self._names))
            sizes = self._sizes_for(inputs, dims)
            results = self._results.chosen(arrays, out, partial(self._new_result, sizes, on_gpu))
            destinations = self._results.views(results, sizes.outputs, view)
            if captured := is_capturing(queue):
                self._require_capturable([*inputs, *destinations])
            if captured and out is None:
                # A graph writes to its results whenever it is replayed. PyTorch keeps its own.
                device.results_of_graphs += [x for x in results if isinstance(x, DeviceArray)]
            try:
                self._run(inputs, destinations, sizes.plan, queue)
            finally:
                if not captured:
                    mark_end(device, [*inputs, *destinations], results, queue)
        if plain:
            self._quick.learn(arrays, given, sizes)
        if out is None and not on_gpu and any(map(host.is_torch, arrays)):
            results = self._results.for_torch(results)
        return results[0] if len(results) == 1 else tuple(results)

    @cached_property
    def _executable(self) -> CudaExecutable:
        device = device_at(ordinal_for(self.target.gpu))
        code = remembered_cubin(self.source, self.target.gpu.sm)
        with device.current():
            return CudaExecutable(self._program, code, device)

    @cached_property
    def _quick(self) -> QuickCall:
        resident = {slot: view.address for slot, view in self._resident.items()}
        prepared = None if self._prepared is None else [each.address for each in self._prepared]
        return QuickCall(self._executable, resident, prepared, self._results.updated)

    def _compile(self) -> None:
        _ = self._executable if self.target.runs_here else self._program

    def _with_timers(self) -> tuple[Self, TimedCudaExecutable]:
        executable = TimedCudaExecutable(self._executable)
        timed = copy.copy(self)
        timed._executable = executable
        timed.__dict__.pop("_quick", None)
        return timed, executable

    def _plan(self, dims: dict[str, int]) -> Plan:
        return self._executable.plan(dims)

    def _on_host(self, value: Any, slot: int) -> Array:
        """The host keeps a copy of what is bound, so that the kernel pickles."""
        if not is_on_gpu(value):
            return super()._on_host(value, slot)
        warn_of_lost_gradient(self._names[slot], value)
        device, dtype = self._executable.device, self.workload.inputs[slot].dtype
        stream = callers_stream([value], device.ordinal)
        with device.current(), device.temporaries(stream) as memory:
            if is_capturing(stream):
                raise _not_capturable("bind", "copies its arrays to the host; bind them beforehand")
            view = as_device_view(value, dtype, self._names[slot], device, stream)
            array = aligned_empty(view.shape, dtype.numpy)
            transfers = Transfers(device, memory, stream)
            transfers.deliver(array, transfers.readable(view, dtype))
        return array

    def _take_bound(self, *, complete: bool) -> None:
        self.__dict__.pop("_quick", None)
        if not self.target.runs_here:
            return
        executable, workload = self._executable, self.workload
        resident = dict(self._resident)
        with executable.device.current():
            for slot in self._bound.keys() - resident.keys():
                array, dtype = self._bound[slot], workload.inputs[slot].dtype
                memory = Allocation(executable.device, array.nbytes)
                upload(memory.address, array, DEFAULT_STREAM)
                resident[slot] = DeviceView.dense(memory.address, array.shape, dtype, memory)
            self._resident = dict(sorted(resident.items()))
            if complete and self._prepared is None:
                sizes = self._program.prepared_bytes
                self._prepared = [Allocation(executable.device, size) for size in sizes]
                slots = range(len(workload.inputs) + len(workload.outputs))
                given = [resident[slot].address if slot in resident else 0 for slot in slots]
                executable.prepare([*given, *(m.address for m in self._prepared)], DEFAULT_STREAM)
            wait(DEFAULT_STREAM)  # Later calls may be on any stream.

    def _new_result(self, sizes: Sizes, on_gpu: list[Any], number: int) -> Any:
        device = self._executable.device
        (shape, _), dtype = sizes.outputs[number], self.workload.outputs[number].dtype
        if not on_gpu:
            return aligned_empty(shape, dtype.numpy)
        return result_like(on_gpu, device, shape, dtype)

    def _require_capturable(self, arrays: list[Array | DeviceView]) -> None:
        """Nothing has been queued yet, so a refusal leaves the capture intact."""
        if self._program.failures:
            reason = "waits for its bounds checks; call it outside the graph, as torch.compile does"
        elif any(isinstance(array, np.ndarray) for array in arrays):
            reason = "waits for arrays on the host; put every argument on the GPU, or bind it"
        else:
            return
        raise _not_capturable(f"this call of {self.workload.name!r}", reason)

    def _run(
        self,
        inputs: Sequence[Array | DeviceView],
        destinations: Sequence[Array | DeviceView],
        plan: Plan,
        stream: int,
    ) -> None:
        executable, workload = self._executable, self.workload
        with executable.device.temporaries(stream) as memory:
            transfers = Transfers(executable.device, memory, stream)
            views = transfers.arguments(workload, inputs, destinations)
            buffers = [view.address for view in views]
            if self._prepared is None:
                buffers += map(memory.take, self._program.prepared_bytes)
                executable.prepare(buffers, stream)
            else:
                buffers += [each.address for each in self._prepared]
            scratch = memory.take(plan.scratch_bytes) if plan.scratch_bytes else 0
            executable.run(buffers, scratch, plan, stream)
            try:
                executable.raise_failure(scratch, plan, stream)
            except BoundsError as error:
                raise located_on_gpu(error, workload, plan, buffers, stream) from None
            for destination, view in zip(destinations, views[len(inputs) :], strict=True):
                transfers.deliver(destination, view)
            if any(isinstance(array, np.ndarray) for array in inputs):
                wait(stream)  # The caller is free to change those arrays afterwards.


def _not_capturable(what: str, reason: str) -> DeviceError:
    return DeviceError(f"{what} cannot be captured in a CUDA graph, since it {reason}")


def executable_of(kernel: Kernel) -> CudaExecutable:
    assert isinstance(kernel, CudaKernel)
    return kernel._executable
