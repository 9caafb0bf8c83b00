"""Calls with the same shapes as an earlier one, checked in native code: `quick_call.ll`."""

import ctypes
import math
from collections.abc import Callable, Collection, Sequence
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from metasched.runtime.array_layout import ALIGNED, C_CONTIGUOUS, OFFSETS, WRITEABLE
from metasched.runtime.arrays import Array, address_of
from metasched.runtime.executable import Executable
from metasched.runtime.jit import LoadedCode
from metasched.runtime.pool import pool_address
from metasched.target.target import Target

REFUSED = -1

_DENSE = C_CONTIGUOUS | ALIGNED
_CALL = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p)


class Argument(NamedTuple):
    slot: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class QuickCall:
    """`call(arrays, plan, scratch)` gives the kernel's status, or `REFUSED` and does nothing.

    The arrays are the `inputs` and then the `outputs`. `fixed` has every other slot's array.
    The inputs in the `updated` slots are among the outputs again.
    It reads NumPy's structs, so it needs `LAYOUT_IS_KNOWN`.
    """

    def __init__(
        self,
        executable: Executable,
        dims: Sequence[int],
        inputs: Sequence[Argument],
        outputs: Sequence[Argument],
        fixed: Sequence[Array | None],
        updated: Collection[int],
    ) -> None:
        self.call = _entry()
        self._kept: list[object] = [executable, inputs, outputs, fixed]
        wanted: list[int] = []
        for arguments, flags in ((inputs, _DENSE), (outputs, _DENSE | WRITEABLE)):
            for slot, shape, dtype in arguments:
                # An updated array is tested for overlap once, as an output.
                size = 0 if slot in updated else math.prod(shape) * dtype.itemsize
                wanted += [slot, id(dtype), flags, size, len(shape), self._table(shape)]
        addresses = [0 if array is None else address_of(array) for array in fixed]
        code = [executable.run_address, pool_address(), self._table(dims), id(np.ndarray)]
        counts = [len(inputs) + len(outputs), len(inputs), len(fixed)]
        self.plan = self._table([*code, *counts, self._table(addresses), self._table(wanted)])

    def _table(self, numbers: Sequence[int]) -> int:
        self._kept.append(table := np.array(numbers, np.int64))
        return address_of(table)


@cache
def _entry() -> Callable[[tuple[Any, ...], int, int], int]:
    text = resources.files(__package__).joinpath("quick_call.ll").read_text()
    for field, offset in OFFSETS._asdict().items():
        text = text.replace(f"OFFSET_OF_{field.upper()}", str(offset))
    code = LoadedCode.of(text, Target("cpu"))
    # A daemon thread may still be inside it at exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))
    return _CALL(code.address("call"))
