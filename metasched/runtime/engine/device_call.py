"""A model's run on arrays that are on the GPU already. Its outputs stay there."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from metasched.errors import ArgumentError, DeviceError
from metasched.ir.dtypes import DType
from metasched.runtime.arrays import Array, as_array
from metasched.runtime.cuda.arrays import DeviceView
from metasched.runtime.cuda.borrowing import as_device_view, callers_stream, is_on_gpu
from metasched.runtime.cuda.device import Device, is_capturing, wait
from metasched.runtime.cuda.lending import mark_end, result_like
from metasched.runtime.cuda.transfers import Transfers
from metasched.runtime.engine.signature import Signature, SizesOf

_Run = Callable[[Sequence[int], tuple[int, ...], int], None]


def call_on_device(
    device: Device, signature: Signature, inputs: Mapping[str, Any], sizes_of: SizesOf, run: _Run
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
                run([each.address for each in (*readable, *outputs)], sizes.dims, stream)
                if any(isinstance(each, np.ndarray) for each in given):
                    wait(stream)  # The caller is free to change those arrays afterwards.
        finally:
            mark_end(device, [*given, *outputs], results, stream)
    return results
