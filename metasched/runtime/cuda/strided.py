"""Copying between arrays on a GPU that have any strides and any alignment."""

import math
from functools import cache

from metasched.codegen.cuda.nvrtc import remembered_cubin
from metasched.integers import ceil_div
from metasched.runtime.cuda.arrays import DeviceView
from metasched.runtime.cuda.device import Device, Module
from metasched.target.devices import gpu_at

_THREADS = 256
_MOST_BLOCKS = 1 << 16
_WORDS = {1: "char", 2: "short", 4: "int", 8: "long long"}


def copy_strided(device: Device, destination: DeviceView, source: DeviceView, stream: int) -> None:
    count, width = math.prod(source.shape), source.dtype.itemsize
    # A view into bytes may start between two elements' places.
    word = math.gcd(width, source.address, destination.address)
    axes = [
        (size, to * width // word, of * width // word)
        for size, to, of in zip(source.shape, destination.strides, source.strides, strict=True)
    ]
    axes = [axis for axis in (*axes, (width // word, 1, 1)) if axis[0] != 1]
    count *= width // word
    arguments = [destination.address, source.address, count, *(n for axis in axes for n in axis)]
    grid = (min(ceil_div(count, _THREADS), _MOST_BLOCKS), 1, 1)
    _copier(device, len(axes), word).launch("copy", grid, (_THREADS, 1, 1), arguments, stream)


@cache
def _copier(device: Device, rank: int, word: int) -> Module:
    parameters = "".join(
        f", long long size{n}, long long to{n}, long long of{n}" for n in range(rank)
    )
    unravelling = "".join(
        f"    to += rest % size{n} * to{n}, of += rest % size{n} * of{n}, rest /= size{n};\n"
        for n in reversed(range(rank))
    )
    source = f"""extern "C" __global__ void copy(
    {_WORDS[word]}* destination, const {_WORDS[word]}* source, long long count{parameters}) {{
  const long long step = (long long)gridDim.x * {_THREADS};
  for (long long i = (long long)blockIdx.x * {_THREADS} + threadIdx.x; i < count; i += step) {{
    long long rest = i, to = 0, of = 0;
{unravelling}    destination[to] = source[of];
  }}
}}
"""
    return Module(device, remembered_cubin(source, gpu_at(device.ordinal).sm), {"copy": 0})
