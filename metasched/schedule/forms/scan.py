"""A scan: the totals at each point take the point's own term, and pass on along one axis."""

from __future__ import annotations

from dataclasses import dataclass

from metasched.ir.nodes import Var
from metasched.schedule.body import Form


@dataclass(frozen=True, slots=True)
class Scan(Form):
    """The stage has no reduction axis. A point that fails the conditions adds no term."""

    noun = "a scan"

    axis: Var
    reverse: bool

    @property
    def whole_axes(self) -> frozenset[Var]:
        return frozenset({self.axis})

    @property
    def settings(self) -> object:
        return self.axis.name, self.reverse
