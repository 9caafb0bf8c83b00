"""The results of a call whose arrays are on a GPU, and when its arrays may be used again."""

import sys
from collections.abc import Sequence
from typing import Any

from metasched.ir.dtypes import DType
from metasched.runtime.arrays import Array, is_torch
from metasched.runtime.cuda.arrays import DeviceArray, DeviceView
from metasched.runtime.cuda.device import Device, Milestone
from metasched.runtime.cuda.loans import Loan


def result_like(inputs: Sequence[Any], device: Device, shape: tuple[int, ...], dtype: DType) -> Any:
    """A tensor of PyTorch's, if one of these inputs on the GPU is."""
    if not any(map(is_torch, inputs)):
        return DeviceArray(device, shape, dtype)
    torch = sys.modules["torch"]
    return torch.empty(shape, dtype=getattr(torch, dtype), device=f"cuda:{device.ordinal}")


def mark_end(
    device: Device, arrays: Sequence[Array | DeviceView], results: Sequence[Any], stream: int
) -> None:
    """Whoever reads or frees the call's arrays next must wait for the work just queued."""
    borrowed = [each for each in arrays if isinstance(each, DeviceView) and each.borrowed]
    if not borrowed:
        return
    end = Milestone(device, stream)
    for result in results:
        if isinstance(result, DeviceArray):
            result.written = end
    for view in borrowed:
        if view.lenders_stream:
            end.hold_back(view.lenders_stream)
    nbytes = sum(view.nbytes for view in borrowed)
    device.loans.add(Loan([view.owner for view in borrowed], nbytes, end), stream)
