"""Machine code is loaded without LLVM where it can be, and means the same either way."""

import ctypes
import gc
import math
import platform
from pathlib import Path

import pytest

import metasched as ms
from metasched.runtime import jit
from metasched.runtime.elf import LoadedObject, UnknownObjectError

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="LLVM loads all others")

EVERY_REFERENCE = """
@count = internal global i64 40
@zeros = internal global [5000 x i64] zeroinitializer, align 128
@shared = global ptr @twice
@outside = global ptr @cos
declare double @cos(double)
declare double @sin(double)
define internal double @twice(double %x) noinline {
  %y = fmul double %x, 2.5
  ret double %y
}
define ptr @address_of_sin() { ret ptr @sin }
define double @mixed(double %x) {
  %last = getelementptr i64, ptr @zeros, i64 4999
  %earlier = atomicrmw add ptr %last, i64 100 seq_cst
  %calls = atomicrmw add ptr @count, i64 1 seq_cst
  %both = add i64 %earlier, %calls
  %number = sitofp i64 %both to double
  %first = load ptr, ptr @shared
  %second = load ptr, ptr @outside
  %a = call double %first(double %x)
  %b = call double %second(double %a)
  %c = call double @sin(double %b)
  %sum = fadd double %c, %number
  ret double %sum
}
"""


def refuse(code):
    raise UnknownObjectError


@pytest.mark.parametrize("unused", ["LoadedObject", "_loaded_by_llvm"])
def test_code_reaches_its_constants_its_data_and_the_process(unused, monkeypatch):
    monkeypatch.setattr(jit, unused, refuse)
    code = jit.LoadedCode.of(EVERY_REFERENCE, ms.Target())
    mixed = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(code.address("mixed"))
    assert [mixed(2), mixed(2)] == [math.sin(math.cos(5)) + each for each in (40, 141)]
    found = ctypes.CFUNCTYPE(ctypes.c_void_p)(code.address("address_of_sin"))()
    assert found == ctypes.cast(ctypes.CDLL(None).sin, ctypes.c_void_p).value


def test_code_is_never_writable_and_is_unmapped_with_its_owner():
    def access_at(address):
        for line in Path("/proc/self/maps").read_text().splitlines():
            span, access = line.split()[:2]
            start, stop = (int(each, 16) for each in span.split("-"))
            if start <= address < stop:
                return access
        return None

    code = jit.LoadedCode.of(EVERY_REFERENCE, ms.Target())
    address = code.address("mixed")
    assert access_at(address) == "r-xp"
    del code
    gc.collect()
    assert access_at(address) != "r-xp"


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("define void @f() { ret void }", "cpu/neoverse-n1"),
        ("@x = thread_local global i8 0", "cpu"),
        ("declare void @nowhere() define void @f() { call void @nowhere() ret void }", "cpu"),
    ],
)
def test_what_the_loader_does_not_know_is_refused(source, target):
    with pytest.raises(UnknownObjectError):
        LoadedObject(jit.loadable_object(source, ms.Target(target)))
