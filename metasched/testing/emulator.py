"""CUDA source, compiled for this CPU and run under the checks of `emulator.cpp`."""

import _ctypes
import ctypes
import math
import os
import re
import subprocess
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from metasched.errors import EmulationError
from metasched.forks import lock_held_across_forks
from metasched.schedule.gpu.teams import Block
from metasched.testing.inline_ptx import with_emulated_ptx
from metasched.testing.traffic import Access, Traffic, traffic_of

_KERNEL = re.compile(r"__global__ void (?:__launch_bounds__\([^)]*\) )?(\w+)\(")
_COMPILE = ["-std=c++17", "-shared", "-fPIC", "-w", "-pipe", "-fno-exceptions", "-Wl,-Bsymbolic"]
# Unoptimized, every access in the text is made. The sanitizers' own libraries stay out.
_INSTRUMENT = [
    "-O0",
    "-ffp-contract=off",
    "-fsanitize=thread,bounds-strict,signed-integer-overflow,shift,integer-divide-by-zero",
    "-fsanitize=float-cast-overflow",
    "--param=tsan-distinguish-volatile=1",
    "--param=tsan-instrument-func-entry-exit=0",
    "-nostdlib",
]
# The emulator's state is global.
_LOCK = lock_held_across_forks()


class Region(NamedTuple):
    """Memory that a kernel may use. Races are tracked for each `unit` bytes."""

    address: int
    size: int
    unit: int
    writable: bool


class EmulatedModule:
    def __init__(self, source: str) -> None:
        entries = "".join(
            f'extern "C" void enter_{name}(void** table) {{ invoke({name}, table); }}\n'
            for name in _KERNEL.findall(source)
        )
        text = (
            f'{_resource("builtins.h")}#line 1 "kernels.cu"\n{with_emulated_ptx(source)}\n{entries}'
        )
        with _LOCK:
            self._emulator = _emulator()
        self._library = _compiled(text, _INSTRUMENT, ctypes.RTLD_LOCAL)
        weakref.finalize(self, _ctypes.dlclose, self._library._handle).atexit = False

    def launch(
        self,
        name: str,
        grid: Block,
        block: Block,
        shared_bytes: int,
        table: int,
        regions: Sequence[Region],
        traffic: list[Traffic] | None = None,
    ) -> None:
        """`table` is the address of the arguments, as the driver takes them.

        If there is a list for the `traffic`, that of the first block is appended to it.
        """
        sizes = (ctypes.c_uint * 6)(*grid, *block)
        listed = (ctypes.c_size_t * (4 * len(regions)))(*(n for each in regions for n in each))
        entry = self._library[f"enter_{name}"]
        with _LOCK:
            if traffic is not None:
                self._emulator.emulated_note_accesses()
            fault = self._emulator.emulated_launch(
                entry, table, sizes, shared_bytes, listed, len(regions)
            )
            if traffic is not None:
                traffic.append(traffic_of(self._noted_accesses(), math.prod(block)))
        if fault:
            raise EmulationError(f"{fault.decode()} of {name}")

    def _noted_accesses(self) -> Iterator[Access]:
        first = ctypes.POINTER(ctypes.c_size_t * len(Access._fields))()
        count = self._emulator.emulated_accesses(ctypes.byref(first))
        return (Access(*first[number]) for number in range(count))


@cache
def _emulator() -> ctypes.CDLL:
    text = _resource("emulator.cpp") + _resource("instructions.cpp")
    library = _compiled(text, ["-O2"], ctypes.RTLD_GLOBAL)
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    library.emulated_launch.argtypes = [pointer, pointer, pointer, size, pointer, size]
    library.emulated_launch.restype = ctypes.c_char_p
    library.emulated_accesses.restype = size
    return library


def _resource(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text()


def _compiled(text: str, options: list[str], mode: int) -> ctypes.CDLL:
    compiler = os.environ.get("METASCHED_GXX", "g++")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "emulated.so")
        command = [compiler, *_COMPILE, *options, "-x", "c++", "-", "-o", str(path), "-lm"]
        try:
            done = subprocess.run(command, input=text, capture_output=True, text=True)
        except FileNotFoundError:
            raise EmulationError(
                f"emulation needs g++ 12 or later, and {compiler!r} was not found; install it, "
                "or set METASCHED_GXX to its path"
            ) from None
        if done.returncode:
            raise EmulationError(f"{compiler} could not compile the code: {done.stderr[:2000]}")
        return ctypes.CDLL(str(path), mode)
