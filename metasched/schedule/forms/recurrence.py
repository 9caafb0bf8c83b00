"""A stage whose first axis counts steps, each of which reads the results of the one before."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from metasched.ir.nodes import Node
from metasched.schedule.body import Buffer, Form


@dataclass(frozen=True, slots=True)
class Recurrent(Form):
    """At step `t`, the `carried` buffers hold the first results of step `t - 1`, or `initial`.

    No stage counts as their writer, so the stages that read them are plain producers of this one.
    """

    noun: ClassVar[str] = "a recurrence"
    carried: tuple[Buffer, ...]
    initial: tuple[Node, ...]

    @property
    def outer_roots(self) -> tuple[Node, ...]:
        return self.initial

    def with_roots(self, term_roots: Sequence[Node], outer_roots: Sequence[Node]) -> Self:
        return replace(self, initial=tuple(outer_roots))
