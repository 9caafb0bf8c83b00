"""This machine's GPUs."""

import re
from functools import cache

from metasched.errors import TargetError
from metasched.target.driver import call, device_count, driver
from metasched.target.gpus import DESCRIBED_GPUS, Gpu

_OLDEST = min(gpu.sm for gpu in DESCRIBED_GPUS.values())


def present_gpus() -> list[Gpu]:
    """Raises a `TargetError` that says why, if there is none."""
    return [_detect(ordinal) for ordinal in range(device_count())]


def gpu_at(ordinal: int) -> Gpu:
    gpus = present_gpus()
    if ordinal >= len(gpus):
        raise TargetError(f"there is no 'cuda:{ordinal}'; the last GPU is 'cuda:{len(gpus) - 1}'")
    if gpus[ordinal].sm < _OLDEST:
        raise TargetError(f"{gpus[ordinal].name} is too old; CUDA 13 needs sm_{_OLDEST} or later")
    return gpus[ordinal]


def ordinal_for(gpu: Gpu) -> int:
    """The device that runs code made for this GPU."""
    if gpu.ordinal is not None:
        return gpu.ordinal
    present = present_gpus()
    for ordinal, here in enumerate(present):
        if here.sm == gpu.sm:
            return ordinal
    raise TargetError(
        f"code for cuda/{gpu.name} cannot run on this machine's {present[0].name}; "
        "use the target 'cuda'"
    )


def bus_address(ordinal: int) -> str:
    """Unlike the ordinal, it is the same in every process, whichever devices that one sees."""
    text = call("cuDeviceGetPCIBusId", 32, call("cuDeviceGet", ordinal))
    return str(text.partition(b"\0")[0].decode())


@cache
def _detect(ordinal: int) -> Gpu:
    device = call("cuDeviceGet", ordinal)

    def attribute(name: str) -> int:
        code = getattr(driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", code, device))

    model = call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode()
    sm = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
    # Rates are in kilohertz, and memory moves data on both edges of its clock.
    bandwidth = 2e3 * attribute("MEMORY_CLOCK_RATE") * attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8
    return Gpu(
        name="-".join([*re.findall(r"[a-z0-9]+", model.lower()), f"sm_{sm}"]),
        sm=sm,
        multiprocessors=attribute("MULTIPROCESSOR_COUNT"),
        sm_threads=attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        sm_blocks=attribute("MAX_BLOCKS_PER_MULTIPROCESSOR"),
        shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        l2_bytes=attribute("L2_CACHE_SIZE"),
        hertz=1e3 * attribute("CLOCK_RATE"),
        # GPUs that share the processor's memory report none of their own.
        bandwidth=bandwidth or DESCRIBED_GPUS["sm_87"].bandwidth,
        ordinal=ordinal,
    )
