"""A function with structured control flow, in which code can still be added to outer scopes.

That is all the loop-invariant motion that kernels need: a value that reads no memory is emitted in
the scope of its innermost variable.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from metasched.codegen.llvm.builder import Function, Module, Value


@dataclass(slots=True)
class Scope:
    lines: list[str]
    known: dict[Hashable, Any] = field(default_factory=dict)


class ScopedFunction(Function):
    def __init__(self, module: Module, name: str, header: str) -> None:
        super().__init__(module, name, header)
        self.scopes = [Scope(self._lines)]

    @property
    def level(self) -> int:
        return len(self.scopes) - 1

    @contextmanager
    def at_level(self, level: int) -> Iterator[None]:
        current, self._lines = self._lines, self.scopes[level].lines
        yield
        self._lines = current

    @contextmanager
    def _nested(self) -> Iterator[None]:
        """The lines join the parent's at the end, behind whatever was hoisted meanwhile."""
        self.scopes.append(Scope([]))
        self._lines = self.scopes[-1].lines
        yield
        inner = self.scopes.pop().lines
        self._lines = self.scopes[-1].lines
        self._lines += inner

    def either(self, condition: Value) -> Iterator[bool]:
        """Yields True inside the first branch, then False inside the second."""
        then, otherwise, after = self.fresh("then"), self.fresh("else"), self.fresh("after")
        with self._nested():
            self.line(f"br {condition}, label %{then}, label %{otherwise}")
            for label in (then, otherwise):
                with self._nested():
                    self.start_block(label)
                    yield label == then
                    self.line(f"br label %{after}")
            self.start_block(after)

    @contextmanager
    def counting(self, begin: Value, end: Value) -> Iterator[Value]:
        body, after, counter = self.fresh("loop"), self.fresh("after"), self.alloca("i64")
        with self._nested():
            self.line(f"store {begin}, ptr {counter}")
            enters = self.assign(f"icmp slt {begin}, {end.ref}")
            self.line(f"br i1 {enters}, label %{body}, label %{after}")
            self.start_block(body)
            current = self.emit(begin.dtype, 1, f"load i64, ptr {counter}")
            yield current
            following = self.assign(f"add nsw {current}, 1")
            self.line(f"store i64 {following}, ptr {counter}")
            again = self.assign(f"icmp slt i64 {following}, {end.ref}")
            self.line(f"br i1 {again}, label %{body}, label %{after}")
            self.start_block(after)
