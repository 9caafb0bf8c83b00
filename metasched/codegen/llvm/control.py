"""Branches and loops as LLVM's blocks."""

from collections.abc import Iterator
from contextlib import contextmanager

from metasched.codegen.llvm.builder import Function, Value


def either(function: Function, condition: Value) -> Iterator[bool]:
    """Yields True inside the first branch, then False inside the second."""
    then, otherwise, after = function.fresh("then"), function.fresh("else"), function.fresh("after")
    function.line(f"br {condition}, label %{then}, label %{otherwise}")
    for label in (then, otherwise):
        function.start_block(label)
        yield label == then
        function.line(f"br label %{after}")
    function.start_block(after)


@contextmanager
def counting(function: Function, begin: Value, end: Value) -> Iterator[Value]:
    """The counter lives in memory, which spares the emitter phi nodes. SROA makes them."""
    body, after, counter = function.fresh("loop"), function.fresh("after"), function.alloca("i64")
    function.line(f"store {begin}, ptr {counter}")
    enters = function.assign(f"icmp slt {begin}, {end.ref}")
    function.line(f"br i1 {enters}, label %{body}, label %{after}")
    function.start_block(body)
    current = function.emit(begin.dtype, 1, f"load i64, ptr {counter}")
    yield current
    following = function.assign(f"add nsw {current}, 1")
    function.line(f"store i64 {following}, ptr {counter}")
    again = function.assign(f"icmp slt i64 {following}, {end.ref}")
    function.line(f"br i1 {again}, label %{body}, label %{after}")
    function.start_block(after)
