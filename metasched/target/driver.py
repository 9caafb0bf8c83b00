"""NVIDIA's driver, through cuda-python, with its failures as our errors."""

import importlib
import os
from functools import cache
from typing import Any

from metasched.errors import DeviceError, DeviceMemoryError, TargetError

_OLDEST_DRIVER = 13000
_NO_DEVICE = (
    "the NVIDIA driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, "
    "or generate code without one for a target such as 'cuda/sm_90'"
)


def bindings(module: str) -> Any:
    try:
        return importlib.import_module(f"cuda.bindings.{module}")
    except ImportError:
        raise TargetError(
            "the extra 'cuda' is not installed; run pip install \".[cuda]\" in metasched's folder"
        ) from None


@cache
def _started() -> tuple[Any, int]:
    api = bindings("driver")
    try:
        (status,) = api.cuInit(0)
    except RuntimeError:
        raise TargetError(
            "no NVIDIA driver is installed (libcuda.so.1 was not found); install release 580 or "
            "later, or generate code without one for a target such as 'cuda/sm_90'"
        ) from None
    if status == api.CUresult.CUDA_ERROR_NO_DEVICE:
        raise TargetError(_NO_DEVICE)
    if status:
        raise TargetError(f"the NVIDIA driver did not start ({status.name}); check nvidia-smi")
    _, version = api.cuDriverGetVersion()
    if version < _OLDEST_DRIVER:
        raise TargetError(
            f"the NVIDIA driver supports CUDA {version // 1000}.{version % 1000 // 10}, "
            "and 13.0 is needed; install release 580 or later"
        )
    return api, os.getpid()


def driver() -> Any:
    """The module `cuda.bindings.driver`, started. A `TargetError` says what is missing."""
    api, owner = _started()
    if owner != os.getpid():
        raise TargetError("CUDA does not survive a fork; start processes with the 'spawn' method")
    return api


def call(function: str, *arguments: Any) -> Any:
    """The function's result, if it has one."""
    status, *results = getattr(driver(), function)(*arguments)
    if not status:
        return results[0] if results else None
    if status == driver().CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise DeviceMemoryError(f"the GPU ran out of memory in {function}")
    raise DeviceError(f"{function} failed with {status.name}")


def device_count() -> int:
    if count := int(call("cuDeviceGetCount")):
        return count
    raise TargetError(_NO_DEVICE)
