"""Give the common case its own copy of a tile, without the tests that it always passes.

Before: a tile tests its guards at each of its points, and loops are not unrolled yet.
After: one test outside the tile chooses between the copy for the interior and the general one.

On a CPU, a tile is a reduction's registers or a statement that holds no serial loop. The conditions
of its `where`s and the clamps of its indices count too, and a tail of one known size gets a copy
with fixed masks. A reduction's tail that a dim decides gets a copy for each of a few ranges of
sizes. On a GPU, a tile is a nest of unrolled loops.
"""

from collections.abc import Callable, Iterable, Mapping, Set
from functools import partial

from metasched.codegen.passes.clamps import clamp_cases
from metasched.codegen.passes.tails import open_tail_cases, tail_cases
from metasched.codegen.passes.versions import Case, in_versions, interior_cases
from metasched.codegen.statements import Allocate, Block, For, If, Memory, Statement, Store, branch
from metasched.codegen.traversal import map_children, memories_written, needs_whole_warps, walk
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import conjuncts
from metasched.ir.nodes import Call, Node, SizeVar, Var, postorder
from metasched.ir.operations import Op
from metasched.schedule.state import LoopKind

_MOST_FIXED_TAILS = 3
# One copy for each number of vectors, so that only the last is masked. A row's test costs less.
_RANGES_OF_VECTORS, _RANGES_OF_ROWS = 4, 3
_FLAT = (LoopKind.UNROLLED, LoopKind.VECTOR)

_LowerBounds = Mapping[Node, int]
"""The least value that the enclosing tests leave each of some sums."""


def version_register_tiles(tree: Statement) -> Statement:
    return _visit(tree, {}, None)


def version_unrolled_tiles(tree: Statement, *, masked: Set[Memory] = frozenset()) -> Statement:
    """In a tile that writes only `masked` memories, the conditions of its `where`s count too."""
    if isinstance(tree, For) and tree.kind is LoopKind.UNROLLED:
        tile = _Tile(tree)
        all_unrolled = all(each.kind is LoopKind.UNROLLED for each in tile.loops)
        # All of a block's threads must reach the same barrier or shuffle.
        if all_unrolled and not any(map(needs_whole_warps, walk(tree))):
            tests = tile.guards() + (tile.masks() if memories_written(tree) <= masked else [])
            guards = [guard for guard in tests if not guard.reads]
            return in_versions(tree, [interior_cases(guards, tile.extents)])
    return map_children(tree, partial(version_unrolled_tiles, masked=masked))


def _visit(statement: Statement, bounds: _LowerBounds, open_loops: set[Var] | None) -> Statement:
    """Inside a tile, only conditions on its serial loops, the `open_loops`, are worth a version."""
    if isinstance(statement, If):
        then = _visit(statement.then, _given(statement.condition, bounds), open_loops)
        return branch(statement.condition, then, _visit(statement.otherwise, bounds, open_loops))
    if isinstance(statement, Block):
        return map_children(statement, lambda inner: _visit(inner, bounds, open_loops))
    tile = _Tile(statement)
    serial = {each.variable for each in tile.loops if each.kind not in _FLAT}
    holds_totals = isinstance(statement, Allocate) and statement.memories[0].in_registers
    if serial and not holds_totals:
        return map_children(statement, lambda inner: _visit(inner, bounds, open_loops))

    def is_open(condition: Node) -> bool:
        return open_loops is None or not open_loops.isdisjoint(condition.variables)

    def with_inner_tiles(copy: Statement) -> Statement:
        return map_children(copy, lambda inner: _visit(inner, {}, serial)) if serial else copy

    return in_versions(statement, tile.cases(serial, bounds, is_open), with_inner_tiles)


def _given(condition: Node, bounds: _LowerBounds) -> _LowerBounds:
    if (constraint := index.constraint_of(condition)) is None:
        return bounds
    least, subject = -index.terms_of(constraint)[0], index.variable_part(constraint)
    return {**bounds, subject: max(bounds.get(subject, least), least)}


