"""Reading the system's clock from generated code."""

import time

from metasched.codegen.llvm.builder import Function

TIMESTAMPS = "timestamps"
"""A global pointer, which the runtime sets to an array of `timespec`s before the code runs."""


def emit_timestamp(function: Function, slot: int) -> None:
    function.module.definitions |= {
        TIMESTAMPS: f"@{TIMESTAMPS} = dso_local global ptr null",
        "clock_gettime": "declare i32 @clock_gettime(i32, ptr)",
    }
    array = function.assign(f"load ptr, ptr @{TIMESTAMPS}")
    place = function.assign(f"getelementptr [2 x i64], ptr {array}, i64 {slot}")
    function.assign(f"call i32 @clock_gettime(i32 {time.CLOCK_MONOTONIC_RAW}, ptr {place})")
