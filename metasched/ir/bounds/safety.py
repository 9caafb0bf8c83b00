"""Whether a stage's accesses stay inside their tensors: proved, refuted, or left to run time."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from metasched.errors import WorkloadError
from metasched.ir.algebra import index
from metasched.ir.algebra.paths import Path, paths_to
from metasched.ir.algebra.proofs import extreme, proves_nonnegative
from metasched.ir.algebra.simplify import conjuncts, substitute_all
from metasched.ir.bounds.domain import Domain
from metasched.ir.nodes import TRUE, ZERO, Const, Load, Node, Var, loads_in
from metasched.ir.printing import format_node
from metasched.ir.tensor import Axis, Definition, Reduction

_MAX_CORNERS = 256


@dataclass(frozen=True, slots=True)
class Obligation:
    """`0 <= subscript < limit` must hold wherever the path does, at every point of `extents`.

    `load` and `written_path` are in the stage's own `axes`, and the rest in their counters. A load
    of the stage's own output stands for a scatter's write.
    """

    definition: Definition
    load: Load
    axis: int
    subscript: Node
    limit: Node
    path: Path
    extents: dict[Var, Node]
    written_path: Path
    axes: tuple[Axis, ...]

    @property
    def rank(self) -> int:
        """How many of the axes are spatial. They come first."""
        return sum(axis in self.definition.axes for axis in self.axes)

    @property
    def is_write(self) -> bool:
        return self.load.source.definition is self.definition

    def describe(self, names: Mapping[object, str]) -> str:
        tensor = self.load.source
        stage = names.get(self.definition, self.definition.name or "compute")
        verb = "writes" if self.is_write else "reads"
        return (
            f"stage {stage!r} {verb} {format_node(self.load, names)} outside axis {self.axis} of "
            f"tensor {names.get(tensor, tensor.name)!r}, whose shape is {tensor.shape}"
        )


def obligations(definition: Definition, dims: Sequence[str] = ()) -> list[Obligation]:
    """The accesses that are not proved safe. One that another's index or path needs comes first."""
    domain, spatial, value = Domain(definition, dims), definition.axes, definition.value
    if not isinstance(value, Reduction):
        return _unproved(definition, domain, spatial, [(root, ()) for root in definition.roots])
    steps = [(condition, value.conditions[:n]) for n, condition in enumerate(value.conditions)]
    steps += [(item, value.conditions) for item in value.values]
    outside = list(value.bounds)
    if value.scatter:
        steps.append((written_element(definition), value.conditions))
        outside += value.scatter.initial
    of_terms = (*(axis for axis in spatial if axis not in definition.scattered), *value.axes)
    at_points = _unproved(definition, domain, spatial, [(root, ()) for root in outside])
    return at_points + _unproved(definition, domain, of_terms, steps)


def written_element(definition: Definition) -> Load:
    """Of a scatter."""
    assert isinstance(definition.value, Reduction) and definition.value.scatter
    return Load(definition.outputs[0], definition.value.scatter.indices)


def _unproved(
    definition: Definition, domain: Domain, axes: tuple[Axis, ...], roots: list[tuple[Node, Path]]
) -> list[Obligation]:
    extents = {domain.counters[axis]: domain.extents[domain.counters[axis]] for axis in axes}
    found: list[Obligation] = []
    if ZERO in extents.values():
        return found
    for load, written in paths_to(roots, lambda node: node.reads).items():
        if not isinstance(load, Load):
            continue
        subscripts, limits = domain.normalize(load.args), domain.normalize(load.source.extents)
        for axis, (subscript, limit) in enumerate(zip(subscripts, limits, strict=True)):
            goals = [subscript, index.room_below(subscript, limit)]
            known = _ranked_indices(subscript, domain)
            if all(proves_nonnegative(goal, extents, known) for goal in goals):
                continue
            path = tuple(domain.normalize(written))
            facts = known + [fact for condition in path for fact in conjuncts(condition)]
            if not all(proves_nonnegative(goal, extents, facts) for goal in goals):
                found.append(
                    Obligation(
                        definition, load, axis, subscript, limit, path, extents, written, axes
                    )
                )
    return found


def _ranked_indices(subscript: Node, domain: Domain) -> list[Node]:
    """An index from a ranking is below the length of its row, which no range can say of a dim."""
    facts = []
    for load in loads_in((subscript,)):
        source = load.source.definition
        is_index = source and load.source is source.outputs[0]
        if is_index and isinstance(source.value, Reduction) and source.value.rank_axis is not None:
            (length,) = domain.normalize((source.value.axes[0].stop,))
            facts.append(index.nonnegative(index.room_below(load, length)))
    return facts


def refuse_certain_faults(definition: Definition) -> None:
    """Raise if some access leaves its tensor whatever the data and the sizes are."""
    for obligation in obligations(definition):
        outside = _outside_at_a_corner(obligation)
        if outside is not None:
            low, high = (
                format_node(extreme(obligation.subscript, obligation.extents, upper=upper))
                for upper in (False, True)
            )
            remedy = (
                "where= can exclude an update"
                if obligation.is_write
                else "ms.where can exclude a read"
            )
            raise WorkloadError(
                f"{obligation.describe({})}: the index runs from {low} to {high}, and is "
                f"{format_node(outside)} at one point. Negative indices do not wrap; {remedy}."
            )


def _outside_at_a_corner(obligation: Obligation) -> Node | None:
    extents = obligation.extents
    if any(extent.reads for extent in extents.values()):
        return None
    roots = [obligation.subscript, *obligation.path, *extents.values()]
    free = [v for v in extents if any(v in root.variables for root in roots)]
    first_extent = 1 + len(obligation.path)
    extent_positions = {variable: n for n, variable in enumerate(extents, first_extent)}
    corners = itertools.product((True, False), repeat=len(free))
    for corner in itertools.islice(corners, _MAX_CORNERS):
        # The extents are substituted too, since an inner one may depend on an outer variable.
        point = roots
        for variable, at_end in zip(free, corner, strict=True):
            extent = point[extent_positions[variable]]
            point = substitute_all(point, {variable: index.shift(extent, -1) if at_end else ZERO})
        subscript, path, lengths = point[0], point[1:first_extent], point[first_extent:]
        runs = not any(isinstance(length, Const) and length.value <= 0 for length in lengths)
        outside = subscript.hi < 0 or index.subtract(subscript, obligation.limit).lo >= 0
        if runs and outside and all(condition is TRUE for condition in path):
            return subscript
    return None