class _Tile:
    def __init__(self, statement: Statement) -> None:
        parts = list(walk(statement))
        self.loops = [each for each in parts if isinstance(each, For)]
        self.stores = [each for each in parts if isinstance(each, Store)]
        # The copies of a long sum's loop share a variable, but may end at different places.
        self.extents: dict[Var, Node] = {}
        for each in self.loops:
            self.extents[each.variable] = index.maximum(
                self.extents.get(each.variable, each.end), each.end
            )
        self._tests = [each.condition for each in parts if isinstance(each, If)]

    def guards(self) -> list[Node]:
        """The tests of indices that differ between the tile's points."""
        tests = [
            test for test in dict.fromkeys(self._tests) if index.constraint_of(test) is not None
        ]
        return [test for test in tests if not test.variables.isdisjoint(self.extents)]

    def masks(self) -> list[Node]:
        """The inequalities among the conditions of its `where`s."""
        pairs = [(test, index.constraint_of(test)) for test in self._conditions_of_wheres()]
        return [test for test, constraint in pairs if constraint and not index.wraps(constraint)]

    def cases(
        self, serial: set[Var], bounds: _LowerBounds, is_open: Callable[[Node], bool]
    ) -> list[list[Case]]:
        """The cases of each fixed tail, and then those of the interior."""
        written = {memory for store in self.stores for memory in store.memories}

        def can_be_tested_outside(condition: Node) -> bool:
            constraint = index.constraint_of(condition)
            is_inequality = constraint is not None and not index.wraps(constraint)
            return is_inequality and is_open(condition) and condition.reads.isdisjoint(written)

        guards = [guard for guard in self.guards() if serial.isdisjoint(guard.variables)]
        others = list(filter(can_be_tested_outside, self._conditions_of_wheres()))
        tails: list[list[Case]] = []
        open_tails: dict[Node, dict[Node, Node]] = {}
        for room, inner_parts in self._by_room(list(filter(can_be_tested_outside, guards))).items():
            is_own = all(inner.variables <= self.extents.keys() for inner in inner_parts.values())
            cases = tail_cases(room, inner_parts, bounds.get(room, room.lo)) if is_own else None
            if cases and len(tails) < _MOST_FIXED_TAILS:
                tails.append(cases)
            elif is_own and serial and any(isinstance(x, SizeVar) for x in room.variables):
                open_tails[room] = inner_parts
            else:
                others += inner_parts
        if open_tails:
            # The copies multiply, so one tail has ranges. One across lanes loses most without.
            room = max(open_tails, key=lambda each: self._unit_of(open_tails[each].values()))
            inner_parts = open_tails.pop(room)
            unit, least_room = self._unit_of(inner_parts.values()), bounds.get(room, room.lo)
            ranges = _RANGES_OF_VECTORS if unit > 1 else _RANGES_OF_ROWS
            tails.append(open_tail_cases(room, inner_parts, least_room, unit, ranges))
            others += [guard for each in open_tails.values() for guard in each]
        lanes = dict.fromkeys(each.variable for each in self.loops if each.kind is LoopKind.VECTOR)
        clamps = clamp_cases(self.stores, lanes, self.extents, is_open)
        return [*tails, interior_cases(others, self.extents), clamps]

    def _unit_of(self, inner_parts: Iterable[Node]) -> int:
        """The lanes of a vector if the guards cut through those, and else 1."""
        used = {variable for inner in inner_parts for variable in inner.variables}
        vectors = [each for each in self.loops if each.kind is LoopKind.VECTOR]
        return max((each.end.hi for each in vectors if each.variable in used), default=1)

    def _conditions_of_wheres(self) -> list[Node]:
        nodes = postorder([value for store in self.stores for value in store.values])
        tests = [node.args[0] for node in nodes if isinstance(node, Call) and node.op is Op.SELECT]
        return list(dict.fromkeys(part for test in tests for part in conjuncts(test)))

    def _by_room(self, guards: list[Node]) -> dict[Node, dict[Node, Node]]:
        """Guards, each with the rest of its constraint, by the part that the outer loops decide."""
        groups: dict[Node, dict[Node, Node]] = {}
        for guard in guards:
            room, inner = index.partition(
                guard.args[1], lambda atom: atom.variables.isdisjoint(self.extents)
            )
            groups.setdefault(room, {})[guard] = inner
        return groups
