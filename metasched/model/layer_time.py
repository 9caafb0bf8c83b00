"""A row of a model's profile."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from metasched.workload import Workload


class _Fields(NamedTuple):
    name: str
    workload: Workload
    seconds: float


class LayerTime(_Fields):
    """It unpacks into three values. `nodes`, the graph's nodes that it computes, is no field."""

    nodes: tuple[str, ...] = ()

    def __new__(
        cls, name: str, workload: Workload, seconds: float, nodes: Iterable[str] = ()
    ) -> Self:
        row = super().__new__(cls, name, workload, seconds)
        row.nodes = tuple(nodes)
        return row

    def _replace(self, /, **changes: Any) -> Self:
        return type(self)(**{**self._asdict(), "nodes": self.nodes, **changes})

    def __repr__(self) -> str:
        return f"{super().__repr__().removesuffix(')')}, nodes={self.nodes!r})"
