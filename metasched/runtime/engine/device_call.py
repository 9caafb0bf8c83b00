"""A model's run on arrays that are on the GPU already. Its outputs stay there."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from metasched.errors import ArgumentError, DeviceError
from metasched.ir.dtypes import DType
from metasched.ir.open_sizes import value_of
from metasched.runtime.arrays import Array, as_array
from metasched.runtime.cuda.arrays import DeviceView
from metasched.runtime.cuda.borrowing import as_device_view, callers_stream, is_on_gpu
from metasched.runtime.cuda.device import Device, Temporaries, is_capturing, wait
from metasched.runtime.cuda.dlpack import dense_strides
from metasched.runtime.cuda.lending import mark_end, result_like
from metasched.runtime.cuda.strided import copy_strided
from metasched.runtime.cuda.transfers import Transfers
from metasched.runtime.engine.network import ResidentRun
from metasched.runtime.engine.signature import Signature, SizesOf


def call_on_device(
    device: Device,
    signature: Signature,
    inputs: Mapping[str, Any],
    sizes_of: SizesOf,
    run: ResidentRun,
) -> list[Any]:
    """It queues the work on the stream of the arrays' library."""
    on_gpu = [inputs[name] for name in signature.inputs if is_on_gpu(inputs[name])]
    stream = callers_stream(on_gpu, device.ordinal)

    def view(value: Any, dtype: DType, name: str) -> Array | DeviceView:
        if not is_on_gpu(value):
            return as_array(value, dtype, name)
        if name in signature.flags:
            raise ArgumentError(f"argument {name!r} decides an If, so it must be on the host")
        return as_device_view(value, dtype, name, device, stream)

    with device.current():
        if is_capturing(stream):
            raise DeviceError("a model's run cannot be captured in a CUDA graph")
        dtypes = [DType(each.dtype) for each in signature.inputs.values()]
        given = [
            view(inputs[x], dtype, x) for x, dtype in zip(signature.inputs, dtypes, strict=True)
        ]
        sizes = sizes_of(given)
        kinds = list(
            zip(sizes.outputs, (DType(x.dtype) for _, x in signature.outputs), strict=True)
        )
        results = [result_like(on_gpu, device, shape, dtype) for shape, dtype in kinds]
        outputs = [
            as_device_view(each, dtype, "a result", device, stream)
            for each, (_, dtype) in zip(results, kinds, strict=True)
        ]
        try:
            with device.temporaries(stream) as memory:
                readable = list(map(Transfers(device, memory, stream).readable, given, dtypes))
                stored = _with_states_stored(signature, [*readable, *outputs], sizes.dims, memory)
                _copy_where_apart(device, stored[: len(given)], readable, stream)
                run([each.address for each in stored], sizes.dims, stream)
                _copy_where_apart(device, outputs, stored[len(given) :], stream)
                if any(isinstance(each, np.ndarray) for each in given):
                    wait(stream)  # The caller is free to change those arrays afterwards.
        finally:
            mark_end(device, [*given, *outputs], results, stream)
    return results


def _with_states_stored(
    signature: Signature, ends: list[DeviceView], dims: tuple[int, ...], memory: Temporaries
) -> list[DeviceView]:
    """The ends, with new places for the states, which the layers store in an order of their own.

    A state that grows starts where its input does, so that the new rows lie behind the old ones.
    """
    stored, named = list(ends), dict(zip(signature.dims, dims, strict=True))
    for state in signature.states:
        old, new = state.input, len(signature.inputs) + state.output
        result = memory.take(ends[new].nbytes)
        source = result if value_of(state.appends, named) else memory.take(ends[old].nbytes)
        stored[old] = _in_order(ends[old], state.order, source)
        stored[new] = _in_order(ends[new], state.order, result)
    return stored


def _in_order(like: DeviceView, order: tuple[int, ...], address: int) -> DeviceView:
    """An array of the same shape, whose axes lie in memory in that order."""
    strides = dense_strides(tuple(like.shape[axis] for axis in order))
    by_axis = tuple(strides[order.index(axis)] for axis in range(len(order)))
    return DeviceView(address, like.shape, by_axis, like.dtype)


def _copy_where_apart(
    device: Device, destinations: list[DeviceView], sources: list[DeviceView], stream: int
) -> None:
    for destination, source in zip(destinations, sources, strict=True):
        if destination is not source:
            copy_strided(device, destination, source, stream)
