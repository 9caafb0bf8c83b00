"""A stage's axes as counters, which is how proofs and schedules see them."""

from collections.abc import Callable, Sequence

from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import rewrite
from metasched.ir.nodes import ZERO, Dim, Load, Node, Var, counter
from metasched.ir.tensor import Axis, Definition, Reduction, Tensor, dim_variable


class Domain:
    """Each axis becomes its start plus a counter. `extents` lists the spatial counters first."""

    def __init__(
        self,
        definition: Definition,
        dims: Sequence[str],
        read: Callable[[Load], Node] = lambda load: load,
    ) -> None:
        self._dims, self._read = dims, read
        self._values: dict[Node, Node] = {}
        self.extents: dict[Var, Node] = {}
        self.names: dict[Var, str] = {}
        self.counters: dict[Axis, Var] = {}
        value = definition.value
        for axis in definition.axes + (value.axes if isinstance(value, Reduction) else ()):
            start, stop = self.normalize((axis.start, axis.stop))
            extent = index.subtract(stop, start)
            extent = ZERO if extent.hi <= 0 else extent
            variable = counter(f"a{len(self.extents)}", extent)
            self.extents[variable], self.names[variable] = extent, axis.name
            self.counters[axis] = variable
            self._values[axis] = index.add(start, variable)

    def normalize(self, roots: Sequence[Node]) -> list[Node]:
        return rewrite(roots, self._leaf)

    def _leaf(self, node: Node) -> Node:
        if isinstance(node, Dim):
            return dim_variable(node.name, self._dims)
        if isinstance(node, Load) and isinstance(node.source, Tensor):
            return self._read(node)
        return self._values.get(node, node)
