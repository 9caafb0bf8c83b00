"""LLVM's masked loads, stores, gathers and scatters.

Where the processor has no such instruction, LLVM spells out each lane with a branch of its own, and
takes minutes over thousands of those. So a module spells out only its first few dozen accesses. The
rest call a routine, which spells out each kind of access once.
"""

from typing import Literal, NamedTuple

from metasched.codegen.llvm.builder import ATTRIBUTES, Function, Module, Value, mangled, type_name
from metasched.ir.dtypes import DType

MOST_SPELLED_LANES = 1024


class MaskedAccess(NamedTuple):
    kind: Literal["load", "store", "gather", "scatter"]
    dtype: DType
    lanes: int

    def call(self, module: Module, place: str, mask: Value, value: str = "zeroinitializer") -> str:
        """The instruction. `value` is what it stores, or what it loads into the idle lanes."""
        # A constant mask needs no branches, and is mostly found in a kernel's busiest loops.
        stays_inline = mask.is_constant or self._may_stay_inline(module)
        callee = self._intrinsic if stays_inline else self._routine(module)
        return f"call {self._result} @{callee}({self._operands(place, mask.ref, value)})"

    def _may_stay_inline(self, module: Module) -> bool:
        if not self._is_native(module.features):
            module.spelled_lanes += self.lanes
            return module.spelled_lanes <= MOST_SPELLED_LANES
        # With AVX2, LLVM 22 reads a whole register's worth of such a load if it finds late that
        # those lanes are all idle. In a routine it knows nothing of the mask.
        is_split = self.kind == "load" and self.lanes >= 32 and "avx512f" not in module.features
        return not is_split

    def _is_native(self, features: frozenset[str]) -> bool:
        if self.dtype.itemsize < 4:
            return not self._is_scattered and "avx512bw" in features
        return ("avx512f" if self.kind == "scatter" else "avx2") in features

    def _routine(self, module: Module) -> str:
        name = self._intrinsic.removeprefix("llvm.")
        if name not in module.definitions:
            parameters = self._operands("%place", "%mask", "%value")
            header = f"define internal {self._result} @{name}({parameters}) noinline {ATTRIBUTES}"
            routine = Function(module, name, header)
            call = f"call {self._result} @{self._intrinsic}({parameters})"
            if self._reads:
                routine.line(f"ret {routine.emit(self.dtype, self.lanes, call)}")
            else:
                routine.line(call)
                routine.line("ret void")
            routine.close()
        return name

    def _operands(self, place: str, mask: str, value: str) -> str:
        pointers = f"<{self.lanes} x ptr>" if self._is_scattered else "ptr"
        where = f"{pointers} align {self.dtype.itemsize} {place}"
        which, what = Value(DType.BOOL, self.lanes, mask), Value(self.dtype, self.lanes, value)
        return f"{where}, {which}, {what}" if self._reads else f"{what}, {where}, {which}"

    @property
    def _intrinsic(self) -> str:
        pointers = f"v{self.lanes}p0" if self._is_scattered else "p0"
        return f"llvm.masked.{self.kind}.{mangled(self.dtype, self.lanes)}.{pointers}"

    @property
    def _result(self) -> str:
        return type_name(self.dtype, self.lanes) if self._reads else "void"

    @property
    def _reads(self) -> bool:
        return self.kind in ("load", "gather")

    @property
    def _is_scattered(self) -> bool:
        return self.kind in ("gather", "scatter")
